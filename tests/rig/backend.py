"""The stand-in model backend: four APIs and Bedrock over HTTP, and Responses over WebSocket.

It enforces a window with real o200k_base counts, limits on bytes and images, and the rules for a
history in `checks`.
"""

import asyncio
import gzip
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from os.path import commonprefix

import zstandard
from aiohttp import web

from rig import bedrock, checks, formats, refusals
from rig.formats import Step

_APIS = {
    "/responses": "responses",
    "/messages": "messages",
    "/chat/completions": "chat",
    "enerateContent": "gemini",
    "awPredict": "messages",
}
_SUMMARY_PROMPTS = (
    "CONTEXT CHECKPOINT COMPACTION",
    "create a detailed summary of the conversation",
    "You are the component that summarizes",
    "Context Extraction Assistant",
    "Create a handoff summary",
)
_DROPPED = 599
_OUTPUT_KEYS = "max_tokens", "max_completion_tokens", "max_output_tokens"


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
    cached: int | None = None
    wrapped: bool = False
    """In Code Assist's envelope."""
    credential: str = ""
    status: int = 200
    error: dict | str | None = None
    overflowed: bool = False
    """It was refused as too large, in whatever way."""
    failed_on_purpose: bool = False
    repeats: float = 0
    """The share of the last accepted turn that this one begins with."""
    at: float = field(default_factory=time.monotonic)

    @property
    def model(self):
        return self.body.get("model")

    @property
    def chained(self):
        return "previous_response_id" in self.body or "previous_message_id" in self.body.get(
            "thread", ()
        )

    @property
    def last_user_text(self):
        users = [item for item in self.items if item.get("role") == "user"]
        return formats.read(users[-1:])[0]

    @property
    def tools(self):
        return [*self._definitions]

    def parameters_of(self, tool):
        keys = "parameters", "input_schema", "parametersJsonSchema"
        return next(filter(None, map(self._definitions[tool].get, keys)), {}).get("properties", {})

    @property
    def _definitions(self):
        groups = self.body.get("tools", ())
        tools = [tool for group in groups for tool in group.get("functionDeclarations", [group])]
        return {own.get("name"): own for own in (tool.get("function") or tool for tool in tools)}

    @property
    def is_compaction(self):
        return (
            any(item.get("type") == "compaction_trigger" for item in self.items[-1:])
            or any(prompt in self.last_user_text for prompt in _SUMMARY_PROMPTS)
            or "You are a context summarization" in self.text[:100]
            or "You are a specialized system component" in self.text[:100]
            or "You are the component that summarizes" in self.text[:100]
        )


