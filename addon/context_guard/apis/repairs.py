"""Repairs to one element of a history, in any API.

An element is a tree of nodes: messages, blocks, parts and calls. The APIs give these shapes of
their own, so one function can know them all. A repair returns the node to put in the place of the
one that it is given, or None to leave that out.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from context_guard.apis import wire
from context_guard.apis.chat.request import REASONING_FIELDS, SIGNED_FIELDS
from context_guard.apis.wire import Json
from context_guard.estimate.media import image_format

Repair = Callable[[Json], Json | None]

EMPTY = "(empty)"
SKIP_SIGNATURE = "skip_thought_signature_validator"
"""What Google documents for a call whose signature is not to be had."""

# Arguments and responses are the tools' own data, and no repair goes into those.
_LISTS = "content", "parts", "tool_calls", "output"
_NODES = (
    *("function", "functionCall", "function_call", "functionResponse", "function_response"),
    *("toolUse", "toolResult", "source", "image", "image_url", "inlineData", "inline_data"),
    *("extra_content", "google"),
)
_SIGNATURES = "thoughtSignature", "thought_signature"
_MEDIA_TYPES = "media_type", "mimeType", "mime_type"
_IMAGE_DATA = re.compile(r'(?:;base64,|"data":")([^"]*)')
_ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
}


def throughout(node: Json, repair: Repair) -> Json | None:
    """Repairs every node, the innermost first, in the order in which they are written."""
    repaired = dict(node)
    for key, child in node.items():
        if key in _NODES and isinstance(child, dict):
            repaired[key] = throughout(child, repair) or child
        elif key in _LISTS and isinstance(child, list):
            members = (throughout(one, repair) if isinstance(one, dict) else one for one in child)
            repaired[key] = [member for member in members if member is not None]
    return repair(repaired)


def is_empty(element: Json) -> bool:
    said = element.get("content") or element.get("parts") or element.get("tool_calls") or ""
    is_blank = isinstance(said, str) and not said.strip()
    calls = element.get("function_call") or element.get("refusal") or element.get("audio")
    return element.get("role") in ("user", "assistant", "model") and is_blank and not calls


# Structure.


def without_blanks(node: Json) -> Json:
    """A list may not be left empty, so one blank stays there, with a word in it."""
    for key in node.keys() & _LISTS:
        if isinstance(node[key], list) and any(map(_is_blank, node[key])):
            rest = [piece for piece in node[key] if not _is_blank(piece)]
            node = node | {key: rest or [node[key][0] | {"text": EMPTY}]}
    return _without(node, "tool_calls") if node.get("tool_calls") == [] else node


def with_whole_arguments(node: Json) -> Json:
    match node:
        case {"name": _, "arguments": str(text)} if node.get("type") in (None, "function_call"):
            with suppress(wire.Unreadable):
                wire.parse_object(text.encode(errors="replace"))
                return node
            return node | {"arguments": wire.dump(_wrapped(text)).decode()}
        case {"type": "tool_use", "input": value} | {"toolUseId": _, "input": value}:
            return node if isinstance(value, dict) else node | {"input": _wrapped(value)}
        case {"name": _, "args": value} if not isinstance(value, dict):
            return node | {"args": _wrapped(value)}
    return node


def without_foreign_id(node: Json) -> Json:
    """On Responses an item's id has to begin as those of its type do. It can also do without."""
    prefix, id = (
        _ID_PREFIXES.get(node.get("type", "message" if "role" in node else "")),
        node.get("id"),
    )
    is_foreign = prefix and id is not None and not re.fullmatch(rf"{prefix}[\w-]{{0,60}}", str(id))
    return _without(node, "id") if is_foreign else node


def with_call_ids(ids: Iterator[str]) -> Repair:
    """Gives each call and each result the next of these."""

    def repair(node: Json) -> Json:
        if node.get("type") == "tool_use" or "function" in node:
            return node | {"id": next(ids)}
        keys = node.keys() & {"call_id", "tool_call_id", "tool_use_id", "toolUseId"}
        is_hosted = str(node.get("type")).endswith("_tool_result")
        return node | {keys.pop(): next(ids)} if keys and not is_hosted else node

    return repair


def results_in(element: Json) -> tuple[list[Json], Json | None]:
    """Its results, one for each output, and what is left of it without them."""
    if element.get("role") == "tool" or str(element.get("type")).endswith("_output"):
        return [element], None
    key, pieces = _pieces(element)
    rest = [piece for piece in pieces if not _is_result(piece)]
    if len(rest) == len(pieces):
        return [], element
    return [*filter(_is_result, pieces)], element | {key: rest} if rest else None


