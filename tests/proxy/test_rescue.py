"""The ladder, through a real mitmdump."""

import json

import pytest

from rig import samples
from rig.caller import PATHS, Caller, tool_step, user
from rig.canned import completed
from rig.formats import Step, sse
from rig.histories import History
from rig.models import fact, with_fact
from rig.offline import Offline, reply
from rig.proxy import Proxy
from rig.rescue import HANDLE

LOG = samples.logs(9000)
EVERY_API = pytest.mark.parametrize("api", PATHS)


def busy(proxy, api, client="other", steps=4, **step):
    """A caller in the middle of a task, and the history to add to."""
    caller, history = Caller(proxy.url, client, api), History(api)
    for _ in range(steps):
        history.step([LOG], **step)
    caller.history = history.elements
    return caller, history


def resend(caller):
    return caller.post(caller.body())


@EVERY_API
@pytest.mark.quick
def test_a_script_is_rescued_when_it_comes_back_and_keeps_its_prefix_across_a_restart(
    guard, backend, api
):
    backend.window, proxy = 30_000, guard()
    caller, history = busy(proxy, api)
    caller.headers = {}
    refused = resend(caller)
    assert (refused.status, json.loads(refused.raw)["error"]) == (400, backend.calls[0].error)
    removed = int(resend(caller).headers["x-ctxguard-shortened"])
    assert removed == pytest.approx(backend.calls[0].tokens - backend.calls[1].tokens, rel=0.1)

    assert [(e.action, e.shortened) for e in proxy.ledger()] == [
        ("forward", 0),
        ("fit", pytest.approx(removed, rel=0.05)),
    ]
    assert "shortened to about" in proxy.log
    caller.url = guard().url + PATHS[api]
    history.step(["More."])
    assert resend(caller).headers["x-ctxguard-shortened"] == str(removed)
    assert backend.calls[-1].repeats == 1 and len(backend.calls) == 3


@pytest.mark.parametrize(
    "limit",
    [
        {"most_bytes": 120_000},
        {"most_images": 2},
        {"window": 70_000, "bills_images_as_text": True},
    ],
    ids=lambda limit: [*limit][-1],
)
@EVERY_API
def test_where_images_are_the_matter_only_images_go(guard, backend, api, limit):
    vars(backend).update(limit)
    caller, _ = busy(guard(action="rescue"), api, steps=1, images=12)
    heard = resend(caller)
    assert (heard.status, heard.headers["x-ctxguard-window-source"]) == (200, "estimate")
    assert LOG in backend.calls[-1].text and "removed an image" in backend.calls[-1].text


@pytest.mark.quick
def test_a_client_that_does_not_follow_the_307_sees_the_real_error(guard, backend):
    backend.window = 30_000
    caller, _ = busy(guard(action="rescue"), "chat")
    caller.url, caller.follows = f"{caller.url}?a=1", False
    heard = resend(caller)
    assert (heard.status, heard.action) == (307, "retry")
    assert heard.headers["location"] == "./completions?a=1"
    assert heard.headers["x-should-retry"] == "true"
    assert json.loads(heard.raw)["error"] == backend.calls[0].error
    assert resend(caller).status == 200


def test_what_cannot_be_made_to_fit_ends_in_the_real_error(guard, backend):
    backend.window = 100
    caller, _ = busy(guard(action="rescue"), "chat")
    assert resend(caller).status == 400
    sizes = [call.tokens for call in backend.calls]
    assert len(sizes) == 4 and sizes == sorted(set(sizes), reverse=True)


@pytest.mark.parametrize(
    "untouchable", [{"action": "warn"}, {"authorization": "AWS4-HMAC-SHA256 x"}]
)
def test_nothing_is_edited_under_warn_or_under_a_signature(guard, backend, untouchable):
    backend.window = 30_000
    caller, _ = busy(guard(action=untouchable.get("action", "rescue")), "messages")
    caller.headers |= untouchable
    assert [resend(caller).status for _ in range(2)] == [400, 400]
    assert [call.items for call in backend.calls] == [caller.history] * 2


def test_a_signed_request_keeps_its_headers(guard, canned):
    canned.then(completed(1))
    caller = Caller(guard().url)
    caller.post(caller.body(), authorization="AWS4-HMAC-SHA256 x", **{"accept-encoding": "gzip"})
    assert canned.received[0][0]["accept-encoding"] == "gzip"


@pytest.mark.parametrize(("model", "tries"), [("claude-opus-5-5", 2), ("an-alias", 3)])
def test_thinking_that_follows_a_cut_is_left_out(guard, backend, model, tries):
    backend.window = 30_000
    caller, history = busy(guard(action="rescue"), "messages", reasoning=9)
    caller.model = model
    assert (resend(caller).status, len(backend.calls)) == (200, tries)
    history.step(["More."])
    assert (resend(caller).status, len(backend.calls)) == (200, tries + 1)


