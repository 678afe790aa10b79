"""Converse's content blocks as those of the Messages API, and back again."""

from collections.abc import Iterable, Iterator

from context_guard.apis import wire
from context_guard.apis.edits import REMOVED
from context_guard.apis.sizer import texts
from context_guard.apis.wire import Json

_ORIGINAL = "converse_metadata"
"""The sizer takes no field with "metadata" in its name for text that the model sees."""


def as_messages(blocks: Iterable[Json], *, reversibly: bool = False) -> list[Json]:
    """A cache point moves from request to request, so it becomes a mark on the block before it."""
    converted: list[Json] = []
    for block in blocks:
        if "cachePoint" not in block:
            converted.append(
                _converted(block, reversibly) | ({_ORIGINAL: block} if reversibly else {})
            )
        elif converted:
            converted[-1]["cache_control"] = block
    return converted


def as_converse(blocks: Iterable[Json]) -> Iterator[Json]:
    for block in blocks:
        original = block.get(_ORIGINAL)
        unchanged = original and _converted(original, reversibly=True).items() <= block.items()
        yield original if original and unchanged else _edited(original or {}, block)
        if "cache_control" in block:
            yield block["cache_control"]


def _edited(original: Json, block: Json) -> Json:
    match original:
        case {"toolResult": result}:
            return {"toolResult": result | {"content": [*as_converse(block["content"])]}}
        case {"toolUse": use}:
            return {"toolUse": use | {"input": block["input"]}}
        case {"reasoningContent": _}:
            return {"reasoningContent": {"reasoningText": {"text": REMOVED}}}
        case {"guardContent": {"text": guarded}}:  # The guardrail has to see what is left of it.
            return {"guardContent": {"text": guarded | {"text": block["text"]}}}
    return {"text": block["text"]}


def _converted(block: Json, reversibly: bool) -> Json:
    match block:
        case {"text": str(text)} | {"guardContent": {"text": {"text": str(text)}}}:
            return {"type": "text", "text": text}
        case {"citationsContent": cited}:
            text = "\n".join(texts(cited.get("content")))
            return {"type": "text", "text": text, "citations": cited.get("citations")}
        case {"json": value}:
            return {"type": "text", "text": wire.dump(value).decode()}
        case {"toolUse": use}:
            names = {"id": use.get("toolUseId"), "name": use.get("name")}
            return {"type": "tool_use", **names, "input": use.get("input")}
        case {"toolResult": result}:
            content = as_messages(wire.array(result, "content"), reversibly=reversibly)
            return {
                "type": "tool_result",
                "tool_use_id": result.get("toolUseId"),
                "is_error": result.get("status") == "error",
                "content": content,
            }
        case {"reasoningContent": {"reasoningText": thought}}:
            signed = {"signature": thought.get("signature")}
            return {"type": "thinking", "thinking": thought.get("text"), **signed}
        case {"reasoningContent": {"redactedContent": sealed}}:
            return {"type": "redacted_thinking", "data": sealed}
        case {"image": media} | {"document": media} | {"video": media} | {"audio": media}:
            data = media["source"].get("bytes") or wire.dump(media["source"]).decode()
            return {"type": "image" if "image" in block else "document", "source": {"data": data}}
    return block | {"type": "other"}
