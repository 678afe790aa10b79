"""Amazon Bedrock, and Claude Code on the other clouds."""

import json
import re
from urllib.parse import quote

import pytest

from context_guard.apis.base import Head
from context_guard.cli.run.hosts import MODEL_HOSTS
from context_guard.exchange.accounts import account_of
from context_guard.exchange.exchange import Replaceable
from context_guard.exchange.stream import EventRelay
from rig import bedrock, samples, tls
from rig.backend import Backend
from rig.bedrock import MODEL, as_converse, frame, payloads
from rig.caller import post, user
from rig.clouds import ClaudeCodeOn
from rig.commands import RUN
from rig.frameworks import Boto3
from rig.histories import IMAGE, History, attachment
from rig.models import FINISHED, PROMPT, Task, fact, with_fact
from rig.offline import Offline
from rig.proxy import BIN
from rig.rescue import HANDLE

OPERATIONS = "invoke", "invoke-with-response-stream", "converse", "converse-stream"
TOOL = {"name": "read", "inputSchema": {"json": {}}}
BEARER = {"authorization": f"Bearer {bedrock.TOKEN}"}
STREAM = b"".join(
    [
        frame("messageStart", {"role": "assistant"}),
        frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "OK"}}),
        frame("messageStop", {"stopReason": "end_turn"}),
        frame("metadata", {"usage": {"inputTokens": 5, "cacheWriteInputTokens": 4}}),
    ]
)


def body_for(operation, messages):
    if "converse" in operation:
        tools = {"tools": [{"toolSpec": TOOL}]}
        return {"messages": [*map(as_converse, messages)], "toolConfig": tools}
    return {"anthropic_version": "bedrock-2023-05-31", "messages": messages, "tools": [TOOL]}


def send(proxy, operation, messages, headers=()):
    """As an AWS SDK does, it follows no redirect and retries a 503."""
    url, body = f"{proxy.url}/model/{MODEL}/{operation}", json.dumps(body_for(operation, messages))
    while (reply := post(url, body, BEARER | dict(headers))).status_code == 503:
        assert reply.headers["x-amzn-errortype"] == "ValidationException"
        assert "too long" in reply.json()["message"] or "Too many" in reply.json()["message"]
    return reply


@pytest.mark.parametrize("operation", OPERATIONS)
def test_it_is_metered_by_real_usage_and_paused(guard, backend, operation):
    proxy, history = guard(windows="*=20k"), History("messages").step([samples.logs(14_500)])
    thread = {"thread-id": "t"}
    assert send(proxy, operation, history.elements, thread).status_code == 200
    paused = send(proxy, operation, history.answer().typed("Next.").elements, thread)
    said = [*payloads(paused.content)] if "stream" in operation else paused.json()
    assert "Paused" in json.dumps(said) and len(backend.calls) == 1
    first = proxy.ledger()[0]
    assert (first.model, first.input_tokens) == (MODEL, backend.calls[0].tokens)
    assert first.by_kind.tool_output > 14_000


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("overflow", ["status", "event"])
def test_with_a_bearer_token_it_is_folded_and_recalled(guard, backend, operation, overflow):
    backend.window, backend.overflow = 8000, overflow
    proxy, history = guard(action="rescue", windows="*=8000"), History("messages")
    for step in range(40):
        history.step([with_fact(samples.logs(400, step), step)])
    assert send(proxy, operation, history.elements).status_code == 200
    assert not backend.calls[-1].error and fact(3) not in backend.calls[-1].text
    command = f"echo {HANDLE.search(backend.calls[-1].text)[0]} fact-3-0"
    send(proxy, operation, history.step(["Echo."], argument=command).elements)
    assert fact(3) in backend.calls[-1].text and not backend.calls[-1].error


def test_an_edit_keeps_the_other_blocks_and_the_cache_point():
    history = History("messages").answer().typed("Look.", *[attachment("messages", IMAGE)] * 2)
    body = body_for("converse", history.step(["a"]).elements)
    body["messages"][2]["content"].insert(2, {"cachePoint": {"type": "default"}})
    exchange = (offline := Offline(action="rescue")).ask("/model/m/converse", body)
    refusal = json.dumps({"message": "Too many images in request: 2, maximum allowed: 1."})
    exchange.on_body(400, refusal.encode(), Replaceable.STATUS)
    sent = json.loads(offline.ask("/model/m/converse", body).shortened_body)["messages"]
    assert [[*block] for block in sent[2]["content"]] == [
        ["text"],
        ["text"],
        ["cachePoint"],
        ["image"],
    ]
    assert sent[3:] == body["messages"][3:]


