"""A bug of the guard's own, in any stage: the client still gets upstream's exact bytes."""

import json

import pytest
from aiohttp import web

from rig import ROOT
from rig.caller import Caller, user
from rig.formats import sse
from rig.proxy import ADDON, wait_for

ITEM = {"type": "message", "role": "assistant", "content": [{"text": "SECRET reply"}]}
OPENING = [
    {"type": "response.created", "response": {}},
    {"type": "response.output_text.delta", "delta": "é"},
    {"type": "response.output_item.done", "item": ITEM},
]
SUCCESS = [*OPENING, {"type": "response.completed", "response": {"usage": {"input_tokens": 9000}}}]
FAILURE = [*OPENING, {"type": "error", "error": {"code": "context_length_exceeded"}}]
# Stage, the function to break, how many calls still work, and what upstream sends.
FAULTS = [
    ("parse", "apis.wire.parse", 0, SUCCESS),
    ("parse mid-stream", "apis.wire.parse", 5, SUCCESS),
    ("tokenize mid-stream", "apis.sse.SSE.split", 1, SUCCESS),
    ("estimate", "estimate.text.features", 0, SUCCESS),
    ("estimate mid-stream", "apis.responses.reply.items_of", 0, SUCCESS),
    ("decide", "core.guard.decide", 0, SUCCESS),
    ("decide mid-stream", "core.setback.Setback.on_refusal", 0, FAILURE),
    ("render a pause", "apis.responses.ResponsesWriter.render", 0, SUCCESS),
    ("render mid-stream", "apis.responses.ResponsesWriter.render", 0, FAILURE),
    ("encode mid-stream", "apis.sse.SSE.encode", 0, FAILURE),
    ("store", "store.background.Store.save", 0, [*OPENING, {"type": "error"}]),
    ("write", "store.database.Database.write", 0, [*OPENING, {"type": "error"}]),
]
CASES = [
    pytest.param(target, after, events, websocket, id=f"{stage}, {'ws' if websocket else 'http'}")
    for stage, target, after, events in FAULTS
    for websocket in (False, True)
    if not (websocket and "sse" in target)
]


def socket_that_sends(events):
    async def handler(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for _ in socket:
            for event in events:
                await socket.send_json(event)
        return socket

    return handler


@pytest.mark.parametrize(("target", "after", "events", "websocket"), CASES)
def test_a_fault(guard, backend, canned, target, after, events, websocket):
    arguments = "--set", f"fault={target}", "--set", f"fault_after={after}"
    proxy = guard(*arguments, scripts=[ADDON, ROOT / "tests/rig/faults.py"], windows="*=10k")
    wait_for(lambda: "fault armed" in proxy.log)
    sent = b"".join(map(sse, events))
    if websocket:
        backend.handler = socket_that_sends(events)
        sent = "\n".join(map(json.dumps, events)).encode()

    caller = Caller(proxy.url, websocket=websocket)
    for _ in range(2):  # A working guard would pause the second.
        canned.then(*(sent[at : at + 70] for at in range(0, len(sent), 70)))
        assert caller.send([user("SECRET prompt")]).raw == sent
    wait_for(lambda: "RuntimeError" in proxy.log or "injected" in proxy.log)
    assert "SECRET" not in proxy.log and "Traceback" not in proxy.log
