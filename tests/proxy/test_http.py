import gzip
import json
import threading
from contextlib import suppress
from io import BytesIO

import brotli
import httpx
import pytest
import zstandard
from mitmproxy import io

from rig import samples
from rig.caller import Caller, get, tool_step, user
from rig.canned import completed
from rig.formats import sse
from rig.proxy import wait_for

DELTA = sse({"type": "response.output_text.delta", "delta": "é"})
OVERFLOW = {"code": "context_length_exceeded"}


@pytest.mark.parametrize("api", ["responses", "messages", "chat"])
@pytest.mark.quick
def test_advisory_then_pause_then_carry_on(guard, backend, api):
    caller = Caller(guard(windows="*=100k").url, "other", api)
    first = caller.say("say 66000")
    assert first.headers["x-ctxguard-level"] == "ok"
    assert "x-codex-context-budget-percent" not in first.headers

    soft = caller.say("say 4000")
    assert soft.tokens == pytest.approx(backend.calls[-1].tokens, rel=0.002)
    assert {
        name: soft.headers[f"x-ctxguard-{name}"] for name in ("level", "window", "window-source")
    } == {
        "level": "soft",
        "window": "100000",
        "window-source": "override",
    }
    assert soft.headers["x-codex-context-budget-percent"] == f"{soft.tokens / 1000:.1f}"

    paused = caller.say("next")
    assert (paused.status, paused.action, len(backend.calls)) == (200, "pause", 2)
    assert all(
        word in paused.text for word in ("gpt-5.5", "70.", "100,000", "override", "/compact")
    )
    assert caller.say("next").text == "Carrying on."


def test_an_unknown_model_is_metered_and_never_interrupted(guard):
    proxy = guard(hard_percent=10, soft_percent=5)
    caller = Caller(proxy.url, model="mystery\x1b[31m")
    replies = [caller.say("say 100000") for _ in range(3)]
    assert replies[-1].tokens > 200_000
    assert not any(r.action or "x-ctxguard-window" in r.headers for r in replies)
    (warning,) = proxy.warnings
    assert "ctxguard_windows='mystery?[31m=128k'" in warning


def test_a_chat_stream_without_usage_is_estimated_and_left_as_it_is(guard, backend):
    caller = Caller(guard(windows="*=10k").url, "other", "chat")
    caller.say("say 8000", stream_options={})
    heard = caller.say("next", stream_options={})
    assert (heard.headers["x-ctxguard-level"], heard.action) == ("hard", None)
    assert backend.calls[-1].body["stream_options"] == {}


def test_a_catalog_that_passes_by_sets_the_window(guard, canned):
    catalog = gzip.compress(b'{"data": [{"id": "local", "max_model_len": 32768}]}')
    canned.then(catalog, content_type="application/json", content_encoding="gzip").then(
        completed(5)
    )
    proxy = guard()
    assert get(f"{proxy.url}/v1/models?x=1").json()["data"][0]["id"] == "local"
    headers = Caller(proxy.url, model="local").say("hi").headers
    assert (headers["x-ctxguard-window"], headers["x-ctxguard-window-source"]) == (
        "32768",
        "catalog",
    )


@pytest.mark.parametrize(
    ("coding", "compress"),
    [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstandard.compress)],
)
def test_a_reply_compressed_against_our_wish_passes_and_is_metered(guard, canned, coding, compress):
    sent = compress(DELTA + completed(5000))
    canned.then(sent[:9], sent[9:], content_encoding=coding).then(completed(1))
    caller = Caller(guard().url)
    with httpx.stream("POST", caller.url, json=caller.body(), trust_env=False) as reply:
        assert b"".join(reply.iter_raw()) == sent
    assert canned.received[0][0]["accept-encoding"] == "identity"
    assert caller.send().tokens == 5001


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/chat/completions", "/elsewhere"])
@pytest.mark.parametrize("enabled", ["true", "false"])
def test_each_event_arrives_as_it_is_sent(guard, canned, path, enabled):
    """mitmproxy/mitmproxy#4469. The chat body is unreadable, and streams all the same."""
    seen = threading.Event()
    canned.then(DELTA, seen, completed(5))
    url = guard(enabled=enabled).url + path
    body = {"model": "m", "input": "hi", "stream": True}
    with httpx.stream("POST", url, json=body, trust_env=False, timeout=20) as reply:
        chunks = reply.iter_raw()
        assert next(chunks) == DELTA
        seen.set()
        assert b"".join(chunks) == completed(5)


