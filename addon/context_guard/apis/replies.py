"""Reading a reply: the part that all formats share."""

import re
from functools import cache

from context_guard.apis import wire
from context_guard.apis.sizer import key_and_size

WINDOW_EXCEEDED = "model_context_window_exceeded"

_SHORTEST_LINE = 40
"""A shorter line is too common to tell one summary from another."""


def streamed_text(transcript: bytes, key: str) -> str:
    """The string values of `key` in a stream, joined. Far cheaper than parsing each event."""
    if b'"%b":' % key.encode() not in transcript:
        return ""
    return str(wire.parse(b'"%b"' % b"".join(_values_of(key).findall(transcript))))


def line_hashes(text: str) -> list[int]:
    return [key_and_size(line)[0] for line in _lines(text)]


def longest_line_hash(text: str) -> int:
    return sum(line_hashes(max(_lines(text), key=len, default="")))


def hash_of_calls(arguments: str) -> int:
    return key_and_size(arguments)[0] if arguments else 0


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if len(line) >= _SHORTEST_LINE]


@cache
def _values_of(key: str) -> re.Pattern[bytes]:
    # Begun at the opening quote, the search would stop at every string.
    return re.compile(rf'{key}":(?<="{key}":) ?"([^"\\]*+(?:\\.[^"\\]*+)*+)"'.encode())
