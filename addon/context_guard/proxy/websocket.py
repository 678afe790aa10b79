"""The WebSocket transport."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from mitmproxy import ctx, http
from mitmproxy.websocket import WebSocketMessage

from context_guard.apis import wire
from context_guard.apis.base import Api, Frames
from context_guard.apis.resend import Resend
from context_guard.exchange.exchange import Edit, Exchange
from context_guard.exchange.runtime import Runtime
from context_guard.proxy import flows

_MOST_IN_FLIGHT = 64
_MOST_KEPT_FRAMES = 200
_MOST_KEPT_BYTES = 16 * 2**20
_LANE = "stream_id"


class Conversation:
    """Pairs the replies on one socket with their requests. Each lane answers in order."""

    def __init__(self, api: Api, frames: Frames, flow: http.HTTPFlow) -> None:
        self.notable = api.reader.notable.search
        self._api, self._frames = api, frames
        self._head = flows.head_of(flow.request)
        self._in_flight: deque[tuple[Any, Exchange]] = deque()

    def on_request(self, runtime: Runtime, frame: bytes) -> Exchange | None:
        resend = Resend(self._api, frame)
        body = resend.body
        if body.get("type") != self._frames.request or len(self._in_flight) >= _MOST_IN_FLIGHT:
            return None
        # A frame injected while another is half received would corrupt both.
        quiet = not self._in_flight and body.get(_LANE) is None
        exchange = Exchange(runtime, self._api, self._head, resend, answerable=quiet)
        exchange.streams = True
        for _, earlier in self._in_flight:
            earlier.answerable = False
        if not exchange.done:
            self._in_flight.append((body.get(_LANE), exchange))
        return exchange

    def on_reply(self, frame: bytes) -> tuple[Exchange | None, Edit | None]:
        in_lanes = any(lane is not None for lane, _ in self._in_flight)
        lane = wire.parse_object(frame).get(_LANE) if in_lanes else None
        waiting = [exchange for own, exchange in self._in_flight if own == lane]
        if len(waiting) > 1 and waiting[0].reader.opened and self._frames.opening in frame:
            waiting.pop(0).on_end()  # It was interrupted, and has no last event.
        exchange = waiting[0] if waiting else None
        edit = exchange.on_event(frame) if exchange else None
        self._in_flight = deque(pair for pair in self._in_flight if not pair[1].done)
        return exchange, edit

    def on_end(self) -> None:
        while self._in_flight:
            self._in_flight.popleft()[1].on_end()


class Socket:
    """Carries out a conversation's decisions on a live flow."""

    def __init__(self, api: Api, frames: Frames, flow: http.HTTPFlow) -> None:
        self._conversation = Conversation(api, frames, flow)
        self._failure = frames.failure
        self._echo_due = False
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
        exchange, edit = self._conversation.on_reply(message.content)
        if edit:
            self._edit(flow, message, edit)
        if exchange and exchange.done:
            flows.annotate(flow, exchange)
        _trim(messages)

    def on_client_frame(
        self, runtime: Runtime, flow: http.HTTPFlow, messages: list[WebSocketMessage]
    ) -> None:
        message = messages[-1]
        _trim(messages)
        exchange = self._conversation.on_request(runtime, message.content)
        if exchange is None:
            return
        if exchange.local_answer:
            _inject(flow, [wire.dump(event) for event in exchange.local_answer.events])
            message.drop()
        elif exchange.fitted_body:
            message.content = exchange.fitted_body
        flows.annotate(flow, exchange)

    def on_end(self) -> None:
        self._conversation.on_end()

    def _edit(self, flow: http.HTTPFlow, message: WebSocketMessage, edit: Edit) -> None:
        frames = [wire.dump(event) for event in edit.events]
        original = message.content
        if not edit.replaces:
            frames.append(original if original.isascii() else wire.dump(wire.parse(original)))
        # An error event, unlike an error frame with its status, is followed by a failed response.
        self._echo_due = edit.replaces and b'"status"' not in original
        _inject(flow, frames[1:])
        message.content = frames[0]


def _inject(flow: http.HTTPFlow, frames: Sequence[bytes]) -> None:
    for frame in frames:
        ctx.master.commands.call("inject.websocket", flow, True, frame, True)


def _trim(messages: list[WebSocketMessage]) -> None:
    size = sum(len(message.content) for message in messages[-_MOST_KEPT_FRAMES - 1 :])
    if len(messages) <= _MOST_KEPT_FRAMES and size <= _MOST_KEPT_BYTES:
        return
    if not getattr(ctx.options, "save_stream_file", None):  # A replay needs every turn.
        del messages[: len(messages) // 2]
