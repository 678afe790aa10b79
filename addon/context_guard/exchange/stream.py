"""Relaying an event stream through an exchange."""

from collections.abc import Callable

from context_guard.apis import sse
from context_guard.exchange.exchange import Exchange, Reach


class EventRelay:
    """Bytes in, bytes out, with at most one incomplete event held back. Never raises."""

    def __init__(
        self,
        exchange: Exchange,
        reach: Reach = Reach.EVENTS,
        on_chunk: Callable[[bytes], None] = lambda _: None,
    ) -> None:
        """`on_chunk` is given the first and the last, and may miss any between."""
        self._exchange, self._reach, self._on_chunk = exchange, reach, on_chunk
        self._tokenizer = sse.Tokenizer()
        self._notable = exchange.notable.search
        self._routine = exchange.routine.fullmatch
        self._transcribe = exchange.reader.transcript.add
        self._replaced = False
        self._in_step = False

    def feed(self, chunk: bytes) -> bytes | list[bytes]:
        """As mitmproxy streams: an empty chunk is the end, so to pass nothing is to return []."""
        self._transcribe(chunk)
        # Nearly every chunk is one whole delta. This runs for each, so it does little.
        if self._in_step and self._routine(chunk):
            return chunk
        self._on_chunk(chunk)
        passed = self._relay(chunk)
        self._in_step = not (self._tokenizer.held or self._replaced)
        return passed or []

    def _relay(self, chunk: bytes) -> bytes:
        exchange, tokenizer = self._exchange, self._tokenizer
        if exchange.done:
            return b"" if self._replaced else tokenizer.flush() + chunk
        events = b""
        try:
            # At the end, the last event may lack its blank line.
            events = tokenizer.feed(chunk) if chunk else tokenizer.flush()
            events = self._read(events)
        except Exception as error:
            exchange.give_up(error)
            return events + tokenizer.flush()
        if not chunk:
            exchange.on_end()
        return events

    def _read(self, events: bytes) -> bytes:
        exchange = self._exchange
        if not self._notable(events):
            return events
        pieces = sse.split(events)
        for at, event in enumerate(pieces):
            payload = not exchange.done and self._notable(event) and sse.data(event)
            if payload and (edit := exchange.on_event(payload, self._reach)):
                own = exchange.api.writer.stream(edit.events, last=edit.ends_reply)
                pieces[at] = own + event * edit.keeps_original
                if edit.ends_reply:  # A backend may report one failure twice.
                    self._replaced = True
                    return b"".join(pieces[: at + 1])
        return b"".join(pieces)


def read_reply(exchange: Exchange, status: int, body: bytes) -> None:
    """Meter a whole reply that has already reached the client."""
    if status == 200 and not body.lstrip().startswith((b"{", b"[")):
        relay = EventRelay(exchange, Reach.NOTHING)
        relay.feed(body)
        relay.feed(b"")
    else:
        exchange.on_body(status, body, Reach.NOTHING)