@dataclass
class Backend:
    model: Callable[[Call], Step] = lambda call: Step("OK")
    window: int = 10**9
    windows: dict = field(default_factory=dict)
    """For the models whose window is another."""
    counts_output: bool = False
    most_bytes: int = 2**40
    most_images: int = 10**6
    limits: dict = field(default_factory=dict)
    """Those of `refusals.of_other_limits`."""
    scale: float = 1
    """Its tokens for each o200k token."""
    bills_images_as_text: bool = False
    drops_compactions_over: int = 10**9
    appends_frames: bool = False
    """As a gateway that takes a frame with no parent and no reply in it as the next message."""
    rejects: str = ""
    """A text that makes a request invalid."""
    fails: Callable[[Call], tuple | None] = lambda call: None
    """The status and the error for a request that is to fail for a reason of the test's own."""
    most_calls: int = 10**9
    """After that every request is unauthorised, which ends a client's loop."""
    websocket: bool = True
    overflow: str = "status"
    """status (a 400, or an error frame), event (in a 200 stream), 401, 429, 502 or llama.cpp."""
    hides_reasoning: bool = False
    """Usage leaves out the reasoning of earlier replies, and so do the limits on a chain."""
    caches: bool = False
    """On Messages and Responses, usage gives as cached what the last request began with too."""
    counts: bool = True
    """If false, a token is four bytes and nothing is kept: for load, where size is no matter."""
    pace: float = 0
    """Seconds between events."""
    tls: object = None
    handler: Callable | None = None
    """Answers every request instead, for replies that no working backend would send."""
    gate: Callable = lambda request: None
    """Stands in front of it, and may answer a request in its place."""
    routes: dict = field(default_factory=dict)
    """Handlers for single paths."""
    calls: list = field(default_factory=list)

    def __post_init__(self):
        self._stored, self.reasoning_of, self._last_turn, self._threads = {}, {}, "", {}
        self._cache = []

    def __enter__(self):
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

    @property
    def input_tokens(self):
        return sum(call.tokens for call in self.calls if not call.error)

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
        if (stopped := self.gate(request)) is not None:
            return stopped
        if handler := self.routes.get(request.path, self.handler):
            return await handler(request)
        if bedrock.PATH.search(request.path):
            return await bedrock.serve(self, request)
        api = next((api for path, api in _APIS.items() if request.path.endswith(path)), None)
        if request.path.endswith("/accounts/check"):  # Codex asks before using a ChatGPT sign-in.
            account = {
                "id": request.headers["chatgpt-account-id"],
                "account_routing_override": "NO_CONSTRAINT",
            }
            origin = {"workspace_backend_origin": f"https://127.0.0.1:{self.port}"}
            return web.json_response({"accounts": [account | origin]})
        if request.path.endswith(":loadCodeAssist"):
            return web.json_response(
                {"currentTier": {"id": "free"}, "cloudaicompanionProject": "p"}
            )
        if api is None:
            return web.json_response({"error": {"message": "not found"}}, status=404)
        if request.method == "POST":
            return await self._http(api, request)
        return await self._socket(request) if self.websocket else web.Response(status=426)

    async def _http(self, api, request):
        raw = await request.read()
        if request.headers.get("content-encoding") == "zstd":
            raw = zstandard.ZstdDecompressor().stream_reader(raw).read()
        elif request.headers.get("content-encoding") == "gzip":
            raw = gzip.decompress(raw)
        call, body, events = self.answer(
            api, "http", raw, model=request.path.rpartition("/")[2].partition(":")[0]
        )
        key = (
            request.headers.get("x-api-key")
            or request.headers.get("x-goog-api-key")
            or request.headers.get("authorization", "")
        )
        call.credential = key.removeprefix("Bearer ")
        if call.status == _DROPPED:
            request.transport.abort()
        if isinstance(call.error, str):
            return web.Response(text=call.error, status=call.status, content_type="text/html")
        if events and ":streamGenerate" in request.path and "alt" not in request.query:
            return web.json_response(events)
        if not events or not (call.body.get("stream") or ":streamGenerate" in request.path):
            return web.json_response(body, status=call.status)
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
        carried = []
        with suppress(ConnectionError):
            async for message in socket:
                if '"response.create"' in message.data:
                    call, body, events = self.answer(
                        "responses", "websocket", message.data, carried
                    )
                    if call.status == _DROPPED:
                        request.transport.abort()
                    if self.appends_frames and not call.error:
                        carried = [*call.items, *body["output"]]
                    for event in events or [body | {"status": call.status}]:
                        await socket.send_json(event)
                        await self._breathe()
        return socket

    async def _breathe(self):
        if self.pace:
            await asyncio.sleep(self.pace)

    def answer(self, api, transport, raw, carried=(), model=None):
        sent = json.loads(raw)
        body = {"model": model} | sent | sent.get("request", {})
        items = body.get("input", body.get("messages", body.get("contents")))
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        call = Call(api, transport, body, items, reported=len(raw) // 4, wrapped="request" in sent)
        if self.counts:
            self.calls.append(call)
            call.status, call.error = self._judge(call, len(raw), carried) or (200, None)
        if call.error:
            return call, {"type": "error", "error": call.error}, self._error_events(call)
        step = Step() if body.get("generate") is False else self.model(call)
        reply, events = formats.REPLIES[api](call, step)
        if api == "responses" and self.counts:
            self._store(call, reply)
        elif "thread" in body and self.counts:
            said = {"role": "assistant", "content": reply["content"]}
            self._threads[reply["id"]] = call.body, [*call.items, said]
        return call, reply, events

    def _store(self, call, reply):
        self._stored[reply["id"]] = call.items + reply["output"]
        if conversation := call.body.get("conversation"):
            self._stored[conversation] = self._stored[reply["id"]]
        if call.body.get("store", True):
            first, *rest = reply["output"] or [{}]
            self.reasoning_of |= {
                i["id"]: first["id"] for i in rest if first["type"] == "reasoning"
            }

    def _judge(self, call, size, carried):
        body, parent = call.body, call.body.get("previous_response_id")
        if len(self.calls) > self.most_calls:
            return 401, {"type": "authentication_error", "message": "The stand-in has had enough."}
        if parent is not None and parent not in self._stored:
            return refusals.invalid("Unknown response.", code="previous_response_not_found")
        if "previous_message_id" in body.get("thread", ()) and (error := self._continue(call)):
            return error
        body = call.body
        replays = any(i.get("role") == "assistant" or "call_id" in i for i in call.items)
        earlier = self._stored.get(parent or body.get("conversation"), [] if replays else carried)
        call.items = [*earlier, *call.items]
        call.text, tokens = formats.read(
            [
                body.get("instructions") or body.get("system") or body.get("systemInstruction"),
                call.items,
            ]
        )
        if self.bills_images_as_text:
            tokens += len(json.dumps(formats.images(call.items))) * 2 // 3
        tokens += formats.count(json.dumps(body.get("tools", [])))
        call.tokens = call.reported = round(self.scale * tokens)
        if self.hides_reasoning:
            reasoning = [item for item in call.items if item.get("type") == "reasoning"]
            call.reported -= formats.read(reasoning)[1]

        if error := self.fails(call):
            call.failed_on_purpose = True
            return error
        if refusal := self._too_large(call, size, call.reported if parent else call.tokens):
            call.overflowed = True
            return refusal
        if self.rejects and self.rejects in call.text:
            complaint = "The request is not valid."
        else:
            complaint = checks.complaint(call.api, call.items, body, self.reasoning_of)
        if not complaint and self.caches:
            self._read_from_cache(call)
        if not complaint and call.tools and not call.is_compaction:
            self._compare_with_last_turn(call)
        return complaint and refusals.invalid(complaint)

    def _continue(self, call):
        """One of Anthropic's message threads. It keeps the system prompt and the tools too."""
        parent = call.body["thread"]["previous_message_id"]
        if parent not in self._threads:
            details = {"error_code": "thread_not_found"}
            return 404, {"type": "not_found_error", "message": "No thread.", "details": details}
        before, history = self._threads[parent]
        kept = {key: before[key] for key in ("system", "tools") if key in before}
        call.body, call.items = kept | call.body, [*history, *call.items]
        return None

    def _too_large(self, call, size, tokens):
        window = self.windows.get(call.model, self.window)
        output = sum(call.body.get(key) or 0 for key in _OUTPUT_KEYS) * self.counts_output
        if size > self.most_bytes:
            return refusals.of_bytes(call.api)
        if (images := len(formats.images(call.items))) > self.most_images:
            return refusals.of_images(images, self.most_images)
        if refusal := refusals.of_other_limits(self.limits, call, size):
            return refusal
        if tokens + output > window:
            return refusals.of_tokens(self.overflow, call.api, call.tokens, output, window)
        if call.is_compaction and tokens > self.drops_compactions_over:
            return _DROPPED, {"message": "dropped"}
        return None

    def _read_from_cache(self, call):
        before, self._cache = self._cache, checks.canonical(call.items)
        pairs = zip(before, self._cache, strict=False)
        same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        written = round(self.scale * formats.read(call.items[same:])[1])
        call.cached = max(0, call.reported - written) if before else 0

    def _compare_with_last_turn(self, call):
        before, self._last_turn = self._last_turn, json.dumps(checks.canonical(call.items))[:-1]
        call.repeats = len(commonprefix([before, self._last_turn])) / (len(before) or 1)  # noqa: RUF071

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
