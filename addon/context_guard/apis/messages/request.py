"""The requests of the Messages API. Each block of a message is an item."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from msgspec.structs import replace

from context_guard.apis import base, wire
from context_guard.apis.base import Head
from context_guard.apis.edits import (
    REMOVED,
    Content,
    Edits,
    contents_of,
    edited_content,
    text_part,
    with_neighbours_joined,
)
from context_guard.apis.sizer import (
    FRAMING,
    Sizer,
    caller_of,
    is_attachment,
    json_text,
    opaque_tokens,
    texts,
    visible_texts,
)
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import (
    Item,
    Part,
    Purpose,
    ignoring_before_summary,
    start_of_turn,
)
from context_guard.core.model import Kind, Request
from context_guard.estimate.families import Family
from context_guard.estimate.media import signature_tokens
from context_guard.estimate.text import text_tokens

_ROLES = {"user": Part.USER, "assistant": Part.ASSISTANT, "system": Part.INSTRUCTIONS}
_PURPOSES = {
    **dict.fromkeys(("tool_addition", "tool_removal"), Purpose.SETTING),
    **dict.fromkeys(("document", "search_result", "compaction"), Purpose.NONE),
}


class MessagesRequests(base.Requests):
    history = ("messages",)
    output_keys = ("max_tokens",)

    def items(self, element: Json, sizer: Sizer) -> Sequence[Item]:
        return items_of(element, sizer)

    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        if "messages" not in fields:
            raise Unreadable("it has no messages")
        if head.model and "/anthropic/" not in head.path:
            raise Unreadable("it is for another publisher's model on Vertex")
        managing = wire.array(fields.get("context_management") or {}, "edits")
        clears = [edit for edit in managing if edit.get("keep") != "all"]
        forgets = sizer.family.forgets_reasoning and len(clears) == len(managing)
        items = ignoring_before_summary(request.items)
        if forgets or any(item.caller for item in items):
            items = tuple(_as_counted(items, forgets_reasoning=forgets))
        betas = head.headers.get("anthropic-beta"), fields.get("anthropic_beta")
        thread = fields.get("thread") or {}
        parent = thread.get("previous_message_id")
        return replace(
            request,
            items=items,
            parent=wire.identifier(parent) if parent else None,
            replayable=bool(thread),
            stores_preamble=bool(thread),
            pruned=bool(clears),
            preamble=sizer.preamble(fields.get("system"), wire.array(fields, "tools")),
            kind=Kind.COMPACTION if fields.get("compaction") else request.kind,
            max_output=wire.output_limit(fields, *self.output_keys),
            opens_turn_with_reasoning=(fields.get("thinking") or {}).get("type") == "enabled",
            long_context="context-1m" in str(betas),
            self_managed=any(str(edit.get("type")).startswith("compact") for edit in managing),
        )

    def contents(self, element: Json) -> Sequence[Content]:
        return [content for block in _blocks(element) for content in _contents(block)]

    def rewrite(self, element: Json, edits: Edits, family: Family) -> Json:
        rest, blocks = iter(edits), []
        for block in _blocks(element):
            first, *_ = on_block = [*islice(rest, len(_contents(block)))]
            if first and first.omit:
                # DeepSeek refuses a call that comes back with no thinking at all.
                if family.wants_reasoning and block["type"] == "thinking":
                    blocks.append(block | {"thinking": ""})
                continue
            if block["type"] == "tool_result" and any(on_block):
                block["content"] = edited_content(block.get("content"), on_block, "text")
            elif first and first.text and block["type"] == "tool_use":
                block["input"] = {"shortened": first.text}
            elif first and block["type"] == "text":
                block["text"] = first.text or block["text"]
                block.pop("citations", None)  # Their sources may be gone.
            elif first and first.text:
                block = text_part(first.text, "text", block)
            blocks.append(block)
        # Leaving the message out could put its neighbours in an order that the API refuses.
        return element | {"content": blocks or [{"type": "text", "text": REMOVED}]}

    def with_reasoning(self, reply: Json) -> list[Json]:
        kinds = {block.get("type") for block in _blocks(reply)}
        thought = {"type": "thinking", "thinking": "", "signature": ""}
        lacks_it = "tool_use" in kinds and "thinking" not in kinds
        return [reply | {"content": [thought, *_blocks(reply)]} if lacks_it else reply]

    def joined(self, elements: list[Json]) -> list[Json]:
        """A system message follows the user's turn, precedes the model's, and is never merged."""
        runs = groupby(elements, lambda message: message["role"] == "assistant")
        ordered = (m for _, run in runs for m in sorted(run, key=lambda m: m["role"] == "system"))
        return with_neighbours_joined(
            ordered, lambda one, other: one["role"] == other["role"] != "system", "content"
        )

    def instructions(self, fields: Json) -> list[str]:
        return texts(fields.get("system"))


def items_of(message: Json, sizer: Sizer) -> list[Item]:
    part, framing = _ROLES[message["role"]], sizer.family.tool_framing
    items: list[Item] = []
    for block in _blocks(message):
        kind = block["type"]
        opening = 0 if items else FRAMING
        if kind == "text":
            source = block | {"role": message["role"]}
            items.append(
                sizer.text(part, source, block["text"], opening, cites=bool(block.get("citations")))
            )
        elif kind == "tool_result":
            items += _output(block, opening + framing, sizer)
        elif kind == "tool_use":
            ids = {"call": block.get("id") or "", "caller": caller_of(block)}
            arguments, tool = json_text(block.get("input")), wire.label(block.get("name") or "")
            items.append(sizer.call(block, arguments, opening + framing, tool, **ids))
        elif kind.endswith("thinking"):
            sealed = signature_tokens(block.get("signature") or block.get("data") or "")
            tokens = max(sealed, text_tokens(block.get("thinking") or ""))
            items.append(sizer.item(Part.REASONING, block, tokens))
        elif is_attachment(block):
            items.append(sizer.attachment(block))
        else:
            items.append(_rare_item(kind, block, part, sizer))
    if "clear_at" in message:
        return [replace(item, tokens=0, purpose=Purpose.IGNORED) for item in items]
    if "output_config" in message:
        return [replace(item, purpose=Purpose.SETTING) for item in items]
    return items


def _output(block: Json, framing: int, sizer: Sizer) -> list[Item]:
    purpose = Purpose.ERROR if block.get("is_error") else Purpose.NONE
    if any(part.get("type") == "tool_reference" for part in _blocks(block)):
        purpose = Purpose.NEEDED
    call, running = block.get("tool_use_id") or "", block.get("status") == "running"
    own: dict[str, Any] = {"call": call, "purpose": purpose, "awaits": running}
    return sizer.content(Part.OUTPUT, block, "content", framing, **own)


def _contents(block: Json) -> list[Content]:
    if block["type"] == "tool_result":
        return contents_of(block.get("content"))
    if block["type"] == "tool_use":
        return [wire.dump(block.get("input")).decode()]
    return [block if is_attachment(block) else block.get("text") or "\n".join(visible_texts(block))]


def _as_counted(items: Sequence[Item], *, forgets_reasoning: bool) -> Iterator[Item]:
    """The model sees no results of a program's calls, and on some models no earlier reasoning."""
    turn = start_of_turn(items) if forgets_reasoning else 0
    for_a_program = {item.call for item in items if item.caller}
    for at, item in enumerate(items):
        forgotten = at < turn and item.part is Part.REASONING
        unseen = item.part is Part.OUTPUT and item.call in for_a_program
        yield replace(item, tokens=0) if forgotten or unseen else item


def _rare_item(kind: str, block: Json, part: Part, sizer: Sizer) -> Item:
    own: dict[str, Any] = {"purpose": _PURPOSES.get(kind, Purpose.NEEDED)}
    if kind.endswith("tool_use"):
        name = wire.label(block.get("name") or "")
        part, own = Part.HOSTED, {"call": str(block.get("id") or ""), "tool": name, "awaits": True}
    elif kind.endswith("tool_result"):
        purpose = Purpose.NEEDED if kind.startswith("tool_search") else Purpose.NONE
        part, own = Part.HOSTED, {"call": str(block.get("tool_use_id") or ""), "purpose": purpose}
    elif kind == "compaction" and block.get("content"):  # Without content it failed.
        part = Part.SUMMARY
    return sizer.item(part, block, opaque_tokens(block), uncuttable=True, **own)


def _blocks(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
