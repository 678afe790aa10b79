"""Relaying an event stream through an exchange."""

from context_guard.apis import sse
from context_guard.exchange.exchange import Exchange


class EventRelay:
    """Bytes in, bytes out, with at most one incomplete event held back. Never raises."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._tokenizer = sse.Tokenizer()
        self._replaced = False

    def feed(self, chunk: bytes) -> bytes:
        exchange = self._exchange
        if exchange.done:
            return b"" if self._replaced else self._tokenizer.flush() + chunk
        events = b""
        try:
            events = self._tokenizer.feed(chunk)
            return self._read(events)
        except Exception as error:
            exchange.give_up(error)
            return events + self._tokenizer.flush()

    def end(self) -> bytes:
        """The stream ended cleanly, though perhaps without the blank line after its last event."""
        rest = b"" if self._replaced else self._tokenizer.flush()
        try:
            rest = rest if self._exchange.done else self._read(rest)
        except Exception as error:
            self._exchange.give_up(error)
        self._exchange.on_end()
        return rest

    def _read(self, events: bytes) -> bytes:
        exchange, reader = self._exchange, self._exchange.reader
        reader.skim(events)
        if not reader.notable(events):
            return events
        pieces = sse.split(events)
        for at, event in enumerate(pieces):
            if exchange.done:
                break
            if not reader.notable(event):
                continue
            payload = sse.data(event)
            if payload.strip() == sse.DONE:
                exchange.on_end()
            elif payload and (edit := exchange.on_event(payload)):
                own = exchange.api.event_stream(edit.events)
                # A backend may report one failure twice, so a replacement also ends the stream.
                self._replaced = edit.replaces
                return b"".join([*pieces[:at], own, *([] if edit.replaces else pieces[at:])])
        return events


def read_reply(exchange: Exchange, status: int, body: bytes) -> None:
    """Meter a whole reply that has already reached the client."""
    if status == 200 and not body.lstrip().startswith(b"{"):
        relay = EventRelay(exchange)
        relay.feed(body)
        relay.end()
    else:
        exchange.on_body(status, body)
