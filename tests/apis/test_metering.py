"""Each API's requests and replies, read into figures."""

import pytest

from context_guard.core.items import Part
from rig import samples
from rig.caller import HISTORY, TOOLS, codex_metadata, user
from rig.histories import History
from rig.offline import Offline, reply

TEXT = samples.prose(1200)
CLAUDES_ORDER = "CRITICAL: Respond with TEXT ONLY; create a detailed summary of the conversation"
PDF = "JVBERi0xLjQK" * 50_000


def ask(api, body, path=None, guard=None, **headers):
    body = {"model": "m", HISTORY[api]: [user("hi")]} | body
    return (guard or Offline()).ask(path or api, body, headers)


def anchor_after(api, sent):
    anchor = reply(ask(api, {}), sent)._thread.meter.anchor
    return anchor and anchor.usage[:2]


CACHED = {"input_tokens": 5, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300}
PASSES = [
    {"type": "message", "input_tokens": 100, "output_tokens": 9},
    {"type": "message", "input_tokens": 150, "output_tokens": 4},
    {"type": "advisor_message", "input_tokens": 900, "output_tokens": 1},
]
SEARCHED = [{"type": "web_search_tool_result", "content": []}]
USED = {"input_tokens": 70, "output_tokens": 7}
CHAT_USED = {"prompt_tokens": 70, "completion_tokens": 7}
STOP = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


def claude_stream(delta):
    start = {"type": "message_start", "message": {"usage": CACHED | {"output_tokens": 1}}}
    return [start, {"type": "message_delta", "usage": delta}, {"type": "message_stop"}]


@pytest.mark.parametrize(
    ("api", "sent", "usage"),
    [
        ("responses", {"usage": USED}, (70, 7)),
        ("responses", [{"type": "response.incomplete", "response": {"usage": USED}}], (70, 7)),
        ("responses", {"usage": USED, "output": [{"type": "function_call"}]}, (70, 7)),
        ("responses", {"usage": USED, "output": [{"type": "web_search_call"}]}, None),
        ("responses", {"usage": USED, "output": [{"type": "compaction"}]}, None),
        ("responses", {"usage": USED, "status": "queued"}, None),
        ("responses", {"usage": {"input_tokens": "70"}}, None),
        ("responses", {"usage": {"input_tokens": 10**30}}, None),
        ("messages", {"usage": CACHED | {"output_tokens": 7}}, (325, 7)),
        ("messages", claude_stream({"output_tokens": 7, "input_tokens": 0}), (325, 7)),
        ("messages", claude_stream({"output_tokens": 7, "input_tokens": 50}), (370, 7)),
        ("messages", claude_stream({"output_tokens": 7})[:2], None),
        ("messages", {"usage": USED, "content": SEARCHED}, None),
        ("messages", {"usage": USED | {"iterations": PASSES}, "content": SEARCHED}, (150, 4)),
        ("chat", {"usage": CHAT_USED}, (70, 7)),
        (
            "chat",
            {"usage": CHAT_USED | {"completion_tokens_details": {"reasoning_tokens": 5}}},
            (70, 2),
        ),
        (
            "chat",
            {"usage": CHAT_USED | {"server_tool_use_details": {"web_search_requests": 1}}},
            None,
        ),
        ("chat", [STOP, {"choices": [], "usage": CHAT_USED}, "[DONE]"], (70, 7)),
        ("chat", [STOP | {"x_groq": {"usage": CHAT_USED}}], (70, 7)),
        ("chat", [STOP, "[DONE]"], None),
    ],
)
def test_which_usage_anchors(api, sent, usage):
    assert anchor_after(api, sent) == usage


@pytest.mark.parametrize(
    ("api", "sent", "cached"),
    [
        ("messages", {"content": [], "usage": CACHED}, 300),
        ("messages", {"content": [], "usage": USED}, None),
        (
            "responses",
            {"output": [], "usage": USED | {"input_tokens_details": {"cached_tokens": 0}}},
            0,
        ),
        (
            "chat",
            {
                "choices": [{}],
                "usage": {"prompt_tokens": 70, "prompt_tokens_details": {"cached_tokens": 64}},
            },
            64,
        ),
        (
            "gemini",
            {
                "candidates": [{"finishReason": "STOP"}],
                "usageMetadata": {"promptTokenCount": 70, "cachedContentTokenCount": 9},
            },
            9,
        ),
    ],
)
def test_the_ledger_has_the_input_that_was_read_from_the_cache(api, sent, cached):
    asked = Offline().ask(api, {"model": "m", HISTORY[api]: History(api).elements})
    assert reply(asked, sent).entry.cached_tokens == cached


