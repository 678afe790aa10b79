"""Reading a reply: the part that all formats share."""

import re
from itertools import chain

from context_guard.apis import wire
from context_guard.apis.sizer import key_and_size

WINDOW_EXCEEDED = "model_context_window_exceeded"

_SHORTEST_QUOTE = 40


def streamed_text(transcript: bytes, *keys: str) -> str:
    """The string values of `keys` in a stream, joined. Far cheaper than parsing each event."""
    names = [b'"%b":' % key.encode() for key in keys]
    value = rb' ?"([^"\\]*+(?:\\.[^"\\]*+)*+)"'
    found = (re.findall(name + value, transcript) for name in names if name in transcript)
    return str(wire.parse(b'"%b"' % b"".join(chain.from_iterable(found))))


def quotes(text: str) -> list[int]:
    return [key_and_size(line)[0] for line in _lines(text)]


def longest_quote(text: str) -> int:
    return sum(quotes(max(_lines(text), key=len, default="")))


def hash_of_calls(arguments: str) -> int:
    return key_and_size(arguments)[0] if arguments else 0


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_QUOTE]
