"""Whose request it is, and who may be answered."""

import json

import pytest

from context_guard.apis.base import Head
from context_guard.exchange.accounts import account_of
from rig import samples
from rig.caller import TOOLS, user
from rig.offline import Offline, reply

DOCUMENT = samples.prose(100_000)
SUMMARY = "The user wants the build mended, and the cause is in the linker's flags."


def assistant(text):
    return {"role": "assistant", "content": text}


@pytest.fixture
def guard():
    return Offline()


def talk(guard, messages, text="OK", tokens=95_000, headers=None, **fields):
    """The verdict on a request to gpt-4o, which the backend answers if it gets there."""
    exchange = guard.ask("chat", {"model": "gpt-4o", "messages": messages, **fields}, headers)
    if not exchange.done:
        reply(
            exchange,
            {"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": tokens}},
        )
    return exchange.verdict


@pytest.mark.parametrize("hint", [{}, {"prompt_cache_key": "k"}, {"metadata": {"thread_id": "k"}}])
@pytest.mark.parametrize(
    "opening",
    [
        [user(DOCUMENT)],
        [{"role": "system", "content": DOCUMENT}],
        [user(DOCUMENT), assistant("Read.")],
    ],
)
def test_questions_about_one_document_are_separate_threads(guard, hint, opening):
    verdicts = [talk(guard, [*opening, user(question)], **hint) for question in "abc"]
    assert len({verdict.thread_id for verdict in verdicts}) == 3
    assert [verdict.decision.action for verdict in verdicts] == ["forward"] * 3


def test_the_same_words_about_another_file_are_another_thread(guard):
    large, small = (
        talk(
            guard,
            [user([{"type": "text", "text": "Read"}, {"type": "file", "file": {"file_id": id}}])],
        )
        for id in "ab"
    )
    assert large.thread_id != small.thread_id and small.meter_tokens < 1000


def test_two_callers_with_one_opening_are_apart_from_where_they_differ(guard):
    full, empty = [user("Begin."), assistant(DOCUMENT)], [user("Begin."), assistant("OK")]
    talk(guard, [user("Begin.")], tokens=10)
    for n in range(5):
        first, second = (
            talk(guard, [*full, user(f"{n}")]),
            talk(guard, [*empty, user(f"{n}")], tokens=50),
        )
        assert (first.level, second.level, first.decision.action) == ("hard", "ok", "forward")
        full, empty = ([*history, user(f"{n}"), assistant("OK")] for history in (full, empty))


def test_cleared_output_does_not_end_a_thread(guard):
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"arguments": "{}"}}]}
    before, after = (
        [user("a"), call, {"role": "tool", "tool_call_id": "c", "content": text}]
        for text in ("x", "")
    )
    assert (
        talk(guard, before).thread_id == talk(guard, [*after, assistant("OK"), user("b")]).thread_id
    )


def test_a_thread_goes_on_from_its_summary(guard):
    history = [user("a"), assistant(DOCUMENT)]
    first = talk(guard, [*history, user("Summarise all this.")], SUMMARY)
    second = talk(guard, [user(f"So far:\n{SUMMARY}\nCarry on.")])
    assert first.thread_id == second.thread_id and second.meter_tokens < 100


@pytest.mark.parametrize(
    ("headers", "fields", "last", "action"),
    [
        ({}, {}, "next", "forward"),
        ({"thread-id": "t"}, {}, "next", "pause"),
        ({}, {"prompt_cache_key": "k"}, "next", "forward"),
        ({}, {"metadata": {"thread_id": "k"}}, "next", "pause"),
        ({"thread-id": "t"}, {}, "Write a Summary.", "forward"),
        ({"thread-id": "t"}, {}, "Prepare a hand-over.", "forward"),
        ({"thread-id": "t"}, {"tool_choice": "none"}, "next", "forward"),
        ({"thread-id": "t"}, {"tools": []}, "next", "forward"),
    ],
)
def test_who_gets_the_pause(guard, headers, fields, last, action):
    talk(guard, [user(DOCUMENT)], headers=headers, **fields | {"tools": TOOLS})
    history = [user(DOCUMENT), assistant("OK"), user(last)]
    assert (
        talk(guard, history, headers=headers, **{"tools": TOOLS} | fields).decision.action == action
    )


@pytest.mark.parametrize(
    ("headers", "fields", "action"),
    [
        ({}, {}, "pause"),
        ({}, {"text": {"format": {"type": "text"}}}, "pause"),
        ({}, {"tools": TOOLS}, "forward"),
        ({}, {"text": {"format": {"type": "json_schema"}}}, "forward"),
        ({"user-agent": "Agents/Python 0.30.0"}, {}, "forward"),
        ({"thread-id": "t"}, {"tools": TOOLS}, "pause"),
    ],
)
@pytest.mark.parametrize("chained", [False, True])
def test_an_sdks_id_is_no_request_for_notices(guard, headers, fields, action, chained):
    fields = fields | {"model": "gpt-4o", "prompt_cache_key": None if chained else "k"}
    first = guard.ask("responses", {"input": [user("a")], **fields}, headers)
    reply(first, {"id": "resp_1", "usage": {"input_tokens": 95_000}})
    history = [user("b")] if chained else [user("a"), assistant("OK"), user("b")]
    fields |= {"input": history, "previous_response_id": "resp_1" if chained else None}
    verdict = guard.ask("responses", fields, headers).verdict
    assert (verdict.level, verdict.decision.action) == ("hard", action)


