"""Relaying an event stream through an exchange."""

from context_guard.exchange.exchange import Exchange, Replaceable


class EventRelay:
    """Bytes in, bytes out, with at most one incomplete event held back. Never raises."""

    def __init__(self, exchange: Exchange, replaceable: Replaceable = Replaceable.EVENTS) -> None:
        self._exchange, self._replaceable = exchange, replaceable
        self._framing = exchange.api.framing
        self._tokenizer = self._framing.tokenizer()
        self._notable = exchange.notable.search
        self._replaced = False

    def feed(self, chunk: bytes) -> bytes | list[bytes]:
        """As mitmproxy streams: an empty chunk is the end, so to pass nothing is to return []."""
        self._exchange.reader.transcript.add(chunk)
        return self._relay(chunk) or []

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
        pieces = self._framing.split(events)
        for at, event in enumerate(pieces):
            payload = not exchange.done and self._notable(event) and self._framing.data(event)
            if payload and (splice := exchange.on_event(payload, self._replaceable)):
                own = exchange.api.writer.stream(splice.events, last=splice.ends_reply)
                pieces[at] = own + event if splice.keeps_original else own
                if splice.ends_reply:  # A backend may report one failure twice.
                    self._replaced = True
                    return b"".join(pieces[: at + 1])
        return b"".join(pieces)


def read_reply(exchange: Exchange, status: int, body: bytes) -> None:
    """Meter a whole reply that has already reached the client."""
    exchange.on_body(status, body, Replaceable.NOTHING)
