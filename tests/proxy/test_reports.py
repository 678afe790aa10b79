"""Failures that users of these clients, and of other proxies, have reported."""

import base64
import json
import random
import struct

import httpx
import pytest
import zstandard

from rig import samples
from rig.caller import Caller, tool_step, user
from rig.canned import completed
from rig.formats import Step, seal, sse


@pytest.fixture
def caller(guard):
    return Caller(guard(windows="gpt-5.5=100k,small=50k").url)


def test_reasoning_that_usage_leaves_out_is_counted(caller, canned):
    """justrach/codegraff#174"""
    for _ in range(7):
        canned.then(
            completed(100, [{"type": "reasoning", "encrypted_content": seal(tokens=10_000)}])
        )
    assert [caller.say("think").action for _ in range(8)] == [None] * 7 + ["pause"]


def test_reasoning_that_usage_includes_is_not_counted_twice(caller, backend):
    """openai/codex#39767"""
    backend.model = lambda call: Step("OK", reasoning=10_000)
    meter = [caller.say("think").tokens for _ in range(6)][-1]
    assert meter == pytest.approx(backend.calls[-1].tokens, rel=0.01)


def test_one_large_tool_result_is_caught_before_it_is_sent(caller, backend):
    """openai/codex#23589"""
    caller.say("Read the log.")
    assert caller.send(tool_step(samples.logs(110_000))).action == "compact"
    assert len(backend.calls) == 1


def test_a_compaction_over_the_window_is_fitted(caller, backend):
    """openai/codex#13271"""
    backend.window = 100_000
    caller.history = [user("Read the log."), *tool_step(samples.logs(130_000))]
    assert caller.compact().response["status"] == "completed"


def test_a_smaller_model_is_judged_by_its_own_window(caller):
    """openai/codex#11641"""
    caller.say("say 40000")
    assert caller.say("next", model="small").action == "pause"


def test_a_compaction_that_frees_nothing_starts_no_storm(caller, backend):
    """openai/codex#40213"""
    backend.model = lambda call: Step(
        samples.prose(72_000) if len(call.items) < 2 or call.is_compaction else "OK"
    )
    caller.metadata = {"turn_trigger": "exec"}
    caller.say("Begin.")
    assert caller.say("next").action == "compact"
    caller.compact()
    replies = [caller.say("next") for _ in range(5)]
    assert [(r.headers["x-ctxguard-level"], r.action) for r in replies] == [("hard", None)] * 5


@pytest.mark.parametrize("websocket", [False, True])
@pytest.mark.parametrize("style", ["status", "event"])
def test_overflow_in_any_form_becomes_the_notice_and_pins(guard, backend, style, websocket):
    """anomalyco/opencode#8293"""
    backend.window, backend.overflow = 1000, style
    proxy = guard(action="pause")
    caller = Caller(proxy.url, websocket=websocket)
    heard = caller.say(samples.prose(2000))
    assert "too long for gpt-5.5" in heard.text and heard.response["status"] == "completed"
    assert [event["type"] for event in heard.events].count("response.created") == 1

    backend.window = 0
    while (failure := caller.compact()).response.get("error", {}).get("code") == "ctxguard_retry":
        pass
    assert b"context_length_exceeded" in failure.raw and b"[ctxguard]" not in failure.raw
    assert all(entry.percent >= 100 for entry in proxy.ledger())


def test_the_codex_backend_has_codexs_window_for_every_client(guard):
    """anomalyco/opencode#24171"""
    proxy = guard()
    caller = Caller(proxy.url, "opencode")
    assert caller.say("hi").headers["x-ctxguard-window"] == "922000"
    caller.url = f"{proxy.url}/backend-api/codex/responses"
    assert caller.say("hi").headers["x-ctxguard-window"] == "272000"


def test_a_screenshot_is_a_couple_of_thousand_tokens(caller):
    """justrach/codegraff#260"""
    png = (
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
        + struct.pack(">II", 1920, 1080)
        + random.randbytes(1_100_000)
    )
    url = "data:image/png;base64," + base64.b64encode(png).decode()
    assert 2000 < caller.say([{"type": "input_image", "image_url": url}]).tokens < 3000


def test_a_stream_without_a_content_type_is_metered(caller, canned):
    """KarpelesLab/teamclaude#456"""
    canned.then(completed(5000), content_type=None).then(completed(1))
    heard = caller.send()
    assert "content-type" not in heard.headers and heard.raw == completed(5000)
    assert caller.send().tokens == 5001


def test_a_zstd_request_is_read_and_forwarded_as_it_came(caller, canned):
    """SaladDay/cc-switch-cli#469"""
    canned.then(completed(1))
    plain = json.dumps(caller.body(input=samples.logs(5000))).encode()
    body = zstandard.ZstdCompressor(write_content_size=False).compress(plain)
    assert caller.post(body, **{"content-encoding": "zstd"}).tokens == pytest.approx(5000, rel=0.1)
    assert canned.received[0][1] == body


def test_a_subagent_has_a_meter_of_its_own(caller):
    """ranxianglei/billion-context#317"""
    child = Caller(caller.url.removesuffix("/v1/responses"))
    child.headers = caller.headers = {"session-id": "shared"}
    child.metadata = {"subagent_kind": "thread_spawn", "thread_source": "subagent"}
    caller.say("say 70000", prompt_cache_key="shared")
    assert child.say("hi", prompt_cache_key="shared").tokens < 100
    assert caller.say("next").action == "pause"


def test_a_dropped_stream_teaches_nothing_and_loses_nothing(guard, canned):
    """ranxianglei/billion-context#572"""
    canned.then(completed(5000)).then(sse({"type": "ping"}), b"data: {", None).then(completed(1))
    proxy = guard()
    caller = Caller(proxy.url)
    caller.send()
    with pytest.raises(httpx.TransportError):
        caller.send()
    heard = caller.send()
    assert (heard.tokens, heard.headers["x-ctxguard-window-source"]) == (5001, "estimate")
    assert len(proxy.warnings) == 1


def test_a_compaction_at_80_percent_is_forwarded(caller, backend):
    """router-for-me/CLIProxyAPI#5516"""
    caller.say("say 80000")
    heard = caller.compact()
    assert (heard.headers["x-ctxguard-level"], heard.action) == ("hard", None)
    assert len(backend.compactions) == 1


@pytest.mark.parametrize(("client", "api"), [("claude", "messages"), ("opencode", "chat")])
def test_a_client_that_recovers_by_itself_gets_the_wording_it_knows(guard, backend, client, api):
    """musistudio/claude-code-router#1799"""
    backend.window, backend.overflow = 1000, "llama.cpp"
    caller = Caller(guard().url, client, api)
    heard = caller.say(samples.prose(2000))
    assert heard.status == 400
    assert json.loads(heard.raw)["error"]["message"].startswith("prompt is too long")
    headers = caller.say("next").headers
    assert (headers["x-ctxguard-window"], headers["x-ctxguard-level"]) == ("1000", "hard")
