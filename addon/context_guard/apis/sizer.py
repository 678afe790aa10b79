"""Making items of content, with their keys and sizes: the part that all formats share."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.json import Encoder
from xxhash import xxh3_64_intdigest

from context_guard.apis.wire import Json, label
from context_guard.core.items import Item, Items, Part, totals
from context_guard.estimate.families import Family
from context_guard.estimate.media import ATTACHMENT_TOKENS, encrypted_tokens, image_tokens
from context_guard.estimate.text import text_tokens

FRAMING = 4
"""The role and delimiters around each message."""
MARKER_TOKENS = 12
"""What stands where something was dropped."""

_encode = Encoder().encode
_REMEMBERED_PREAMBLES = 64
_REMEMBERED_REASONING = 50_000
_BINARY = re.compile(r"data:[\w/+.-]+;base64,|[A-Za-z0-9+/]{512}")
_UNSEEN_BY_THE_MODEL = re.compile(r"(?:.*_)?id|type|status|cache_control|.*metadata.*")
_SEALED = re.compile(r"encrypted|signature|thinking|reasoning|role$|data$")
_IMAGES = "input_image", "computer_screenshot", "image", "image_url"
_FILES = "input_file", "input_audio", "file", "document_url", "video_url", "document"


class Sizer:
    """Sizes content for one family of models."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self._preambles: dict[int, list[Item]] = {}
        self._reported: dict[int, int] = {}

    def item(
        self,
        part: Part,
        source: Any,
        tokens: int,
        call: str = "",
        tool: str = "",
        *,
        rigid: bool = False,
        stub: int = 0,
    ) -> Item:
        """`tokens` are o200k's, and `source` is all of the item's content."""
        key, size = key_and_size(source)
        return Item(key, part, round(tokens * self.family.scale), size, call, tool, rigid, stub)

    def content(
        self, part: Part, source: Json, field: str, framing: int, call: str = "", stub: int = 0
    ) -> list[Item]:
        """One item for the text in `source[field]`, and then one for each image or file in it."""
        content = source.get(field)
        if type(content) is list:
            # A client wraps a string to put a cache mark on it.
            wrapped = len(content) == 1 and is_plain_text(content[0])
            content = content[0]["text"] if wrapped else [*map(_unmarked, content)]
            source = source | {field: content}
        key, size = key_and_size(source)
        scale = self.family.scale
        if type(content) is str:
            tokens = round((framing + text_tokens(content)) * scale)
            return [Item(key, part, tokens, size, call, "", False, stub)]

        tokens, rigid = framing, False
        media: list[Item] = []
        for piece in () if content is None else content:
            if type(text := piece.get("text")) is str:
                tokens += text_tokens(text)
            elif attached := self.attachment(piece, key ^ len(media), call):
                media.append(attached)
                size -= attached.bytes
            else:
                tokens, rigid = tokens + opaque_tokens(piece), True
        return [Item(key, part, round(tokens * scale), max(size, 1), call, "", rigid, stub), *media]

    def attachment(self, piece: Json, seed: int, call: str = "") -> Item | None:
        """`seed` tells an image from the same one sent again."""
        if is_image(piece):
            holder = piece.get("source") or piece.get("image_url") or {}
            holder = holder if isinstance(holder, dict) else piece | {"url": holder}
            source = holder.get("data") or holder.get("url") or ""
            unscaled = holder.get("detail") == "original"
            tokens = image_tokens(source, self.family.vision, unscaled=unscaled)
            key, size = key_and_size(piece, seed)
            return Item(key, Part.IMAGE, tokens, size, call, stub=MARKER_TOKENS)
        inline = (piece.get("source") or {}).get("type") in ("text", "content")
        if (piece.get("type") in _FILES and not inline) or _holds_binary(piece):
            key, size = key_and_size(piece, seed)
            return Item(key, Part.FILE, ATTACHMENT_TOKENS, size, call)
        return None

    def preamble(self, instructions: Any, tools: list[Json]) -> list[Item]:
        key = xxh3_64_intdigest(_encode([instructions, tools]))
        if (known := self._preambles.get(key)) is None:
            known = self.definitions(tools)
            if instructions:
                known += self.content(Part.INSTRUCTIONS, {"text": instructions}, "text", 0)
            if tools and self.family.tool_prompt:
                known.append(Item(0, Part.DEFINITION, self.family.tool_prompt, 0))
            known = Items(known, totals(known))
            remember(self._preambles, key, known, _REMEMBERED_PREAMBLES)
        return known

    def definitions(self, tools: list[Json]) -> list[Item]:
        """Deferred tools stay out of the context until the model asks for them."""
        return [
            self.item(Part.DEFINITION, tool, json_tokens(tool), tool=_name_of(tool))
            for tool in tools
            if not tool.get("defer_loading")
        ]

    def sealed(self, blob: str) -> int:
        """The tokens in encrypted reasoning: as its reply reported, or else by its length."""
        reported = self._reported and self._reported.get(key_and_size(blob)[0])
        return reported or encrypted_tokens(blob)

    def on_reasoning(self, blobs: list[str], tokens: int) -> None:
        length = sum(map(len, blobs))
        for blob in blobs:
            share = tokens * len(blob) // length
            remember(self._reported, key_and_size(blob)[0], share, _REMEMBERED_REASONING)


