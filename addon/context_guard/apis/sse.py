"""Server-sent events: cutting a stream at event boundaries without changing a byte of it."""

import re

from context_guard.apis.wire import MOST_BYTES, Unreadable

DONE = b"[DONE]"

# A line ends in LF, CR or CRLF, so every blank line shows as one of these.
_BLANK_LINES = b"\n\n", b"\r\r", b"\n\r"
_EVENT_END = re.compile(rb"\n\n|[\r\n]\r\n?")


class Tokenizer:
    """Holds back the one incomplete event. Bytes are searched once, however they arrive."""

    def __init__(self) -> None:
        self.held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """The events that `chunk` completes. If this raises, `chunk` is held."""
        held = self.held
        if not held and chunk[-2:] == b"\n\n":
            return chunk
        start = max(len(held) - 1, 0)
        held += chunk
        blank = max(held.rfind(pair, start) for pair in _BLANK_LINES)
        if blank < 0:
            if len(held) > MOST_BYTES:
                raise Unreadable("one of its events is over 64 MiB")
            return b""
        end = blank + (3 if held[blank + 1 : blank + 3] == b"\r\n" else 2)
        events = bytes(held[:end])
        del held[:end]
        return events

    def flush(self) -> bytes:
        rest = bytes(self.held)
        self.held.clear()
        return rest


def split(events: bytes) -> list[bytes]:
    """One entry for each event. Joined, they are `events` again."""
    if b"\r" in events:
        ends = [match.end() for match in _EVENT_END.finditer(events)]
        pieces = [events[a:b] for a, b in zip([0, *ends], [*ends, len(events)], strict=True)]
    else:
        *whole, rest = events.split(b"\n\n")
        pieces = [*(event + b"\n\n" for event in whole), rest]
    return pieces if pieces[-1] else pieces[:-1]


def data(event: bytes) -> bytes:
    # If a chunk ended inside a CRLF, the next event starts with that LF.
    lines = event.lstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


def encode(payload: bytes, name: str | None = None) -> bytes:
    return (b"event: %b\n" % name.encode() if name else b"") + b"data: %b\n\n" % payload
