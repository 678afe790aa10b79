"""The HTTP transport."""

from typing import Self

from mitmproxy import http
from mitmproxy.net.http import status_codes

from context_guard.apis import wire
from context_guard.apis.base import Api, Rendered, Streaming
from context_guard.apis.errors import ERROR_STATUSES
from context_guard.apis.transcript import Transcript
from context_guard.apis.wire import Unreadable
from context_guard.core.thresholds import Action
from context_guard.exchange.exchange import Exchange, Original, Redirect, Replaceable
from context_guard.exchange.runtime import Runtime, in_worker_if_large
from context_guard.exchange.stream import EventRelay, read_reply
from context_guard.proxy import codings, flows, notes
from context_guard.proxy.advisory import ACTION_HEADER, advisory

_USUAL_RATIO = 30
"""A small compressed body can be a lot of work."""


class Call:
    """One model request over HTTP."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._copy: Transcript | None = None
        self._relay: EventRelay | None = None

    @classmethod
    async def begin(cls, runtime: Runtime, api: Api, flow: http.HTTPFlow) -> Self:
        request = flow.request
        exchange = await begin_exchange(runtime, api, request)
        call = cls(exchange)
        if exchange.local_answer:
            flow.response = call._response(exchange.local_answer)
        elif not exchange.verdict.request.signed:
            if body := exchange.shortened_body:
                # Compressed again, if the original was.
                await in_worker_if_large(len(body), lambda: request.set_content(body))
            request.headers["accept-encoding"] = "identity"
        notes.annotate(flow, exchange)
        return call

    def on_headers(self, response: http.Response) -> None:
        exchange, status = self._exchange, response.status_code
        if exchange.done:
            return
        headers = response.headers
        if ACTION_HEADER in headers:
            exchange.on_other_guards_answer()
            return
        headers.update(advisory(exchange.verdict))
        streaming = exchange.streaming
        amended = exchange.amends_reply and streaming is Streaming.NONE
        if status in ERROR_STATUSES or amended or exchange.expects_refusal_in_stream:
            response.stream = False  # Only a reply that has not begun to leave can be replaced.
        elif streaming is Streaming.EVENTS and status == 200 and _is_open_stream(headers):
            if "content-length" in headers:  # The relay may change the length.
                del response.headers["content-length"]
                if response.is_http11:
                    response.headers["transfer-encoding"] = "chunked"
            self._relay = EventRelay(exchange)
            response.stream = self._relay.feed
        else:
            self._copy = Transcript()
            response.stream = self._copy.add

    async def on_end(self, flow: http.HTTPFlow) -> None:
        """The reply is complete, or one side has hung up."""
        exchange, response = self._exchange, flow.response
        if response and (copy := exchange.reader.transcript if self._relay else self._copy):
            response.raw_content = copy.whole  # For mitmweb and saved flows.
        if response and not exchange.done and not self._relay:
            try:
                self._read_whole(flow, response, await decoded_in_worker(response))
            except Exception as error:
                exchange.give_up(error)
        exchange.on_end()
        if response and self._relay:
            response.stream = True  # Or a flow that mitmweb keeps would keep the parsed request.
        notes.annotate(flow, exchange)

    def _read_whole(self, flow: http.HTTPFlow, response: http.Response, body: bytes) -> None:
        if self._copy:
            read_reply(self._exchange, response.status_code, body)
            return
        answer = self._exchange.on_body(response.status_code, body, Replaceable.STATUS)
        if isinstance(answer, Redirect):
            self._redirect(flow.request, response)
        elif isinstance(answer, Original):
            response.status_code, response.content = answer
            response.reason = status_codes.RESPONSES.get(answer.status, "")
        elif answer and self._exchange.verdict.decision.action is Action.FORWARD:
            response.content = wire.dump(answer.body)
        elif answer:
            flow.response = self._response(answer)

    def _redirect(self, request: http.Request, refusal: http.Response) -> None:
        """The body stays, so that a client that does not follow sees the real error."""
        exchange, was_streamed = self._exchange, refusal.status_code == 200
        follows = exchange.api.redirectable or exchange.verdict.request.origin.habits
        refusal.status_code = 307 if follows else 503  # AWS's SDKs retry a 503.
        refusal.reason = status_codes.RESPONSES[refusal.status_code]
        if was_streamed and (error := exchange.api.writer.out_of_stream(exchange.backend_error)):
            refusal.content = wire.dump(error.body)
            refusal.headers.update({"content-type": "application/json", **error.headers})
        for wait in ("retry-after", "retry-after-ms"):
            refusal.headers.pop(wait, None)
        refusal.headers.update(advisory(exchange.verdict))
        # Relative, since a proxy in front of the guard may have taken a prefix off the path.
        path, mark, query = request.path.partition("?")
        refusal.headers["location"] = f"./{path.rpartition('/')[2]}{mark}{query}"
        refusal.headers["x-should-retry"] = "true"  # For the SDKs that follow no redirect.

    def _response(self, answer: Rendered) -> http.Response:
        exchange = self._exchange
        if exchange.streaming is Streaming.EVENTS and answer.status == 200:
            events = [*answer.opening, *answer.events]
            body = exchange.api.writer.stream(events, last=True)
            content_type = exchange.api.framing.content_type
        else:
            in_array = exchange.streaming is Streaming.ARRAY
            body = wire.dump([answer.body] if in_array else answer.body)
            content_type = "application/json"
        headers = {"content-type": content_type, **answer.headers, **advisory(exchange.verdict)}
        return http.Response.make(answer.status, body, headers)


async def begin_exchange(runtime: Runtime, api: Api, request: http.Request) -> Exchange:
    head = flows.head_of(request)
    body = await runtime.read(api, head, await decoded_in_worker(request))
    return await Exchange.begin(runtime, head, body, Replaceable.STATUS)


async def decoded_in_worker(message: http.Message) -> bytes:
    compressed = "content-encoding" in message.headers
    size = _USUAL_RATIO * len(message.raw_content or b"") if compressed else 0
    return await in_worker_if_large(size, lambda: decoded(message))


def decoded(message: http.Message) -> bytes:
    if message.raw_content is None or (message.stream and isinstance(message, http.Request)):
        raise Unreadable("it was cut short, or is over 64 MiB or mitmproxy's stream_large_bodies")
    return codings.decode(message.raw_content, message.headers.get("content-encoding", ""))


def _is_open_stream(headers: http.Headers) -> bool:
    """Event streams also arrive as text/plain, and with no type at all."""
    plain = headers.get("content-encoding", "identity") == "identity"
    return plain and "json" not in headers.get("content-type", "")