def remember(memory: dict[int, Any], key: int, value: Any, most: int) -> None:
    # Starting afresh, unlike evicting, is safe while another thread reads a large request.
    if len(memory) >= most:
        memory.clear()
    memory[key] = value


def key_and_size(source: Any, seed: int = 0) -> tuple[int, int]:
    data = source.encode() if type(source) is str else _encode(_unmarked(source))
    return xxh3_64_intdigest(data, seed), len(data)


def _unmarked(source: Any) -> Any:
    if type(source) is dict and "cache_control" in source:
        return {key: value for key, value in source.items() if key != "cache_control"}
    return source


def json_tokens(value: Any) -> int:
    return text_tokens(_encode(value).decode()) if value else 0


def opaque_tokens(value: Any) -> int:
    """Anything without a rule of its own: its text counts, and its binary does not."""
    tokens = 0
    for key, text in _strings(value):
        if key.startswith("encrypted"):
            tokens += encrypted_tokens(text)
        else:
            tokens += ATTACHMENT_TOKENS if _BINARY.match(text) else text_tokens(text)
    return tokens


def visible_texts(value: Any) -> list[str]:
    """All that a person could read of it, reasoning aside."""
    return [
        text for key, text in _strings(value) if not (_SEALED.match(key) or _BINARY.match(text))
    ]


def is_image(piece: Json) -> bool:
    return piece.get("type") in _IMAGES


def is_plain_text(piece: Json) -> bool:
    return type(piece.get("text")) is str and piece.keys() <= {"type", "text", "cache_control"}


def texts(content: Any) -> list[str]:
    """The text in a message's content, which every format gives as a string or as parts."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or () if isinstance(part.get("text"), str)]


def _holds_binary(piece: Json) -> bool:
    return any(type(value) is str and _BINARY.match(value) for value in piece.values())


def _strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for member in value:
            yield from _strings(member, key)
    elif isinstance(value, dict):
        for name, field in value.items():
            if not _UNSEEN_BY_THE_MODEL.fullmatch(name[:100]):
                yield from _strings(field, name)


def tool_name(name: str, namespace: Any) -> str:
    """Codex gives an MCP server's tools a namespace, where others give them a prefix."""
    served = isinstance(namespace, str) and namespace.startswith("mcp")
    return label(f"{namespace.rstrip('_')}__{name}" if served else name)


def _name_of(tool: Json) -> str:
    return label((tool.get("function") or tool).get("name") or tool.get("type") or "")