@pytest.mark.parametrize("ending", ["whole", "reset", "hung up"])
def test_a_streamed_flow_keeps_the_headers_that_the_client_got(guard, canned, tmp_path, ending):
    seen, saved = threading.Event(), tmp_path / "flows"
    canned.then(DELTA, seen, DELTA, None if ending == "reset" else completed(5))
    caller = Caller(guard("-w", saved, windows="*=1000", action="warn").url)
    body = caller.body(input=samples.prose(900))
    with httpx.stream("POST", caller.url, json=body, trust_env=False) as reply:
        chunks = reply.iter_raw()
        assert next(chunks) == DELTA
        if ending != "hung up":
            seen.set()
            with suppress(httpx.RemoteProtocolError):
                list(chunks)
    (flow,) = io.FlowReader(BytesIO(wait_for(saved.read_bytes))).stream()
    seen.set()
    assert "x-codex-context-budget-percent" in reply.headers
    assert [*flow.response.headers.fields] == reply.headers.raw
    assert bool(flow.error) == (ending != "whole")


def test_a_stream_with_a_length_can_still_be_rewritten(guard, canned):
    failure = sse({"type": "error", "error": OVERFLOW})
    canned.then(failure, content_length=str(len(failure)))
    assert "too long" in Caller(guard().url, "other").say("hi").text


def test_a_paused_chain_continues_from_the_reply_before(guard):
    caller = Caller(guard(windows="*=10k").url, "other")
    real = caller.say("say 7500").response["id"]
    paused = caller.post(caller.body(input="next", previous_response_id=real))
    assert (paused.action, paused.response["id"]) == ("pause", real)


@pytest.mark.quick
def test_a_zstd_compaction_is_fitted_and_compressed_again(guard, backend):
    backend.window = 30_000
    caller = Caller(guard(windows="*=30k").url)
    caller.history = [
        user("Read."),
        *tool_step(samples.logs(40_000)),
        {"type": "compaction_trigger"},
    ]
    body = zstandard.compress(json.dumps(caller.body("compaction")).encode())
    assert caller.post(body, **{"content-encoding": "zstd"}).response["status"] == "completed"
    assert 20_000 < backend.calls[-1].tokens < 30_000


def test_a_compaction_that_the_backend_would_accept_is_not_cut(guard, backend):
    backend.window = 872_000
    caller = Caller(guard().url, model="gpt-6-sol")
    caller.history = [user("Read."), *tool_step(samples.logs(30_000) * 11)]
    sent = [*caller.history, {"type": "compaction_trigger"}]
    assert caller.compact().tokens > 272_000
    assert backend.compactions[0].items == sent


def test_one_oversized_attachment_does_not_shrink_other_threads_windows(guard, canned):
    rejection = json.dumps({"error": OVERFLOW}).encode()
    for _ in range(2):
        canned.then(rejection, status=400, content_type="application/json")
    canned.then(completed(5))
    url = guard().url
    for _ in range(2):
        heard = Caller(url).say([{"type": "input_file", "file_id": "file-1"}])
        assert heard.action == "compact"
    assert Caller(url).say("hi").headers["x-ctxguard-window"] == "272000"


def test_a_client_that_hangs_up_after_the_last_event_is_still_metered(guard, canned):
    never = threading.Event()
    canned.then(completed(5000), never).then(completed(1))
    caller = Caller(guard().url)
    with httpx.stream("POST", caller.url, json=caller.body(), trust_env=False) as reply:
        next(reply.iter_raw())
    assert caller.send().tokens == 5001
    never.set()


def test_a_client_that_hangs_up_on_a_stalled_reply_keeps_its_figure(guard, canned):
    stall = threading.Event()
    canned.then(completed(5000)).then(DELTA, completed(9)[:30], stall).then(completed(1))
    proxy = guard()
    caller = Caller(proxy.url)
    caller.send()
    with httpx.stream("POST", caller.url, json=caller.body(), trust_env=False) as reply:
        assert next(reply.iter_raw()) == DELTA
        assert caller.send().tokens == 5001, "a stalled reply holds up nothing else"
    stall.set()
    assert len(wait_for(lambda: proxy.warnings)) == 1
