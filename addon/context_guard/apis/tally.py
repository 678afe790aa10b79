"""Adding up a request's tokens: the part that all formats share."""

import re
from abc import ABC, abstractmethod
from itertools import chain
from typing import Any

from pydantic_core import from_json, to_json

from context_guard.apis.wire import Json
from context_guard.core.media import ATTACHMENT_TOKENS, encrypted_tokens, image_tokens
from context_guard.core.model import Makeup
from context_guard.core.text import text_tokens

ITEM_TOKENS = 4
"""The role and delimiters around each item."""

_BINARY = re.compile(r"data:[\w/+.-]+;base64,|[A-Za-z0-9+/]{512}")
_UNSEEN_BY_THE_MODEL = re.compile(r"(?:.*_)?id|type|status|cache_control|.*metadata.*")


class Tally(ABC):
    """Methods that return tokens leave it to the caller to say what kind of content they are."""

    def __init__(self) -> None:
        self.instructions = self.messages = self.tool_output = self.reasoning = self.images = 0
        self.uncertain = False

    def makeup(self, text_scale: float = 1) -> Makeup:
        text = self.instructions, self.messages, self.tool_output, self.reasoning
        return Makeup._make([*(round(tokens * text_scale) for tokens in text), self.images])

    def content(self, content: Any) -> int:
        if type(content) is str:
            return text_tokens(content)
        tokens = 0
        for part in () if content is None else content:
            text = part.get("text")
            tokens += text_tokens(text) if type(text) is str else self.part(part)
        return tokens

    @abstractmethod
    def part(self, part: Json) -> int:
        """A part of some content that is not plain text."""

    def image(self, source: str | None, detail: Any = None) -> int:
        self.images += image_tokens(source or "", unscaled=detail == "original")
        return 0

    def attachment(self) -> int:
        self.uncertain = True
        return ATTACHMENT_TOKENS

    def unknown(self, value: Any) -> int:
        """Anything without a rule of its own: its text counts, and its binary does not."""
        if isinstance(value, str):
            return self.attachment() if _BINARY.match(value) else text_tokens(value)
        if isinstance(value, list):
            return sum(map(self.unknown, value))
        if not isinstance(value, dict):
            return 1
        return sum(
            encrypted_tokens(field or "") if key.startswith("encrypted") else self.unknown(field)
            for key, field in value.items()
            if not _UNSEEN_BY_THE_MODEL.fullmatch(key[:100])
        )


def json_tokens(value: Any) -> int:
    return text_tokens(to_json(value).decode()) if value else 0


def tool_tokens(tools: list[Json]) -> int:
    """Deferred tools stay out of the context until the model asks for them."""
    return json_tokens([tool for tool in tools if not tool.get("defer_loading")])


def streamed_text(transcript: bytearray, *keys: str) -> str:
    """The string values of `keys` in a stream, joined. Far cheaper than parsing each event."""
    names = [b'"%b":' % key.encode() for key in keys]
    value = rb' ?"([^"\\]*+(?:\\.[^"\\]*+)*+)"'
    found = (re.findall(name + value, transcript) for name in names if name in transcript)
    escaped = b"".join(chain.from_iterable(found))
    try:
        return str(from_json(b'"%b"' % escaped))
    except ValueError:
        return escaped.decode(errors="replace")
