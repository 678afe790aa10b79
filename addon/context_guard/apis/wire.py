"""JSON as it arrives from strangers, and the limits within which it is read."""

import json
import re
from hashlib import blake2b
from typing import Any

from msgspec import MsgspecError
from msgspec.json import Decoder, encode

Json = dict[str, Any]

LARGE_BYTES = 2**21
"""From this size on, a body is worked on in a thread."""
MOST_BYTES = 64 * 2**20
_MOST_CONTAINERS = 1_000_000
_STRIDE = 251
_MOST_TOKENS = 10**9
_ANYTHING: Decoder[Any] = Decoder()
_FAULTS = MsgspecError, UnicodeDecodeError, RecursionError
_NOT_JSON = "it is not the JSON expected, or is nested too deep"
_SURROGATES = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.IGNORECASE)
_BATCH = 1000
_A_BATCH_OF_CONTAINERS = re.compile(
    rb'(?:(?:[^"\[{]++|"(?:[^"\\]++|\\.)*+"?)*+[\[{]){%d}' % _BATCH, re.DOTALL
)
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_PLAIN_ID = re.compile(r"[\w.:/@-]{1,200}", re.ASCII)


class Unreadable(ValueError):
    """Traffic that has to pass unread. The message is ours, never text from the traffic."""


def check_limits(data: bytes) -> None:
    if len(data) > MOST_BYTES:
        raise Unreadable("it is over 64 MiB")
    # Parsed, an empty list takes twenty times the room that it does on the wire.
    if len(data) > 2 * _MOST_CONTAINERS and _has_too_many_containers(data):
        raise Unreadable("it holds over a million arrays and objects")


def parse(data: bytes, decoder: Decoder[Any] = _ANYTHING) -> Any:
    check_limits(data)
    try:
        try:
            return decoder.decode(data)
        except MsgspecError:
            # JavaScript clients send half a surrogate pair when they cut a string short. What
            # stands in for it is as long, so that every offset holds for the original too.
            return decoder.decode(without_lone_surrogates(data))
    except _FAULTS:
        raise Unreadable(_NOT_JSON) from None


def without_lone_surrogates(data: bytes) -> bytes:
    return _SURROGATES.sub(lambda match: b"\\ufffd" if match[1] else match[0], data)


def _has_too_many_containers(data: bytes) -> bool:
    """A sample settles the usual case. Source code is full of brackets, so only then count."""
    sample = data[::_STRIDE]
    if _STRIDE * (sample.count(b"[") + sample.count(b"{")) <= _MOST_CONTAINERS:
        return False
    end = 0
    for _ in range(_MOST_CONTAINERS // _BATCH):  # Other threads get to run between two batches.
        if not (batch := _A_BATCH_OF_CONTAINERS.match(data, end)):
            return False
        end = batch.end()
    return True


def parse_object(data: bytes) -> Json:
    value = parse(data)
    if not isinstance(value, dict):
        raise Unreadable("it is not a JSON object")
    return value


def dump(value: Any) -> bytes:
    """Half a surrogate pair is written as the escape that it came as."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return text.encode(errors="backslashreplace")


def escaped(data: bytes) -> bytes:
    """The same JSON in ASCII."""
    return _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], data.decode()).encode()


def count(source: Json, key: str) -> int:
    value = source.get(key) or 0
    if type(value) not in (int, float) or not 0 <= value < _MOST_TOKENS:
        raise Unreadable(f"its {key} is not a count")
    return int(value)


def count_if_given(source: Json | None, key: str) -> int | None:
    return count(source, key) if source and source.get(key) is not None else None


def output_limit(fields: Json, *keys: str) -> int:
    """Some servers take -1 for none."""
    values = (fields.get(key) for key in keys)
    return next((value for value in values if type(value) is int and 0 < value < _MOST_TOKENS), 0)


def array(source: Json, key: str) -> list[Any]:
    value = source.get(key) or []
    if not isinstance(value, list):
        raise Unreadable(f"its {key} is not a list")
    return value


def label(value: Any, longest: int = 120) -> str:
    """A name from traffic, made fit for a log line."""
    if not isinstance(value, str):
        raise Unreadable("a name in it is not text")
    name = value[:longest]
    return name if name.isprintable() else "".join(c if c.isprintable() else "?" for c in name)


def identifier(value: Any) -> str:
    """An id as it is; anything else as a hash, since it may be private and will be stored."""
    return value if isinstance(value, str) and _PLAIN_ID.fullmatch(value) else digest(value)


def digest(value: Any, salt: bytes = b"") -> str:
    return blake2b(encode(value), digest_size=8, key=salt).hexdigest()
