"""The requests of the Gemini API. Each part of a content is an item."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any

from msgspec.structs import replace

from context_guard.apis import base, wire
from context_guard.apis.base import Head, Streaming
from context_guard.apis.edits import (
    REMOVED,
    Content,
    Edits,
    with_neighbours_joined,
)
from context_guard.apis.sizer import (
    FRAMING,
    Sizer,
    json_text,
    opaque_tokens,
    texts,
    visible_texts,
)
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import Item, Part, Purpose
from context_guard.core.model import Request
from context_guard.estimate.families import Family
from context_guard.estimate.media import ATTACHMENT_TOKENS

_HOSTED = "executableCode", "codeExecutionResult", "toolCall", "toolResponse", "thoughtSignature"


class GeminiRequests(base.Requests):
    history: tuple[str, ...] = ("contents",)
    output_keys = "maxOutputTokens", "max_output_tokens"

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
        max_output = wire.output_limit(config, *self.output_keys)
        return replace(request, preamble=preamble, max_output=max_output)

    def contents(self, element: Json) -> Sequence[Content]:
        return [content for part in _parts(element) for content in _contents(part)]

    def rewrite(self, element: Json, edits: Edits, family: Family) -> Json:
        """A part keeps its other fields, and so a call keeps its `thoughtSignature`."""
        rest, parts, added = iter(edits), [], []
        answer, markers = None, []
        for part in _parts(element):
            first, *inside = islice(rest, len(_contents(part)))
            text, response = first and first.text, get(part, "functionResponse")
            if first and first.omit:
                continue
            added += [first.attachment] if first and first.attachment else []
            if response:
                _edit_response(answer := response, text, inside)
            elif text and (call := get(part, "functionCall")):
                call["args"] = {"shortened": text}
            elif text and answer and _blob(part):
                markers.append(text)  # Vertex refuses text after a function's response.
                continue
            elif text:
                part = part | {"text": text} if "text" in part else {"text": text}
            parts.append(part)
        if answer and markers:
            _add_notes(answer, markers)
        return element | {"parts": [*parts, *added] or [{"text": REMOVED}]}

    def message(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def joined(self, elements: list[Json]) -> list[Json]:
        return with_neighbours_joined(elements, _may_join, "parts")

    def with_max_output(self, fields: Json, tokens: int) -> Json:
        config = get(self.holder(fields), "generationConfig")
        config |= super().with_max_output(config, tokens)
        return fields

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
            items.append(sizer.text(kind, [role, part], text, FRAMING))
        elif call := get(part, "functionCall"):
            names = {"call": _id(call), "tool": wire.label(call["name"])}
            arguments = json_text(call.get("args"))
            items.append(sizer.call(call, arguments, 2 * FRAMING, **names))
        elif response := get(part, "functionResponse"):
            tokens, id = 2 * FRAMING + opaque_tokens(response.get("response")), _id(response)
            source, length = response | {"parts": 0}, len(_result(response)[1])
            output = sizer.item(Part.OUTPUT, source, tokens, length=length, call=id)
            items += [output, *(_other(piece, sizer, id) for piece in _parts(response))]
        else:
            items.append(_other(part, sizer))
    return items


def _may_join(one: Json, other: Json) -> bool:
    """Text that follows a function's response has to have a content of its own."""
    responds = any(get(part, "functionResponse") for part in _parts(one))
    return one.get("role") == other.get("role") and not responds


def _other(part: Json, sizer: Sizer, call: str = "") -> Item:
    if blob := _blob(part):
        kind = "image" if str(get(blob, "mimeType")).startswith("image/") else "file"
        item = sizer.attachment({"type": kind, "source": blob}, call)
        # An image that the model drew carries a signature, which no marker could take over.
        return replace(item, uncuttable=bool(get(part, "thoughtSignature")))
    known = not part or any(get(part, name) for name in _HOSTED)
    purpose = Purpose.NONE if known else Purpose.NEEDED
    return sizer.item(Part.HOSTED, part, opaque_tokens(part), uncuttable=True, purpose=purpose)


def _contents(part: Json) -> list[Content]:
    if response := get(part, "functionResponse"):
        return [_result(response)[1], *_parts(response)]
    if call := get(part, "functionCall"):
        return [wire.dump(call.get("args")).decode()]
    return [part if _blob(part) else part.get("text") or "\n".join(visible_texts(part))]


def _result(response: Json) -> tuple[str, str]:
    """The name and the text of a tool's output. Anything but one string is taken as JSON."""
    result = response.get("response") or {"output": ""}
    name, value = next(iter(result.items()))
    alone = len(result) == 1 and isinstance(value, str)
    return (name, value) if alone else ("output", wire.dump(result).decode())


def _edit_response(response: Json, text: str | None, inside: Edits) -> None:
    if text:
        response["response"] = {_result(response)[0]: text}
    if any(inside):
        pairs = [*zip(_parts(response), inside, strict=True)]
        response["parts"] = [piece for piece, edit in pairs if not edit]
        gone = {get(_blob(piece) or {}, "displayName") for piece, edit in pairs if edit}
        response["response"] = _without_references(response.get("response") or {}, gone)
        _add_notes(response, [edit.text for edit in inside if edit and edit.text])


def _add_notes(response: Json, markers: list[str]) -> None:
    result = response.get("response") or {}
    response["response"] = result | {
        "ctxguard": "\n".join([result.get("ctxguard", ""), *markers]).strip()
    }


def _without_references(value: Any, names: set[str]) -> Any:
    """A `$ref` has to name a part that is still there."""
    if isinstance(value, dict) and isinstance(value.get("$ref"), str) and value["$ref"] in names:
        return REMOVED
    if isinstance(value, dict):
        return {key: _without_references(field, names) for key, field in value.items()}
    return [_without_references(one, names) for one in value] if isinstance(value, list) else value


def _blob(part: Json) -> Any:
    return get(part, "inlineData") or get(part, "fileData")


def _parts(content: Json) -> list[Json]:
    parts = content.get("parts") or []
    return [parts] if isinstance(parts, dict) else parts


def _id(call: Json) -> str:
    return str(call.get("id") or call["name"])


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", name)
