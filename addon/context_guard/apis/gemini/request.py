"""The requests of the Gemini API. Each part of a content is an item."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any

from msgspec.structs import replace

from context_guard.apis import base, cuts, wire
from context_guard.apis.base import Head, Streaming
from context_guard.apis.sizer import (
    FRAMING,
    MARKER_TOKENS,
    Sizer,
    json_tokens,
    opaque_tokens,
    texts,
)
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import DROP, Changes, Item, Part
from context_guard.core.model import Request
from context_guard.estimate.media import ATTACHMENT_TOKENS
from context_guard.estimate.text import text_tokens


class GeminiRequests(base.Requests):
    history: tuple[str, ...] = ("contents",)

    def items(self, element: Json, sizer: Sizer) -> Sequence[Item]:
        return items_of(element, sizer)

    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        if not request.items:
            raise Unreadable("it has no contents")
        inner = self.holder(fields)
        groups = wire.array(inner, "tools")
        tools = [tool for group in groups for tool in get(group, "functionDeclarations") or [group]]
        preamble = sizer.preamble("\n".join(self.instructions(fields)), tools)
        if cached := get(inner, "cachedContent"):
            preamble = [*preamble, sizer.item(Part.FILE, cached, ATTACHMENT_TOKENS)]
        config = get(inner, "generationConfig") or {}
        max_output = wire.output_limit(config, "maxOutputTokens", "max_output_tokens")
        return replace(request, preamble=preamble, max_output=max_output)

    def change(self, element: Json, items: Sequence[Item], changes: Changes) -> Json:
        """A part keeps its other fields, and so a call keeps its `thoughtSignature`."""
        rest, parts = iter(items), []
        for part in _parts(element):
            item = next(rest)
            keep = changes.get(item.key)
            if response := get(part, "functionResponse"):
                _change_response(response, item, [*islice(rest, len(_parts(response)))], changes)
            elif keep and (call := get(part, "functionCall")):
                call["args"] = {
                    "shortened": cuts.shorter(wire.dump(call["args"]).decode(), item, keep)
                }
            elif keep:
                part["text"] = cuts.shorter(part["text"], item, keep)
            if keep != DROP:
                parts.append(part)
            elif item.part is Part.IMAGE:
                parts.append({"text": cuts.NO_IMAGE})
        return element | {"parts": parts or [{"text": cuts.REMOVED}]}

    def streaming(self, head: Head, fields: Json) -> Streaming:
        if head.path.endswith(":generateContent"):
            return Streaming.NONE
        return Streaming.EVENTS if head.parameter("alt") == "sse" else Streaming.ARRAY

    def instructions(self, fields: Json) -> list[str]:
        return texts(_parts(get(self.holder(fields), "systemInstruction") or {}))

    def texts(self, element: Json) -> list[str]:
        return spoken(element)


class CodeAssistRequests(GeminiRequests):
    history = "request", "contents"


def get(holder: Json, name: str) -> Any:
    """The API takes each name in snake case too."""
    return holder.get(name) or holder.get(_snake_case(name))


def spoken(content: Json) -> list[str]:
    return texts([part for part in _parts(content) if not part.get("thought")])


def items_of(content: Json, sizer: Sizer) -> list[Item]:
    role = content.get("role") or "user"
    items: list[Item] = []
    for part in _parts(content):
        if isinstance(text := part.get("text"), str):
            own = Part.REASONING if part.get("thought") else Part.ASSISTANT
            kind = own if role == "model" else Part.USER
            items.append(sizer.item(kind, [role, part], FRAMING + text_tokens(text)))
        elif call := get(part, "functionCall"):
            tokens, tool = 2 * FRAMING + json_tokens(call.get("args")), wire.label(call["name"])
            items.append(sizer.item(Part.CALL, call, tokens, _id(call), tool, stub=MARKER_TOKENS))
        elif response := get(part, "functionResponse"):
            tokens, id = 2 * FRAMING + opaque_tokens(response.get("response")), _id(response)
            output = sizer.item(
                Part.OUTPUT, response | {"parts": 0}, tokens, id, stub=MARKER_TOKENS
            )
            inside = enumerate(_parts(response))
            items += [output, *(_other(piece, sizer, output.key ^ n, id) for n, piece in inside)]
        else:
            items.append(_other(part, sizer, items[-1].key if items else 0))
    return items


def _other(part: Json, sizer: Sizer, seed: int, call: str = "") -> Item:
    blob = get(part, "inlineData") or get(part, "fileData")
    kind = "image" if str(get(blob or {}, "mimeType")).startswith("image/") else "file"
    attached = blob and sizer.attachment({"type": kind, "source": blob}, seed, call)
    return attached or sizer.item(Part.HOSTED, part, opaque_tokens(part), rigid=True)


def _change_response(response: Json, item: Item, inside: list[Item], changes: Changes) -> None:
    if keep := changes.get(item.key):
        result = response["response"]
        alone = len(result) == 1 and isinstance(next(iter(result.values())), str)
        name, text = result.popitem() if alone else ("output", wire.dump(result).decode())
        response["response"] = {name: cuts.shorter(text, item, keep)}
    if any(image.key in changes for image in inside):
        pairs = zip(_parts(response), inside, strict=True)
        response["parts"] = [piece for piece, image in pairs if image.key not in changes]
        response["response"] = (response.get("response") or {}) | {"note": cuts.NO_IMAGE}


def _parts(content: Json) -> list[Json]:
    parts = content.get("parts") or []
    return [parts] if isinstance(parts, dict) else parts


def _id(call: Json) -> str:
    return str(call.get("id") or call["name"])


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", name)