def relayed(*chunks):
    exchange = Offline().ask("/model/m/converse-stream", body_for("converse", [user("hi")]))
    relay = EventRelay(exchange)
    return b"".join(relay.feed(c) or b"" for c in (*filter(None, chunks), b"")), exchange.entry


def test_a_stream_may_be_split_anywhere():
    for at in range(len(STREAM)):
        passed, entry = relayed(STREAM[:at], STREAM[at:])
        assert (passed, entry.input_tokens) == (STREAM, 9)


def test_a_stream_that_is_corrupt_cut_short_or_too_large_passes_unchanged():
    for at in range(len(STREAM)):
        corrupt = STREAM[:at] + bytes([STREAM[at] ^ 0x40]) + STREAM[at + 1 :]
        assert relayed(corrupt)[0] == corrupt and relayed(STREAM[:at])[0] == STREAM[:at]
    huge = frame("metadata", {"usage": {"inputTokens": 5}, "x": "a" * 2**26})
    passed, entry = relayed(huge[:99], huge[99:])
    assert (passed == huge, entry.outcome) == (True, "failed")


@pytest.mark.parametrize(
    "model",
    [
        *(f"{region}.anthropic.claude-sonnet-4-6" for region in ("us", "global", "us-gov")),
        "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-4-6",
    ],
)
def test_windows(model):
    def window(**fields):
        body = body_for("invoke", [user("hi")]) | fields
        headers = {"x-claude-code-session-id": "t"}
        return Offline().ask(f"/model/{quote(model, '')}/invoke", body, headers).entry.window

    assert (window(), window(anthropic_beta=["context-1m-2025-08-07"])) == (200_000, 1_000_000)


def test_an_account_outlives_a_temporary_key_and_a_day():
    def account(key, day, **headers):
        signed = (
            f"AWS4-HMAC-SHA256 Credential={key}/{day}/us-east-1/bedrock/aws4_request, Signature=0"
        )
        return account_of(Head("h", "", headers | {"authorization": signed}), b"salt")

    temporary = {"x-amz-security-token": "dummy"}
    assert account("ASIA1", 20260101, **temporary) == account("ASIA2", 20260102, **temporary)
    assert account("AKIA1", 20260101) == account("AKIA1", 20260102) != account("AKIA2", 20260101)


def test_run_decrypts_no_other_service_of_aws():
    def decrypted(service):
        return any(
            re.match(h.pattern, f"{service}.us-east-1.amazonaws.com:443") for h in MODEL_HOSTS
        )

    assert [*map(decrypted, ("bedrock-runtime", "bedrock", "s3", "sts"))] == [True, *[False] * 3]


def under_run(agent, backend, tmp_path):
    backend.model.prepare(agent.work)
    return agent.ask(PROMPT, prefix=[BIN / "ctxguard", "--confdir", tmp_path / "guard", *RUN, "--"])


def test_a_signed_request_is_never_edited_and_the_exit_line_says_why(need, start, tmp_path):
    need("boto3")
    context, ca = tls.server_context(tmp_path)
    backend = start(Backend(Task([[3000]] * 9), window=15_000, tls=context))
    agent = Boto3(tmp_path).connect(backend.url)
    agent.environment |= {"AWS_CA_BUNDLE": str(ca), "CTXGUARD_ACTION": "rescue"}
    run = under_run(agent, backend, tmp_path)
    assert "ValidationException" in run.stderr and backend.rejections == 1
    assert "only with a bearer token could it be shortened to fit." in run.stderr.splitlines()[-2]


@pytest.mark.parametrize("cloud", ["VERTEX", "FOUNDRY"])
def test_claude_code_is_saved_on_the_other_clouds(need, backend, tmp_path, cloud):
    need("claude")
    backend.window, backend.model = 70_000, Task([[2000]] * 3 + [[9000] * 9, [100]])
    run = under_run(ClaudeCodeOn(tmp_path).connect(backend.url, cloud=cloud), backend, tmp_path)
    assert FINISHED in run.stdout and "rescued a request" in run.stderr
