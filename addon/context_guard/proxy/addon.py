"""The hooks. Each finds the flow's transport and hands over; a fault in it changes nothing."""

from collections.abc import Awaitable
from functools import cache
from weakref import WeakKeyDictionary

from mitmproxy import http
from mitmproxy.addonmanager import Loader
from mitmproxy.websocket import WebSocketMessage

from context_guard.apis import api_for
from context_guard.core.thread import Thread
from context_guard.exchange import log
from context_guard.proxy import flows, notes, view
from context_guard.proxy.catalog import CatalogCall, asks_for_catalog
from context_guard.proxy.http import Call
from context_guard.proxy.lifecycle import Lifecycle, outwait_slow_replies
from context_guard.proxy.replay import Replay
from context_guard.proxy.websocket import Socket


class ContextGuard:
    def __init__(self) -> None:
        self.lifecycle = Lifecycle()
        self._calls: WeakKeyDictionary[http.HTTPFlow, Call | CatalogCall] = WeakKeyDictionary()
        self._sockets: dict[str, Socket] = {}
        self._replay: Replay | None = None
        self.lifecycle.runtime.on_compacted = self._on_compacted

    def load(self, loader: Loader) -> None:
        self.lifecycle.sources.declare(loader)
        view.register()
        notes.register_marks()
        outwait_slow_replies()  # A connection can come before `running`, and keeps its timeout.

    def configure(self, updated: set[str]) -> None:
        self.lifecycle.configure(set(updated))

    def running(self) -> None:
        self.lifecycle.start()

    def done(self) -> None:
        self.lifecycle.stop()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if api_for(flows.path_of(request)) or flow.response or not flow.live:
            return
        # An upload of unknown length may be waiting for the reply, as in gRPC.
        if request.method == "POST" and "content-length" not in request.headers:
            request.stream = True

    async def request(self, flow: http.HTTPFlow) -> None:
        try:
            await self._begin(flow)
        except Exception as error:
            log.unread("a request", error)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if not flow.live or not flow.response:
            return
        flow.response.stream = flow.response.stream or True  # mitmproxy buffers by default.
        try:
            if call := self._calls.get(flow):
                call.on_headers(flow.response)
        except Exception as error:
            log.unread("a reply", error)

    async def response(self, flow: http.HTTPFlow) -> None:
        try:
            if call := self._calls.pop(flow, None):
                await call.on_end(flow)
        except Exception as error:
            log.unread("a reply", error)

    async def error(self, flow: http.HTTPFlow) -> None:
        await self.response(flow)

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        api = api_for(flows.path_of(flow.request))
        if flow.live and api and api.frames:
            self._sockets[flow.id] = Socket(api, api.frames, flow)

    def websocket_message(self, flow: http.HTTPFlow) -> Awaitable[None] | None:
        """Not a coroutine itself, since it runs for every delta."""
        socket = self._sockets.get(flow.id)
        if socket is None or flow.websocket is None:
            return None
        messages = flow.websocket.messages
        if messages[-1].from_client:
            return self._on_client_frame(socket, flow, messages)
        try:
            if not messages[-1].injected:
                socket.on_server_frame(flow, messages)
        except Exception as error:
            log.unread("a frame", error)
        return None

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        if socket := self._sockets.pop(flow.id, None):
            socket.on_end()

    def _on_compacted(self, thread: Thread) -> None:
        for socket in self._sockets.values():
            socket.on_compacted(thread)

    async def _on_client_frame(
        self, socket: Socket, flow: http.HTTPFlow, messages: list[WebSocketMessage]
    ) -> None:
        try:
            if runtime := self.lifecycle.active():
                await socket.on_client_frame(runtime, flow, messages)
        except Exception as error:
            log.unread("a frame", error)

    async def _begin(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if flow.is_replay and flow.live:
            notes.erase(flow)  # Its verdict was on the time before.
        api = api_for(flows.path_of(request))
        runtime = self.lifecycle.active() if api or asks_for_catalog(request) else None
        if runtime is None:
            return
        if not flow.live:
            self._replay = self._replay or Replay(runtime.settings)
            await self._replay.on_flow(flow)
        elif flow.response or flow.is_replay:
            return  # Answered by another addon, or resent by hand: not the agent's conversation.
        elif api is None:
            self._calls[flow] = CatalogCall(runtime)
        elif request.method == "POST":
            self._calls[flow] = await Call.begin(runtime, api, flow)


@cache
def the_guard() -> ContextGuard:
    """One for the process: reloading the script keeps its threads, sockets and settings."""
    return ContextGuard()
