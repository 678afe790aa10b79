import json

import pytest
from aiohttp import web

from rig import samples
from rig.caller import Caller, tool_step, user
from rig.formats import Step


@pytest.fixture
def caller(guard):
    return Caller(guard(windows="*=100k").url, websocket=True)


@pytest.mark.quick
def test_soft_line_pause_compaction_and_recovery(caller, backend):
    caller.say("say 66000")
    advised = caller.say("say 4000")
    types = [event["type"] for event in advised.events[-3:]]
    assert types == [
        "response.output_item.added",
        "response.output_text.delta",
        "response.completed",
    ]
    assert "The context is 66." in advised.text

    paused = caller.say("next")
    assert "Paused" in paused.text and len(backend.calls) == 2
    assert paused.response["id"] == "" and "usage" not in paused.response

    assert caller.compact().response["output"][0]["type"] == "compaction"
    assert caller.say("next").text == "Carrying on."
    assert not any(call.error for call in backend.calls)


def test_the_soft_line_can_be_turned_off(guard):
    caller = Caller(guard(windows="*=100k", notice="false").url, websocket=True)
    caller.say("say 66000")
    assert caller.say("next").text == "Carrying on."


def test_nobody_is_there_to_read_a_pause(guard):
    caller = Caller(guard(windows="*=10k", action="pause").url, websocket=True)
    caller.metadata = {"turn_trigger": "goal"}
    caller.say("say 7500")
    assert caller.say("next").response["error"]["code"] == "invalid_prompt"


@pytest.mark.quick
def test_a_chained_compaction_that_overflows_is_retried_in_full_and_fitted(caller, backend):
    backend.window = 60_000
    caller.say("Read these: é.")
    caller.history += tool_step("é" + samples.logs(70_000))
    assert caller.compact().response["error"]["code"] == "ctxguard_retry"
    assert caller.compact().response["status"] == "completed"
    chained, full = backend.calls[1:]
    assert "previous_response_id" in chained.body and "previous_response_id" not in full.body
    assert full.items[0] == user("Read these: é.")


def test_a_failure_reported_twice_is_answered_once(caller, backend):
    backend.window, backend.overflow = 1000, "event"
    assert caller.say("word " * 2000).response["end_turn"] is False
    caller.history = []
    assert caller.say("hi").text == "Carrying on."


def test_pipelined_requests_keep_their_own_figures(guard, backend):
    backend.model = lambda call: Step("OK", reasoning=int(call.last_user_text))
    proxy = guard()
    caller = Caller(proxy.url, "other", websocket=True)
    for tokens in ("1000", "2000", "3000"):
        caller.socket.send(
            json.dumps(caller.body(type="response.create", input=tokens, model=tokens))
        )
    for _ in range(3):
        caller.listen()
    assert [(e.model, e.output_tokens - 1) for e in proxy.ledger()] == [
        (str(n), n) for n in (1000, 2000, 3000)
    ]


def created(**lane):
    return {"type": "response.created", "response": {}, **lane}


def done(tokens, **lane):
    return {"type": "response.completed", "response": {"usage": {"input_tokens": tokens}}, **lane}


A, B = {"stream_id": "a"}, {"stream_id": "b"}


@pytest.mark.parametrize(
    ("lanes", "script", "usage"),
    [
        ([A, B], [created(**A), created(**B), done(20, **B), done(10, **A)], [10, 20]),
        ([{}, {}], [created(), created(), done(20)], [None, 20]),
    ],
    ids=["lanes finish out of order", "an interrupted reply has no last event"],
)
def test_replies_find_their_requests(guard, backend, lanes, script, usage):
    async def answer_both(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.receive(), await socket.receive()
        for event in script:
            await socket.send_json(event)
        await socket.receive()
        return socket

    backend.handler = answer_both
    proxy = guard()
    caller = Caller(proxy.url, websocket=True)
    for lane in lanes:
        caller.socket.send(json.dumps(caller.body(type="response.create", **lane)))
    assert [json.loads(caller.socket.recv(20)) for _ in script] == script
    assert [entry.input_tokens for entry in proxy.ledger()] == usage
