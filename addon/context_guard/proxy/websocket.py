"""The WebSocket transport."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mitmproxy import ctx, http
from mitmproxy.websocket import WebSocketMessage

from context_guard.apis import wire
from context_guard.apis.base import Api, Frames
from context_guard.core.thread import Thread
from context_guard.exchange.exchange import Exchange, Replaceable, Splice
from context_guard.exchange.runtime import Runtime, in_worker_if_large
from context_guard.proxy import flows
from context_guard.proxy.notes import SocketNotes

_MOST_IN_FLIGHT = 64
_MOST_KEPT_FRAMES = 200
_MOST_KEPT_BYTES = 16 * 2**20
_CLOSE_AFTER_SECONDS = 0.02
_LANE = "stream_id"


@dataclass
class _Awaited:
    lane: Any
    exchange: Exchange
    replaceable: Replaceable


class Conversation:
    """Pairs the replies on one socket with their requests. Each lane answers in order."""

    def __init__(self, api: Api, frames: Frames, flow: http.HTTPFlow) -> None:
        self.notable = api.reader.notable.search
        self._api, self._frames = api, frames
        self._head = flows.head_of(flow.request)
        self._in_flight: deque[_Awaited] = deque()

    @property
    def idle(self) -> bool:
        return all(awaited.exchange.done for awaited in self._in_flight)

    async def on_request(self, runtime: Runtime, frame: bytes) -> Exchange | None:
        body = await runtime.read(self._api, self._head, frame)
        kind, lane = body.fields.get("type"), body.fields.get(_LANE)
        if kind != self._frames.request or len(self._in_flight) >= _MOST_IN_FLIGHT:
            return None
        # A frame injected while another is half received would corrupt both.
        replaceable = Replaceable.EVENTS if self.idle and lane is None else Replaceable.NOTHING
        for earlier in self._in_flight:
            earlier.replaceable = Replaceable.NOTHING
        exchange = await Exchange.begin(runtime, self._head, body, replaceable)
        if not exchange.done:
            self._in_flight.append(_Awaited(lane, exchange, replaceable))
        return exchange

    def on_reply(self, frame: bytes) -> tuple[Exchange | None, Splice | None]:
        in_lanes = any(awaited.lane is not None for awaited in self._in_flight)
        lane = wire.parse_object(frame).get(_LANE) if in_lanes else None
        waiting = [awaited for awaited in self._in_flight if awaited.lane == lane]
        if len(waiting) > 1 and waiting[0].exchange.reader.opened and self._frames.opening in frame:
            waiting.pop(0).exchange.on_end()  # It was interrupted, and has no last event.
        exchange = waiting[0].exchange if waiting else None
        splice = exchange.on_event(frame, waiting[0].replaceable) if exchange else None
        self._in_flight = deque(awaited for awaited in self._in_flight if not awaited.exchange.done)
        return exchange, splice

    def on_end(self) -> None:
        while self._in_flight:
            self._in_flight.popleft().exchange.on_end()


class Socket:
    """Carries out a conversation's decisions on a live flow."""

    def __init__(self, api: Api, frames: Frames, flow: http.HTTPFlow) -> None:
        self._conversation = Conversation(api, frames, flow)
        self._notes = SocketNotes()
        self._failure = frames.failure
        self._flow = flow
        self._threads: set[tuple[str, str]] = set()
        self._echo_due = self._stale = self._closing = False
        self._last_delta: WebSocketMessage | None = None

    def on_server_frame(self, flow: http.HTTPFlow, messages: list[WebSocketMessage]) -> None:
        message = messages[-1]
        # mitmproxy keeps every frame for as long as the socket lives, and deltas are nearly all.
        if len(messages) > 1 and messages[-2] is self._last_delta:
            del messages[-2]
        if not self._conversation.notable(message.content):
            self._last_delta = message
            return
        echo_due, self._echo_due = self._echo_due, False
        if echo_due and self._failure in message.content:
            message.drop()
            return
        exchange, splice = self._conversation.on_reply(message.content)
        if splice:
            self._splice(flow, message, splice)
        if exchange and exchange.done:
            self._notes.annotate(flow, exchange)
            self._close_if_stale()
        _trim(messages)

    async def on_client_frame(
        self, runtime: Runtime, flow: http.HTTPFlow, messages: list[WebSocketMessage]
    ) -> None:
        message = messages[-1]
        _trim(messages)
        if self._closing:
            message.drop()  # The client sends it again on its next socket.
            return
        exchange = await self._conversation.on_request(runtime, message.content)
        if exchange is None:
            return
        self._threads.add((exchange.entry.host, exchange.entry.thread))
        if answer := exchange.local_answer:
            _inject(flow, [_frame(event) for event in (*answer.opening, *answer.events)])
            message.drop()
        elif body := exchange.shortened_body:
            message.content = await in_worker_if_large(len(body), lambda: wire.escaped(body))
        self._notes.annotate(flow, exchange)

    def on_end(self) -> None:
        self._conversation.on_end()

    def on_compacted(self, thread: Thread) -> None:
        """Some gateways append a new history to the one that a socket has already carried."""
        self._stale |= (thread.host, thread.id) in self._threads
        self._close_if_stale()

    def _close_if_stale(self) -> None:
        if self._stale and self._conversation.idle and not self._closing:
            self._closing = True
            # Once the server's side is shut, mitmproxy closes the client's.
            close = partial(flows.close, self._flow, self._flow.server_conn)
            asyncio.get_running_loop().call_later(_CLOSE_AFTER_SECONDS, close)

    def _splice(self, flow: http.HTTPFlow, message: WebSocketMessage, splice: Splice) -> None:
        frames = [_frame(event) for event in splice.events]
        original = message.content
        if splice.keeps_original:
            frames.append(wire.escaped(original))
        # An error event, unlike an error frame with its status, is followed by a failed response.
        self._echo_due = splice.ends_reply and b'"status"' not in original
        _inject(flow, frames[1:])
        message.content = frames[0]


def _frame(event: wire.Json) -> bytes:
    """ASCII only, because mitmproxy may split a frame of ours inside a multibyte character."""
    return wire.escaped(wire.dump(event))


def _inject(flow: http.HTTPFlow, frames: Sequence[bytes]) -> None:
    for frame in frames:
        ctx.master.commands.call("inject.websocket", flow, True, frame, True)


def _trim(messages: list[WebSocketMessage]) -> None:
    size = sum(len(message.content) for message in messages[-_MOST_KEPT_FRAMES - 1 :])
    if len(messages) <= _MOST_KEPT_FRAMES and size <= _MOST_KEPT_BYTES:
        return
    if not getattr(ctx.options, "save_stream_file", None):  # A replay needs every turn.
        del messages[: len(messages) // 2]
