"""Server-sent events: cutting a stream at event boundaries without changing a byte of it."""

import re

from context_guard.apis import wire
from context_guard.apis.framing import Framing, Tokenizer
from context_guard.apis.wire import MOST_BYTES, Json, Unreadable

DONE = b"[DONE]"

# A line ends in LF, CR or CRLF, so every blank line shows as one of these.
_BLANK_LINES = b"\n\n", b"\r\r", b"\n\r"
_EVENT_END = re.compile(rb"\n\n|[\r\n]\r\n?")


class _Tokenizer(Tokenizer):
    def feed(self, chunk: bytes) -> bytes:
        held = self.held
        if not held and chunk[-2:] == b"\n\n":
            return chunk
        start = max(len(held) - 1, 0)  # Bytes are searched once, however they arrive.
        held += chunk
        blank = max(held.rfind(pair, start) for pair in _BLANK_LINES)
        if blank < 0:
            if len(held) > MOST_BYTES:
                raise Unreadable("one of its events is over 64 MiB")
            return b""
        end = blank + (3 if held[blank + 1 : blank + 3] == b"\r\n" else 2)
        return self._release(end)


class ServerSentEvents(Framing):
    content_type = "text/event-stream"
    tokenizer = _Tokenizer

    def split(self, events: bytes) -> list[bytes]:
        if b"\r" in events:
            ends = [match.end() for match in _EVENT_END.finditer(events)]
            pieces = [events[a:b] for a, b in zip([0, *ends], [*ends, len(events)], strict=True)]
        else:
            *whole, rest = events.split(b"\n\n")
            pieces = [*(event + b"\n\n" for event in whole), rest]
        return pieces if pieces[-1] else pieces[:-1]

    def data(self, event: bytes) -> bytes:
        # If a chunk ended inside a CRLF, the next event starts with that LF.
        lines = event.lstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf").splitlines()
        return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line[:5] == b"data:")

    def encode(self, event: Json) -> bytes:
        name = b"event: %b\n" % event["type"].encode() if event.get("type") else b""
        return name + b"data: %b\n\n" % wire.dump(event)


SSE = ServerSentEvents()
