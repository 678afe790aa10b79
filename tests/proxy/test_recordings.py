"""Real replies, errors and client requests, from the recordings kept beside the checkout."""

import json
from statistics import median
from urllib.parse import urlsplit

import pytest
from websockets.sync.client import connect

from rig.caller import Caller, post
from rig.canned import completed
from rig.formats import Step, sse


def replay(file, proxy, canned):
    exchanges = [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    for exchange in exchanges:
        request, reply = exchange["request"].encode(), exchange["response"].encode()
        middle = len(reply) // 2
        canned.then(
            reply[:middle],
            reply[middle:],
            status=exchange["status"],
            content_type=exchange["content_type"],
        )
        heard = post(proxy.url + urlsplit(exchange["url"]).path, request)
        assert (heard.status_code, heard.content) == (exchange["status"], reply)
        assert canned.received[-1][1] == request
    return list(zip(exchanges, proxy.ledger(), strict=True))


@pytest.mark.parametrize("api", ["responses", "messages", "chat"])
def test_every_recorded_exchange_passes_byte_for_byte(shared, guard, canned, api):
    proxy = guard()
    passed = replay(shared / "recorded" / f"{api}.jsonl", proxy, canned)
    unread = [line for line in proxy.warnings if "no window is known" not in line]
    assert len(unread) == sum(exchange["content_type"] == "text/plain" for exchange, _ in passed)


def test_the_estimate_for_claude_is_near_its_real_usage(shared, guard, canned):
    errors = []
    for exchange, entry in replay(shared / "recorded" / "messages.jsonl", guard(), canned):
        request = exchange["request"]
        body = json.loads(request)
        # The server adds text for its own tools, and a file's size is not in the request.
        hosted = "mcp_servers" in body or any("type" in tool for tool in body.get("tools", []))
        media = entry.images or '"document"' in request
        if (entry.input_tokens or 0) >= 500 and not hosted and not media:
            errors.append(entry.makeup.total / entry.input_tokens - 1)
    typical = median(map(abs, errors))
    print(f"{len(errors)} requests: median {typical:.1%}, {min(errors):+.0%} to {max(errors):+.0%}")
    assert len(errors) > 40 and typical < 0.03 and -0.3 < min(errors) < max(errors) < 0.4


def expected_kind(name):
    if "compact" in name.replace("after_compact", "").replace("after-compact", ""):
        return "compaction"
    sides = "prewarm", "title", "memory", "btw", "recap", "suggestion", "websearch", "count-tokens"
    return "side" if any(word in name for word in sides) else "turn"


def expected_thread(capture):
    headers = {name.lower(): value for name, value in capture["headers"].items()}
    names = "x-opencode-session-id", "x-claude-code-session-id", "x-claude-code-agent-id"
    stated = "/".join(headers[name] for name in names if name in headers)
    return stated or capture["body"]["client_metadata"]["thread_id"]


@pytest.mark.parametrize("client", ["codex", "claude-code", "opencode"])
def test_every_capture_gets_the_right_thread_and_kind(shared, guard, backend, client):
    backend.counts, backend.model = False, lambda call: Step("OK")
    proxy, expected = guard(action="warn"), []
    for file in sorted((shared / "captures" / client).glob("*.json")):
        capture = json.loads(file.read_text("utf-8"))
        if not capture.get("body"):
            continue
        own = {
            k: v
            for k, v in capture["headers"].items()
            if k.lower().startswith(("x-", "user-", "anthropic", "thread"))
        }
        body = json.dumps(capture["body"])
        if capture.get("transport") == "ws":
            with connect(
                proxy.url.replace("http", "ws") + capture["path"],
                additional_headers=own,
                user_agent_header=None,
                proxy=None,
            ) as socket:
                socket.send(body)
                socket.recv(20)
        else:
            post(proxy.url + capture["path"], body, own)
        expected.append((client, expected_thread(capture), expected_kind(file.stem)))
    assert len(expected) > 15
    assert [(e.client, e.thread, e.kind) for e in proxy.ledger()] == expected


def test_overflow_errors_are_answered_and_look_alikes_pass(shared, guard, canned):
    url = guard().url
    for n, case in enumerate(json.loads((shared / "errors.json").read_text("utf-8"))["cases"]):
        if "event" in case:
            sent = sse(case["event"])
            canned.then(sent)
        else:
            sent = json.dumps(case["body"]).encode()
            canned.then(sent, status=case["status"], content_type="application/json")
        canned.then(completed(1))
        caller = Caller(url, "other", model=f"model-{n}")
        heard, after = caller.say("word " * 500), caller.post(caller.body(input="hi"))
        if case["overflow"]:
            assert heard.status == 200 and "too long" in heard.text, case["provider"]
            assert after.headers["x-ctxguard-window-source"] == "learned"
            if "tokens" in sent.decode() and "event" not in case:
                assert after.headers["x-ctxguard-window"] in sent.decode(), case["provider"]
        else:
            assert (heard.status, heard.raw) == (case["status"], sent), case["provider"]
            assert "x-ctxguard-window" not in after.headers
