"""Real replies, errors and client requests, from the recordings kept beside the checkout."""

import json
import re
from statistics import median
from urllib.parse import urlsplit

import pytest
from websockets.sync.client import connect

from context_guard.apis.errors import read_status
from context_guard.apis.responses import RESPONSES
from context_guard.core.model import Refusal, Unit
from rig.caller import post
from rig.formats import Step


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
    unread = [
        line for line in proxy.warnings if "no window is known" not in line
    ]  # And no truncation.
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
            errors.append(entry.by_kind.total / entry.input_tokens - 1)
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


def test_reported_errors_and_their_look_alikes(shared):
    other_limits = "anthropic, input plus output cap", "anthropic, byte limit"
    other_limits += "groq TPM", "openai TPM", "openai, one string too long"
    for case in json.loads((shared / "errors.json").read_text("utf-8"))["cases"]:
        sent = json.dumps(case.get("body") or case["event"])
        if "event" in case:
            outcome = RESPONSES.reader(None).event(case["event"])
        else:
            outcome = read_status(case["status"], sent.encode())
        refused = case["overflow"] or case["provider"] in other_limits
        assert isinstance(outcome, Refusal) == refused, case["provider"]
        if case["overflow"] and re.search(r"\d{4}", sent):
            assert outcome.unit == "tokens" and str(outcome.limit) in sent, case["provider"]


def test_errors_that_are_easily_misread(shared):
    cases = json.loads((shared / "wire-cases.json").read_text("utf-8"))
    for case in (case for case in cases if case["kind"] == "error"):
        outcome = read_status(case["status"], json.dumps(case["input"]).encode())
        found = {"overflow": isinstance(outcome, Refusal) and outcome.unit is not Unit.OUTPUT}
        found |= {"limit": outcome.room} if found["overflow"] else {}
        assert found == case["expected"], case["name"]
