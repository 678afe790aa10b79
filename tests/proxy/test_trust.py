"""Many threads at once, nothing secret kept, and a guard that can be replaced."""

import asyncio
import hashlib
import json
import random
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from aiohttp import web
from mitmproxy import io

from rig import ROOT, formats
from rig.backend import Call
from rig.caller import Caller, get, tool_step
from rig.formats import Step
from rig.proxy import BIN, Proxy, free_port, wait_for

KINDS = [
    ("codex", "responses", True),
    ("codex", "responses", False),
    ("claude", "messages", False),
    ("opencode", "chat", False),
    ("other", "responses", True),
]


def test_200_threads_at_once_keep_their_own_figures_and_bytes(guard, backend):
    sent = {}

    async def reply_to(raw, api, send):
        """The usage is the number in the model's name, and the pace is random."""
        body = json.loads(raw)
        call = Call(api, "", body, [], reported=int(body["model"]))
        _, events = formats.REPLIES[api](call, Step(hashlib.sha256(raw).hexdigest(), deltas=4))
        sent[body["model"]] = raw, events
        for event in events:
            await asyncio.sleep(random.random() / 20)
            await send(event)

    async def handler(request):
        if request.method == "GET":
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            async for message in socket:
                await reply_to(message.data.encode(), "responses", socket.send_json)
            return socket
        response = web.StreamResponse()
        await response.prepare(request)
        api = request.path.split("/")[2]
        await reply_to(await request.read(), api, lambda event: response.write(formats.sse(event)))
        return response

    backend.handler = handler
    proxy = guard()

    def converse(n):
        client, api, websocket = KINDS[n % len(KINDS)]
        caller = Caller(proxy.url, client, api, model=str(1000 * n), websocket=websocket)
        for _ in range(3):
            whole = json.dumps(caller.body(messages=[{"role": "user", "content": "hi"}]))
            heard = caller.say("hi") if websocket else caller.post(whole.encode())
            request, events = sent[caller.model]
            frames = "\n".join(map(json.dumps, events)).encode()
            assert heard.raw == (frames if websocket else b"".join(map(formats.sse, events)))
            assert websocket or request == whole.encode()
        return caller.thread, 1000 * n

    with ThreadPoolExecutor(200) as pool:
        usage = dict(pool.map(converse, range(1, 201)))
    ledger = proxy.ledger()
    assert len(ledger) == 600
    assert all(entry.input_tokens == usage[entry.thread] for entry in ledger)
    last = {entry.thread: entry.tokens for entry in ledger}
    assert last == pytest.approx(usage, abs=200)


def test_no_prompt_or_credential_reaches_a_log_store_report_or_comment(guard, backend, tmp_path):
    marker = "MARKER5ecret"
    proxy = guard("-w", tmp_path / "flows", "--set", "termlog_verbosity=debug", windows="*=10k")
    for client, api, websocket in KINDS:
        backend.window = 10**9
        caller = Caller(proxy.url, client, api, websocket=websocket)
        caller.headers |= {"authorization": f"Bearer {marker}", "x-api-key": marker}
        caller.say(f"{marker} say 7500")
        caller.say(marker)
        caller.post(
            b'{"input": [{"content": {"%b": 1}}], "messages": ["%b"]}' % ((marker.encode(),) * 2)
        )
        backend.window = 100
        caller.say(marker), caller.say(marker), caller.say(marker)
        if api == "responses":
            caller.history = tool_step(f"{marker} " * 9000)
            caller.compact()
        if websocket:
            caller.socket.close()
    anonymous = Caller(proxy.url, "other")
    anonymous.headers = {}
    anonymous.say(marker, prompt_cache_key=marker)
    stored = [*proxy.confdir.glob("ctxguard.db*")]
    assert [stat.S_IMODE(file.stat().st_mode) for file in stored] == [0o600] * 3

    assert {"pause", "compact", "overflow", "retry"} <= {entry.action for entry in proxy.ledger()}
    report = tmp_path / "report.html"
    subprocess.check_call([BIN / "ctxguard", "--confdir", proxy.confdir, "report", "-o", report])
    with (tmp_path / "flows").open("rb") as file:
        notes = [(flow.comment, flow.metadata) for flow in io.FlowReader(file).stream()]
    assert marker.encode() in (tmp_path / "flows").read_bytes(), "the marker did pass through"
    kept = [
        proxy.log,
        report.read_text("utf-8"),
        repr(notes),
        str((proxy.confdir / "ctxguard.db").read_bytes()),
    ]
    assert [marker in text for text in kept] == [False] * 4


def test_threads_carry_on_behind_haproxy_when_their_guard_stops(need, start, backend, tmp_path):
    haproxy, port = need("haproxy"), free_port()
    guards = [start(Proxy(tmp_path / name, backend.url, windows="*=10k")) for name in "ab"]
    config = (ROOT / "docs/haproxy.cfg").read_text()
    for documented, real in zip((8080, 8081, 8082), (port, *(g.port for g in guards)), strict=True):
        config = config.replace(f":{documented}", f":{real}")
    (tmp_path / "haproxy.cfg").write_text(config)
    balancer = start(subprocess.Popen([haproxy, "-db", "-f", tmp_path / "haproxy.cfg"]))
    url = f"http://127.0.0.1:{port}"

    def answers():
        try:
            return get(url).status_code == 404
        except httpx.TransportError:
            return False

    try:
        wait_for(answers)
        callers = [Caller(url, c, api, websocket=ws) for c, api, ws in KINDS * 5]
        for caller in callers * 2:
            caller.say("say 1500")
        moved = {entry.thread for entry in guards[0].ledger()}
        assert 0 < len(moved) < len(callers)

        for caller in callers:
            if caller.socket and caller.thread in moved:
                caller.reconnect()
            assert len(caller.say("say 4500").text) > 4500
            heard = caller.say("next")
            assert "Paused" in heard.text or heard.action == "compact"
        turns = [entry.thread for entry in guards[1].ledger()]
        assert all(turns.count(c.thread) == (2 if c.thread in moved else 4) for c in callers)
    finally:
        balancer.terminate()