@pytest.mark.parametrize(
    ("texts", "action"),
    [
        (["<system-reminder>Mind the date.</system-reminder>", "Go on."], "pause"),
        (["<command-message>a</command-message><command-name>/a</command-name>", "Do a."], "pause"),
        (["<system-reminder>\n[SYSTEM NOTIFICATION - NOT USER INPUT]\nDone."], "forward"),
        (["<task-notification>The subagent is done."], "forward"),
        (["<bash-input>ls</bash-input>", "<bash-stdout>a</bash-stdout>"], "forward"),
        (["<command-name>/model</command-name>", "<local-command-stdout>Set."], "forward"),
        (["Stop hook feedback:\nThe tests fail."], "forward"),
    ],
)
def test_in_claude_code_only_a_person_is_paused(guard, texts, action):
    body, headers = (
        {"model": "claude-sonnet-4-6", "tools": TOOLS},
        {"x-claude-code-session-id": "s"},
    )
    history = [user("a"), assistant("OK"), user("b")]
    first = guard.ask("messages", body | {"messages": history}, headers)
    reply(first, {"usage": {"input_tokens": 150_000}})
    history += [assistant("OK"), user([{"type": "text", "text": text} for text in texts])]
    verdict = guard.ask("messages", body | {"messages": history}, headers).verdict
    assert (verdict.level, verdict.decision.action) == ("hard", action)


OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "x"}


@pytest.mark.parametrize(
    ("fields", "action"),
    [
        ({"input": "next"}, "pause"),
        ({"input": [OUTPUT]}, "forward"),
        ({"input": [OUTPUT, user("next")]}, "forward"),
        ({"input": "next", "truncation": "auto"}, "forward"),
        ({"input": "next", "context_management": [{"type": "compaction"}]}, "forward"),
    ],
)
@pytest.mark.parametrize("chain", [{"previous_response_id": "resp_1"}, {"conversation": "conv_1"}])
def test_a_chain_is_paused_only_at_a_typed_message(guard, chain, fields, action):
    start = {"model": "gpt-4o", "input": "a", "conversation": chain.get("conversation")}
    reply(guard.ask("responses", start), {"id": "resp_1", "usage": {"input_tokens": 95_000}})
    verdict = guard.ask("responses", {"model": "gpt-4o", **chain, **fields}).verdict
    assert (verdict.level, verdict.decision.action) == ("hard", action)


@pytest.mark.parametrize(
    ("first", "second", "apart"),
    [
        ({"x-api-key": "a"}, {"x-api-key": "b"}, True),
        ({"x-api-key": "a"}, {"authorization": "Bearer a"}, False),
        ({"authorization": "Bearer eyJa"}, {"authorization": "Bearer eyJb"}, False),
        (
            {"authorization": "Bearer eyJa", "chatgpt-account-id": "1"},
            {"authorization": "Bearer eyJa"},
            True,
        ),
    ],
)
def test_accounts(guard, first, second, apart):
    accounts = {talk(guard, [user("a")], headers=h).request.account for h in (first, second)}
    assert len(accounts) == 1 + apart


def test_a_real_session_with_no_id_is_one_thread_between_its_compactions(guard, shared):
    threads = []
    for conversation in json.loads((shared / "sessions/claude-opus-4-5.json").read_bytes()):
        bodies = (
            {
                "model": "claude-opus-4-5",
                "messages": conversation["messages"][: request["messages"]],
            }
            for request in conversation["requests"]
        )
        threads.append({guard.ask("messages", body).verdict.thread_id for body in bodies})
    assert [len(ids) for ids in threads] == [1, 1, 1]


def test_a_key_is_hashed_with_a_salt_of_the_guards_own():
    head = Head("h", "", {"x-api-key": "secret"})
    first, second = Offline().runtime, Offline().runtime
    assert first.account_of(head) == first.account_of(head) != second.account_of(head)


@pytest.mark.parametrize("prefix", ["bedrock-api-key-", "sk-ant-oat01-", "eyJ", "ya29."])
def test_a_key_that_rotates_stays_one_account(prefix):
    account_of = Offline().runtime.account_of
    first, second, fixed = (
        account_of(Head("h", "", {"authorization": f"Bearer {key}"}))
        for key in (f"{prefix}1", f"{prefix}2", "sk-1")
    )
    assert first == second != fixed


@pytest.mark.parametrize(("session", "accounts"), [({"x-amz-security-token": "t"}, 1), ({}, 2)])
def test_temporary_aws_keys_share_an_account_and_long_term_keys_do_not(session, accounts):
    signature = "AWS4-HMAC-SHA256 Credential={}/20260101/us-east-1/bedrock/aws4_request, S=1"
    heads = (Head("h", "", session | {"authorization": signature.format(key)}) for key in "AB")
    assert len({account_of(head, b"salt") for head in heads}) == accounts
