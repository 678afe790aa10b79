"""Usage, names and hosts that are easily misread."""

import json
import re
from urllib.parse import urlsplit

import pytest

from context_guard.apis import api_for
from context_guard.apis.base import Head
from context_guard.apis.messages import MESSAGES
from context_guard.cli.run.hosts import MODEL_HOSTS
from context_guard.core.items import Part
from rig import samples
from rig.caller import user
from rig.histories import History
from rig.offline import Offline, read, reply

THOUGHT = samples.logs(20_000)


@pytest.fixture
def cases(shared):
    everything = json.loads((shared / "wire-cases.json").read_text("utf-8"))
    return lambda kind: [case for case in everything if case["kind"] == kind]


def test_reported_catalogs_and_names(cases):
    for case in cases("catalog"):
        guard, given = Offline(), case["input"]
        (entry,) = given.get("data") or given.get("models") or [{"id": given.get("model")}]
        if "model" not in given:
            guard.runtime.read_catalog(Head("h", "", {}), json.dumps(given).encode())
        body = {"model": entry.get("id") or entry["key"], "messages": [user("hi")]}
        window = guard.ask("chat", body, host=given.get("host", "h")).verdict.window
        assert window.tokens == case["expected"], case["name"]


def test_reported_paths_and_hosts(cases):
    for case in cases("path"):
        host = f"{urlsplit(case['input']).hostname}:443"
        decrypted = any(re.search(known.pattern, host) for known in MODEL_HOSTS)
        assert decrypted or api_for(case["input"]) is MESSAGES, case["name"]


def test_reported_usage(cases):
    for case in (case for case in cases("usage") if not isinstance(case["expected"], list)):
        if "then_resend" not in case["input"]:
            entry = reply(
                Offline().ask(case["path"], {"messages": [user("hi")]}), case["input"]
            ).entry
            assert (entry.input_tokens or entry.outcome.title()) == case["expected"], case["name"]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("details", [None, {"reasoning_tokens": 20_000}])
@pytest.mark.parametrize("shown", [False, True])
def test_reasoning_that_is_sent_back_counts_once(field, details, shown):
    guard, said = Offline(), {"role": "assistant", "content": "ok", field: THOUGHT}
    usage = {
        "prompt_tokens": 10_000,
        "completion_tokens": 20_001,
        "completion_tokens_details": details,
    }
    choices = [{"message": said if shown else {"content": "ok"}}]
    reply(guard.ask("chat", {"messages": [user("a")]}), {"usage": usage, "choices": choices})
    tokens = guard.ask("chat", {"messages": [user("a"), said, user("b")]}).verdict.meter_tokens
    assert tokens == pytest.approx(30_000, rel=0.05)


KEEP_ALL = {"context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}}


@pytest.mark.parametrize(
    ("model", "fields", "tokens"),
    [
        ("claude-haiku-4-5", {}, 120_000),
        ("claude-haiku-4-5", KEEP_ALL, 140_000),
        ("claude-opus-4-5", {}, 140_000),
    ],
)
def test_thinking_that_the_server_strips_does_not_count(model, fields, tokens):
    guard, history = Offline(), History("messages")
    body = {"model": model, "messages": history.elements, **fields}
    first = guard.ask("messages", body)
    history.answer(reasoning=1).elements[-1]["content"][0]["thinking"] = THOUGHT
    reply(
        first, history.elements[-1] | {"usage": {"input_tokens": 120_000, "output_tokens": 20_001}}
    )
    history.typed("b")
    assert guard.ask("messages", body).verdict.meter_tokens == pytest.approx(tokens, rel=0.03)


def test_a_system_message_without_content_and_a_failed_compaction_hide_nothing():
    failed = {"role": "assistant", "content": [{"type": "compaction", "content": None}]}
    _, request = read(
        "messages", {"messages": [user(THOUGHT), {"role": "system"}, failed, user("b")]}
    )
    assert [item.part for item in request.items].count(Part.USER) == 2


def test_an_image_on_a_newer_claude():
    header = "iVBORw0KGgoAAAANSUhEUgAACTQAAAX6AAAAAAAAAAAA"  # 2356 by 1530.
    message = user([{"type": "image", "source": {"data": header}}])
    assert (
        read("messages", {"model": "claude-opus-5-5", "messages": [message]})[1].items[0].tokens
        == 4675
    )


def test_the_new_agents_captures_get_the_right_client_and_kind(shared):
    names = {"gemini": "gemini-cli", "qwen": "qwen-code", "copilot": "copilot-cli", "pi": "pi"}
    for file in (shared / "agents").glob("*.json"):
        capture = json.loads(file.read_text("utf-8"))
        body = json.loads(re.sub(r', "\.\.\. \d+ [^"]*"', "", json.dumps(capture["body"])))
        headers = {name.lower(): value for name, value in capture["headers"].items()}
        entry = Offline().ask(capture["path"].partition("?")[0], body, headers).entry
        client, *_, kind = file.stem.split("-")
        assert (entry.client, entry.kind) == (names[client], kind), file.name


def test_a_real_session_raises_no_alarm_and_is_metered_closely(shared):
    guard, errors, warnings = Offline(action="warn"), [], []
    guard.runtime.on_warning = warnings.append
    for n, conversation in enumerate(
        json.loads((shared / "sessions/claude-opus-4-5.json").read_bytes())
    ):
        messages = conversation["messages"]
        for usage in conversation["requests"]:
            body = {"model": conversation["model"], "messages": messages[: usage["messages"]]}
            exchange = guard.ask("messages", body, {"thread-id": str(n)})
            if usage is not conversation["requests"][0]:
                errors.append(exchange.verdict.meter_tokens / usage["input_tokens"] - 1)
            reply(exchange, messages[usage["messages"]] | {"usage": usage})
    ranked = sorted(map(abs, errors))
    median, p99 = ranked[len(ranked) // 2], ranked[len(ranked) * 99 // 100]
    print(f"median {median:.3%}, p99 {p99:.2%}", len(errors), min(errors), max(errors))
    assert not warnings and median < 0.002 and p99 < 0.05
