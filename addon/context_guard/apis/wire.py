"""JSON as it arrives from strangers, and the limits within which it is read."""

import json
import re
from hashlib import blake2b
from typing import Any

from pydantic_core import from_json, to_json

Json = dict[str, Any]

MOST_BYTES = 64 * 2**20
_MOST_CONTAINERS = 1_000_000
_MOST_TOKENS = 10**9
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_PLAIN_ID = re.compile(r"[\w.:/@-]{1,200}", re.ASCII)


class Unreadable(ValueError):
    """Traffic that has to pass unread. The message is ours, never text from the traffic."""


def check_size(data: bytes) -> None:
    if len(data) > MOST_BYTES:
        raise Unreadable("it is over 64 MiB")
    # Parsed, an empty list takes twenty times the room that it does on the wire.
    if len(data) > MOST_BYTES // 4 and data.count(b"[") + data.count(b"{") > _MOST_CONTAINERS:
        raise Unreadable("it holds over a million arrays and objects")


def parse(data: bytes) -> Any:
    check_size(data)
    try:
        try:
            return from_json(data, cache_strings="keys")
        except ValueError:
            # JavaScript clients send half a surrogate pair when they cut a string short.
            return from_json(_SURROGATE.sub(rb"\\ufffd", data), cache_strings="keys")
    except ValueError:
        raise Unreadable("it is not JSON, or is nested over 200 deep") from None


def parse_object(data: bytes) -> Json:
    value = parse(data)
    if not isinstance(value, dict):
        raise Unreadable("it is not a JSON object")
    return value


def dump(value: Any) -> bytes:
    """ASCII only, because mitmproxy may split a WebSocket frame inside a multibyte character."""
    return json.dumps(value, separators=(",", ":")).encode()


def count(source: Json, key: str) -> int:
    value = source.get(key) or 0
    if type(value) not in (int, float) or not 0 <= value < _MOST_TOKENS:
        raise Unreadable(f"its {key} is not a count")
    return int(value)


def array(source: Json, key: str) -> list[Any]:
    value = source.get(key) or []
    if not isinstance(value, list):
        raise Unreadable(f"its {key} is not a list")
    return value


def label(value: Any) -> str:
    """A name from traffic, made fit for a log line."""
    if not isinstance(value, str):
        raise Unreadable("a name in it is not text")
    name = value[:120]
    return name if name.isprintable() else "".join(c if c.isprintable() else "?" for c in name)


def identifier(value: Any) -> str:
    """An id as it is; anything else as a hash, since it may be private and will be stored."""
    return value if isinstance(value, str) and _PLAIN_ID.fullmatch(value) else digest(value)


def digest(value: Any) -> str:
    return blake2b(to_json(value), digest_size=8).hexdigest()
