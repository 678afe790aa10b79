"""AWS's event stream.

A frame is its own length, that of its headers, a checksum of those two, the headers, the payload,
and a checksum of everything before it.
"""

import re
from abc import abstractmethod
from base64 import b64decode, b64encode
from itertools import pairwise
from struct import Struct, pack
from zlib import crc32

from context_guard.apis import wire
from context_guard.apis.framing import Framing, Tokenizer
from context_guard.apis.wire import MOST_BYTES, Json, Unreadable

_PRELUDE = Struct(">III")
_CHECKSUM = 4
_STRING = 7
_TYPE_HEADER = re.compile(rb"\x0b:(event)-type\x07(..)|\x0f:(exception)-type\x07(..)", re.DOTALL)


class _Tokenizer(Tokenizer):
    def feed(self, chunk: bytes) -> bytes:
        self.held += chunk
        return self._release(_bounds(self.held)[-1])


class EventStream(Framing):
    """An exception is presented as the Messages API presents an error."""

    content_type = "application/vnd.amazon.eventstream"
    tokenizer = _Tokenizer

    def split(self, events: bytes) -> list[bytes]:
        bounds = _bounds(events)
        if bounds[-1] != len(events):
            raise Unreadable("it ends inside a frame")
        return [events[start:end] for start, end in pairwise(bounds)]

    def data(self, event: bytes) -> bytes:
        if crc32(event[:-_CHECKSUM]) != int.from_bytes(event[-_CHECKSUM:]):
            raise Unreadable("one of its frames is corrupt")
        start = _PRELUDE.size + _PRELUDE.unpack_from(event)[1]
        if not (header := _TYPE_HEADER.search(event, _PRELUDE.size, start)):
            return b""
        name = event[header.end() :][: int.from_bytes(header[2] or header[4])].decode("latin-1")
        payload = wire.parse_object(event[start:-_CHECKSUM])
        if header[1]:
            return self._unwrapped(name, payload)
        return wire.dump({"type": "error", "error": payload | {"type": name}})

    def encode(self, event: Json) -> bytes:
        if error := event.get("error"):
            return _frame("exception", error["type"], {"message": error["message"]})
        return _frame("event", *self._wrapped(event))

    @abstractmethod
    def _unwrapped(self, name: str, payload: Json) -> bytes: ...

    @abstractmethod
    def _wrapped(self, event: Json) -> tuple[str, Json]: ...


class Chunks(EventStream):
    """Each event of the model's own API, in base64."""

    def _unwrapped(self, name: str, payload: Json) -> bytes:
        return b64decode(payload.get("bytes", ""))

    def _wrapped(self, event: Json) -> tuple[str, Json]:
        return "chunk", {"bytes": b64encode(wire.dump(event)).decode()}


class NamedEvents(EventStream):
    """An event is an object whose one key is its name, as in AWS's SDKs."""

    def _unwrapped(self, name: str, payload: Json) -> bytes:
        return wire.dump({name: payload})

    def _wrapped(self, event: Json) -> tuple[str, Json]:
        return next(iter(event.items()))


def _bounds(data: bytes | bytearray) -> list[int]:
    """Where the first frame begins, and where each whole one ends."""
    bounds, at = [0], 0
    while len(data) - at >= _PRELUDE.size:
        length, headers, checksum = _PRELUDE.unpack_from(data, at)
        fits = _PRELUDE.size + headers + _CHECKSUM <= length <= MOST_BYTES
        if not fits or crc32(data[at : at + 8]) != checksum:
            raise Unreadable("one of its frames is corrupt, or over 64 MiB")
        if (at := at + length) > len(data):
            break
        bounds.append(at)
    return bounds


def _frame(kind: str, name: str, payload: Json) -> bytes:
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        pack("B", len(key)) + key + pack(">BH", _STRING, len(value)) + value
        for key, value in ((key.encode(), value.encode()) for key, value in fields.items())
    )
    body = wire.dump(payload)
    lengths = pack(">II", _PRELUDE.size + len(headers) + len(body) + _CHECKSUM, len(headers))
    frame = lengths + pack(">I", crc32(lengths)) + headers + body
    return frame + pack(">I", crc32(frame))
