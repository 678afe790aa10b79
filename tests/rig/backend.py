"""The stand-in model backend: three APIs over HTTP, and Responses over WebSocket.

It enforces a window with real o200k_base counts. Like the real one, it rejects an unknown
`previous_response_id` and a call without its output.
"""

import asyncio
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import zstandard
from aiohttp import web

from rig import formats
from rig.formats import Step

_APIS = {"/responses": "responses", "/messages": "messages", "/chat/completions": "chat"}
_SUMMARY_PROMPTS = "CONTEXT CHECKPOINT COMPACTION", "CRITICAL: Respond with TEXT ONLY"


@dataclass
class Call:
    """One request, as the backend understood it."""

    api: str
    transport: str
    body: dict
    items: list
    text: str = ""
    tokens: int = 0
    reported: int = 0
    error: dict | None = None
    overflowed: bool = False

    @property
    def model(self):
        return self.body.get("model")

    @property
    def last_user_text(self):
        users = [item for item in self.items if item.get("role") == "user"]
        return formats.read(users[-1:])[0]

    @property
    def tools(self):
        return [(tool.get("function") or tool).get("name") for tool in self.body.get("tools", ())]

    @property
    def is_compaction(self):
        return (
            any(item.get("type") == "compaction_trigger" for item in self.items[-1:])
            or any(prompt in self.last_user_text for prompt in _SUMMARY_PROMPTS)
            or "You are a context summarization agent" in self.text[:100]
        )


@dataclass
class Backend:
    model: Callable[[Call], Step] = lambda call: Step("OK")
    window: int = 10**9
    websocket: bool = True
    overflow: str = "status"
    """status (a 400, or an error frame), event (inside a 200 stream), or llama.cpp."""
    hides_reasoning: bool = False
    """Usage leaves out the reasoning of earlier replies, and so do the limits on a chain."""
    counts: bool = True
    """If false, a token is four bytes and nothing is kept: for load, where size is no matter."""
    pace: float = 0
    """Seconds between events."""
    tls: object = None
    handler: Callable | None = None
    """Answers every request instead, for replies that no working backend would send."""
    calls: list = field(default_factory=list)

    def __enter__(self):
        self._stored = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def rejections(self):
        return sum(call.overflowed for call in self.calls)

    @property
    def compactions(self):
        return [call for call in self.calls if call.is_compaction and not call.error]

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**30)
        app.on_response_prepare.append(_leave_untyped)
        app.router.add_route("*", "/{path:.*}", self._route)
        self._runner = web.AppRunner(app, auto_decompress=False, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self.tls, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def _stop(self):
        await self._runner.cleanup()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    async def _route(self, request):
        if self.handler:
            return await self.handler(request)
        api = next((api for path, api in _APIS.items() if request.path.endswith(path)), None)
        if request.path.endswith("/accounts/check"):  # Codex asks before using a ChatGPT sign-in.
            account = {
                "id": request.headers["chatgpt-account-id"],
                "account_routing_override": "NO_CONSTRAINT",
            }
            origin = {"workspace_backend_origin": f"https://127.0.0.1:{self.port}"}
            return web.json_response({"accounts": [account | origin]})
        if api is None:
            return web.json_response({"error": {"message": "not found"}}, status=404)
        if request.method == "POST":
            return await self._http(api, request)
        return await self._socket(request) if self.websocket else web.Response(status=426)

    async def _http(self, api, request):
        raw = await request.read()
        if request.headers.get("content-encoding") == "zstd":
            raw = zstandard.ZstdDecompressor().stream_reader(raw).read()
        call, body, events = self._answer(api, "http", raw)
        if not events or not call.body.get("stream"):
            return web.json_response(body, status=400 if call.error else 200)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for event in events:
                await response.write(formats.sse(event))
                await self._breathe()
        return response

    async def _socket(self, request):
        socket = web.WebSocketResponse(max_msg_size=0, compress=False)
        await socket.prepare(request)
        with suppress(ConnectionError):
            async for message in socket:
                if '"response.create"' in message.data:
                    _, body, events = self._answer("responses", "websocket", message.data)
                    for event in events or [body | {"status": 400}]:
                        await socket.send_json(event)
                        await self._breathe()
        return socket

    async def _breathe(self):
        if self.pace:
            await asyncio.sleep(self.pace)

    def _answer(self, api, transport, raw):
        body = json.loads(raw)
        items = body.get("input", body.get("messages"))
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        call = Call(api, transport, body, items, reported=len(raw) // 4)
        if self.counts:
            self.calls.append(call)
            self._judge(call)
        if call.error:
            return call, {"type": "error", "error": call.error}, self._error_events(call)
        step = Step() if body.get("generate") is False else self.model(call)
        reply, events = formats.REPLIES[api](call, step)
        if api == "responses" and self.counts:
            self._stored[reply["id"]] = call.items + reply["output"]
        return call, reply, events

    def _judge(self, call):
        body, parent = call.body, call.body.get("previous_response_id")
        if parent is not None and parent not in self._stored:
            call.error = {"code": "previous_response_not_found", "message": "Unknown response."}
            return
        call.items = self._stored.get(parent, []) + call.items
        call.text, tokens = formats.read(
            [body.get("instructions") or body.get("system"), call.items]
        )
        call.tokens = call.reported = tokens + formats.count(json.dumps(body.get("tools", [])))
        if self.hides_reasoning:
            call.reported -= formats.read([i for i in call.items if i.get("type") == "reasoning"])[
                1
            ]

        if (call.reported if parent else call.tokens) > self.window:
            style = "messages" if call.api == "messages" else self.overflow
            call.error = formats.overflow_error(style, call.tokens, self.window)
            call.overflowed = True
        elif _call_ids(call.items, "_call") != _call_ids(call.items, "_call_output"):
            call.error = {"code": "invalid_request_error", "message": "No tool output found."}

    def _error_events(self, call):
        if not call.overflowed or self.overflow != "event":
            return []
        response = {"id": "resp_failed", "object": "response", "output": []}
        failed = response | {"status": "failed", "error": call.error}
        return [
            {"type": "response.created", "response": response},
            {"type": "error", "sequence_number": 1, "error": call.error},
            {"type": "response.failed", "response": failed},
        ]


async def _leave_untyped(request, response):
    if getattr(response, "untyped", False):
        response.headers.popall("content-type", None)


def _call_ids(items, ending):
    return {item["call_id"] for item in items if item.get("type", "").endswith(ending)}
