"""Making items of content, with their keys and sizes: the part that all formats share."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.json import Encoder
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from context_guard.apis.memo import Memo
from context_guard.apis.purposes import changed_files, purpose_of_call, purpose_of_text
from context_guard.apis.wire import Json, label
from context_guard.core.items import Item, Part
from context_guard.estimate.families import Family
from context_guard.estimate.media import (
    ATTACHMENT_TOKENS,
    encrypted_tokens,
    image_tokens,
    longest_side,
    pdf_pages,
)
from context_guard.estimate.text import text_tokens

FRAMING = 4
"""The role and delimiters around each message."""
PLACEHOLDER_TOKENS = 12
"""What stands where reasoning was dropped."""
CACHE_MARKS = frozenset({"cache_control", "prompt_cache_breakpoint", "copilot_cache_control"})
"""Clients move these from request to request."""
_MARKER_TOKENS = 60
_MESSAGES = Part.USER, Part.INSTRUCTIONS

_encode = Encoder().encode
_REMEMBERED_PREAMBLES = 32
_REMEMBERED_REASONING = 25_000
_BINARY = re.compile(r"data:[\w/+.-]+;base64,|[A-Za-z0-9+/]{512}")
_UNSEEN_BY_THE_MODEL = re.compile(r"(?:.*_)?id|type|status|cache_control|.*metadata.*")
_SEALED = re.compile(r"encrypted|signature|thinking|reasoning|role$|data$")
_IMAGES = "input_image", "computer_screenshot", "image", "image_url"
_FILES = "input_file", "input_audio", "file", "document_url", "video_url", "document"


class Sizer:
    """Sizes content for one family of models."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self._preambles: Memo[int, list[Item]] = Memo(_REMEMBERED_PREAMBLES)
        self._reported: Memo[int, int] = Memo(_REMEMBERED_REASONING)

    def item(self, part: Part, source: Any, tokens: int, **fields: Any) -> Item:
        """`tokens` are o200k's, and `source` is all of the item's content."""
        key, size = key_and_size(source)
        return Item(key, part, round(tokens * self.family.scale), size, **fields)

    def text(self, part: Part, source: Any, text: str, framing: int, **fields: Any) -> Item:
        if part in _MESSAGES:
            fields["gist"] = xxh3_64_intdigest(text.encode().translate(None, b"0123456789"))
        fields["purpose"] = fields.get("purpose") or purpose_of_text(part, text)
        return self.item(part, source, framing + text_tokens(text), length=len(text), **fields)

    def call(self, source: Any, arguments: str, framing: int, tool: str, **fields: Any) -> Item:
        fields |= {
            "purpose": purpose_of_call(tool, arguments),
            "gist": key_and_size(tool + arguments)[0],
            "files": tuple(key_and_size(name)[0] for name in changed_files(tool, arguments)),
        }
        return self.text(Part.CALL, source, arguments, framing, tool=tool, **fields)

    def content(
        self, part: Part, source: Json, field: str, framing: int, **fields: Any
    ) -> list[Item]:
        """One item for the text in `source[field]`, and then one for each image or file in it."""
        content = source.get(field)
        if type(content) is list:
            # A client wraps a string to put a cache mark on it.
            wrapped = len(content) == 1 and is_plain_text(content[0])
            content = content[0]["text"] if wrapped else [*map(_unmarked, content)]
            source = source | {field: content}
        item = self.text(part, source, "\n".join(texts(content)), framing, **fields)
        if type(content) is not list:
            return [item]
        media = [self.attachment(piece, item.call) for piece in content if is_attachment(piece)]
        unknown = [p for p in content if type(p.get("text")) is not str and not is_attachment(p)]
        tokens = item.tokens + round(opaque_tokens(unknown) * self.family.scale)
        size = max(1, item.bytes - sum(one.bytes for one in media))
        return [replace(item, tokens=tokens, bytes=size, uncuttable=bool(unknown)), *media]

    def attachment(self, piece: Json, call: str = "") -> Item:
        key, size = key_and_size(piece)
        common: dict[str, Any] = {"call": call, "placeholder_tokens": _MARKER_TOKENS}
        if not is_image(piece):
            pages = max((pdf_pages(text) for _, text in _strings(piece)), default=0)
            return Item(key, Part.FILE, ATTACHMENT_TOKENS, size, extent=pages, **common)
        holder = piece.get("source") or piece.get("image_url") or {}
        holder = holder if isinstance(holder, dict) else piece | {"url": holder}
        source = holder.get("data") or holder.get("url") or ""
        unscaled = holder.get("detail") == "original"
        tokens = image_tokens(source, self.family.vision, unscaled=unscaled)
        return Item(key, Part.IMAGE, tokens, size, extent=longest_side(source), **common)

    def preamble(self, instructions: Any, tools: list[Json]) -> list[Item]:
        key = xxh3_64_intdigest(_encode([instructions, tools]))
        self._preambles.make_room()
        if (known := self._preambles.get(key)) is None:
            known = self.definitions(tools)
            if instructions:
                known += self.content(Part.INSTRUCTIONS, {"text": instructions}, "text", 0)
            if tools and self.family.tool_prompt:
                known.append(Item(0, Part.DEFINITION, self.family.tool_prompt, 0))
        return self._preambles.put(key, known)

    def definitions(self, tools: list[Json]) -> list[Item]:
        """Deferred tools stay out of the context until the model asks for them."""
        return [
            self.text(Part.DEFINITION, tool, json_text(tool), 0, tool=_name_of(tool))
            for tool in tools
            if not tool.get("defer_loading")
        ]

    def sealed(self, blob: str) -> int:
        """The tokens in encrypted reasoning: as its reply reported, or else by its length."""
        return self._reported.get(key_and_size(blob)[0]) or encrypted_tokens(blob)

    def on_reasoning(self, blobs: list[str], tokens: int) -> None:
        length = sum(map(len, blobs))
        self._reported.make_room()
        for blob in blobs:
            self._reported.put(key_and_size(blob)[0], tokens * len(blob) // length)


def key_and_size(source: Any) -> tuple[int, int]:
    data = source.encode() if type(source) is str else _encode(_unmarked(source))
    return xxh3_64_intdigest(data), len(data)


def _unmarked(source: Any) -> Any:
    if type(source) is dict and not CACHE_MARKS.isdisjoint(source):
        return {key: value for key, value in source.items() if key not in CACHE_MARKS}
    return source


def json_text(value: Any) -> str:
    return _encode(value).decode() if value else ""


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


def is_attachment(piece: Json) -> bool:
    """An image, or a file whose text the request does not show."""
    if type(piece.get("text")) is str:
        return False
    inline = (piece.get("source") or {}).get("type") in ("text", "content")
    return is_image(piece) or (piece.get("type") in _FILES and not inline) or _holds_binary(piece)


def is_plain_text(piece: Json) -> bool:
    return type(piece.get("text")) is str and piece.keys() - CACHE_MARKS <= {"type", "text"}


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


def caller_of(call: Json) -> str:
    caller = call.get("caller") or {}
    return str(caller.get("tool_id") or caller.get("caller_id") or "")


def tool_name(name: str, namespace: Any) -> str:
    """Codex gives an MCP server's tools a namespace, where others give them a prefix."""
    served = isinstance(namespace, str) and namespace.startswith("mcp")
    return label(f"{namespace.rstrip('_')}__{name}" if served else name)


def _name_of(tool: Json) -> str:
    return label((tool.get("function") or tool).get("name") or tool.get("type") or "")