def results_for(reply: Json, text: str) -> Iterator[Json]:
    """One for each of its calls, where the guard knows what a result looks like."""
    for call in reply.get("tool_calls") or ():
        yield {"role": "tool", "tool_call_id": call.get("id"), "content": text}
    if reply.get("type") in ("function_call", "custom_tool_call"):
        yield {"type": f"{reply['type']}_output", "call_id": reply.get("call_id"), "output": text}
    for piece in _pieces(reply)[1]:
        match piece:
            case {"type": "tool_use"}:
                id = piece.get("id")
                yield {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": True}
            case {"toolUse": use}:
                yield {
                    "toolResult": {"toolUseId": use.get("toolUseId"), "content": [{"text": text}]}
                }
            case {"functionCall": call} | {"function_call": call}:
                names = {key: call[key] for key in ("id", "name") if key in call}
                yield {"functionResponse": names | {"response": {"error": text}}}


def answering(results: list[Json], message: Json) -> list[Json]:
    """The elements that hold these results. Some APIs put them in a `message` of the user's."""
    if not any(map(_is_result, results)):
        return results
    return [message | {_pieces(message)[0]: results}]


# Reasoning.


def without_reasoning(node: Json) -> Json | None:
    kind, signatures = node.get("type"), node.keys() & _SIGNATURES
    thinks = kind in ("reasoning", "thinking", "redacted_thinking") or node.get("thought") is True
    if thinks or "reasoningContent" in node or str(node.get("id")).startswith("rs_"):
        return None
    if signatures and (_is_gemini_call(node) or "thought_signature" in node):
        return node | dict.fromkeys(signatures, SKIP_SIGNATURE)
    if signatures:
        rest = _without(node, *signatures)
        return rest if any(rest.values()) else None
    if node.get("role") == "assistant" or kind in _ID_PREFIXES:
        # On Responses, an item with an id is expected together with its reasoning.
        return _without(node, "id", *REASONING_FIELDS, *SIGNED_FIELDS)
    return node


def with_signature(node: Json) -> Json:
    """Gemini wants one on the first call of each reply, also where it is reached through Chat."""
    for call in [piece for piece in node.get("parts") or () if _is_gemini_call(piece)][:1]:
        if not any(map(call.get, _SIGNATURES)):
            call["thoughtSignature"] = SKIP_SIGNATURE
    for call in (node.get("tool_calls") or [])[:1]:
        call.setdefault("extra_content", {"google": {"thought_signature": SKIP_SIGNATURE}})
    return node


# Images.


def is_broken(image: Json) -> bool:
    """Only an image that the request itself holds can be seen to be."""
    data = _IMAGE_DATA.search(wire.dump(image).decode())
    return data is not None and not data[1].startswith("{") and image_format(data[1]) is None


def with_true_type(node: Json) -> Json:
    match node:
        case {"url": str(url)} | {"image_url": str(url)} if url.startswith("data:"):
            data, key = url.partition(",")[2], "url" if "url" in node else "image_url"
            true = image_format(data)
            return node | {key: f"data:image/{true};base64,{data}"} if true else node
        case {"format": _, "source": {"bytes": str(data)}} if true := image_format(data):
            return node | {"format": true}
        case {"data": str(data)} if true := image_format(data):
            return node | dict.fromkeys(node.keys() & _MEDIA_TYPES, f"image/{true}")
    return node


def _pieces(element: Json) -> tuple[str, list[Json]]:
    key = "parts" if "parts" in element else "content"
    return key, element[key] if isinstance(element.get(key), list) else []


def _is_result(piece: Json) -> bool:
    names = "toolResult", "functionResponse", "function_response"
    return piece.get("type") == "tool_result" or not piece.keys().isdisjoint(names)


def _is_gemini_call(piece: Json) -> bool:
    return "functionCall" in piece or "function_call" in piece


def _is_blank(piece: Any) -> bool:
    is_text = isinstance(piece, dict) and piece.get("type", "text") == "text" and "text" in piece
    return is_text and not str(piece["text"] or "").strip() and not piece.keys() & _SIGNATURES


def _wrapped(arguments: Any) -> Json:
    return {"invalid_json": arguments} if arguments else {}


def _without(node: Json, *keys: str) -> Json:
    return {key: value for key, value in node.items() if key not in keys}