@pytest.mark.parametrize(
    ("api", "part"),
    [
        ("responses", {"type": "input_file", "file_data": f"data:application/pdf;base64,{PDF}"}),
        ("responses", {"type": "input_hologram", "data": PDF}),
        ("messages", {"type": "document", "source": {"type": "base64", "data": PDF}}),
        ("chat", {"type": "input_audio", "input_audio": {"data": PDF}}),
    ],
)
def test_an_attachment_is_small_and_makes_the_size_uncertain(api, part):
    verdict = ask(api, {"input": [user([part])], "messages": [user([part])]}).verdict
    assert verdict.meter_tokens < 1000 and verdict.request.items[-1].part is Part.FILE


def test_what_a_claude_request_is_made_of():
    thinking = {"type": "thinking", "thinking": "A summary.", "signature": "s" * 5780}
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    result = {"type": "tool_result", "content": [{"type": "text", "text": TEXT}, image]}
    messages = [user(TEXT), {"role": "assistant", "content": [thinking]}, user([result])]
    body = {"model": "claude-haiku-4-5", "system": TEXT, "messages": messages}
    makeup = ask("messages", body).verdict.by_kind
    text = makeup.instructions
    assert makeup == pytest.approx((text, text, text, 1130, 1844), rel=0.03)


def test_newer_claude_models_take_more_tokens():
    old, new = (
        ask("messages", {"model": model, "messages": [user(TEXT)]}).verdict.meter_tokens
        for model in ("claude-sonnet-4-5-20250929", "claude-opus-5-6")
    )
    assert new / old == pytest.approx(1.24, abs=0.01)


def test_deferred_tools_take_no_room():
    deferred = {"name": "big", "description": TEXT, "defer_loading": True}
    sizes = {
        ask("responses", {"tools": TOOLS + extra}).verdict.meter_tokens
        for extra in ([], [deferred])
    }
    assert len(sizes) == 1


@pytest.mark.parametrize(("beta", "window"), [("", 200_000), ("a,context-1m-2025-08-07", 10**6)])
def test_the_context_1m_signal(beta, window):
    headers = {"x-claude-code-session-id": "s", "anthropic-beta": beta}
    assert ask("messages", {"model": "claude-opus-4-6"}, **headers).verdict.window.tokens == window


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ({}, {"session_id": "a"}),
        ({"conversation": {"id": "a"}}, {}),
    ],
)
def test_other_clients_are_known_by_the_id_they_give(body, headers):
    threads = {ask("responses", body | {"input": x}, **headers).verdict.thread_id for x in "xy"}
    assert len(threads) == 1


@pytest.mark.parametrize(
    ("headers", "kind"),
    [
        ({"x-claude-code-request-class": "main"}, "turn"),
        ({"x-claude-code-request-class": "subagent"}, "turn"),
        ({"x-claude-code-request-class": "compaction"}, "compaction"),
        ({"x-claude-code-request-class": "auxiliary"}, "side"),
        ({"x-claude-1p-request-class": "main"}, "side"),
    ],
)
def test_claude_codes_request_class_beats_the_shape_of_a_title(headers, kind):
    headers |= {"x-claude-code-session-id": "s"}
    assert ask("messages", {}, **headers).verdict.request.kind == kind


@pytest.mark.parametrize(
    ("api", "body", "path"),
    [
        ("responses", {}, "/v1/responses/compact"),
        ("responses", {"input": [{"type": "compaction_trigger"}]} | codex_metadata("t"), None),
        ("responses", {"input": "You are performing a CONTEXT CHECKPOINT COMPACTION."}, None),
        ("messages", {"compaction": {"type": "summarize"}}, None),
        ("messages", {"system": "You are a context summarization agent."}, None),
        (
            "chat",
            {"messages": [user(CLAUDES_ORDER)]},
            None,
        ),
    ],
)
def test_a_compaction_is_recognised_even_without_its_headers(api, body, path):
    assert ask(api, body, path=path).verdict.request.kind == "compaction"