def test_a_thinking_error_that_is_not_the_guards_doing_passes(guard, backend):
    caller, history = busy(guard(), "messages", "claude", reasoning=9)
    history.elements[0]["content"] = "Edited by the client."
    assert (resend(caller).status, len(backend.calls)) == (400, 1)


@pytest.mark.parametrize("said", ["", "Half an answer"])
def test_a_stop_reason_is_a_refusal_and_what_was_said_stays(guard, canned, said):
    ending = {
        "choices": [{"delta": {"content": said}, "finish_reason": "model_context_window_exceeded"}]
    }
    canned.then(sse(ending), sse("[DONE]")).then(sse("[DONE]"))
    caller, _ = busy(guard(), "chat", "opencode")
    heard = resend(caller)
    assert (heard.events == [ending]) == bool(said)
    assert "x-ctxguard-shortened" in resend(caller).headers


def test_inside_a_stream_a_known_client_gets_the_failure_that_it_retries(guard, canned):
    error = {"type": "error", "error": {"message": "prompt is too long"}}
    canned.then(sse({"type": "message_start", "message": {}}), sse(error))
    caller, _ = busy(guard(), "messages", "claude")
    assert resend(caller).events[-1]["error"]["type"] == "overloaded_error"


@pytest.mark.parametrize(
    ("client", "api"), [("opencode", "chat"), ("claude", "messages"), ("opencode", "messages")]
)
def test_another_guards_cue_teaches_nothing(start, guard, backend, tmp_path, client, api):
    backend.model = lambda call: Step("OK")
    outer = guard(windows="*=50k")
    inner = start(Proxy(tmp_path / "inner", outer.url))
    caller, history = busy(inner, api, client)
    resend(caller)
    history.step(["More."])
    assert resend(caller).action == "compact"
    after = resend(caller)
    assert after.headers["x-ctxguard-window-source"] == "estimate" and after.tokens < 40_000


def test_a_notice_that_a_script_sends_back_is_valid_upstream(guard, backend):
    caller = Caller(guard(windows="*=10k").url, "other")
    assert [caller.say(text).action for text in ("say 7500", "next")] == [None, "pause"]
    assert caller.say("go on").text == "Carrying on." and "Paused" in backend.calls[-1].text


def test_a_reply_that_is_silent_for_longer_than_mitmproxy_waits_arrives(guard, backend, tmp_path):
    (tmp_path / "hurry.py").write_text(HURRY)
    backend.pace = 0.5
    assert Caller(guard("-s", tmp_path / "hurry.py").url).say("hi").text == "Carrying on."


HURRY = """
import asyncio

from mitmproxy import ctx
from mitmproxy.proxy.server import TimeoutWatchdog

announce = ctx.master.running


async def running_late():  # A connection can come before this hook.
    await asyncio.sleep(2)
    await announce()


ctx.master.running = running_late
init = TimeoutWatchdog.__init__
TimeoutWatchdog.__init__ = lambda self, seconds, callback: init(self, seconds / 2000, callback)
"""


@pytest.mark.parametrize("websocket", [False, True])
def test_a_handle_still_works_after_a_restart(guard, backend, websocket):
    backend.window, backend.model = 20_000, lambda call: Step("OK")
    proxy = guard(action="rescue")
    caller = Caller(proxy.url, "script")
    caller.send(
        [user("Go."), *tool_step(with_fact(samples.logs(30_000), 1)), *tool_step("a", "c2")]
    )
    proxy.stop()
    handle, after = (
        HANDLE.search(backend.calls[-1].text)[0],
        Caller(guard(action="rescue").url, "script"),
    )
    assert fact(1) not in backend.calls[-1].text
    after.headers, after.history, recall = caller.headers, caller.history, tool_step("", "c3")
    recall[0]["arguments"] = f'{{"path": "{handle} fact-1-0"}}'
    if websocket:
        after.reconnect()
    assert after.send(recall).text == "OK" and fact(1) in backend.calls[-1].text


def test_a_stream_is_held_back_only_until_a_request_over_the_window_is_accepted():
    guard = Offline(action="rescue", windows="*=10k")

    def is_held(tokens):
        body = Caller("", "script").body(input=[user("Go."), *tool_step(samples.logs(tokens))])
        exchange = guard.ask("responses", body, {"thread-id": "t"})
        held = exchange.expects_refusal_in_stream
        reply(exchange, {"status": "completed", "output": [], "usage": {"input_tokens": tokens}})
        return held

    assert [*map(is_held, (5000, 12_000, 13_000))] == [False, True, False]
