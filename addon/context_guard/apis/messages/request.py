"""The requests of the Messages API. Each block of a message is an item."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from context_guard.apis import base, cuts, wire
from context_guard.apis.base import Head
from context_guard.apis.sizer import (
    FRAMING,
    MARKER_TOKENS,
    Sizer,
    json_tokens,
    opaque_tokens,
    texts,
)
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import DROP, Changes, Item, Part, totals, without_old_reasoning
from context_guard.core.model import Kind, Request
from context_guard.estimate.media import signature_tokens
from context_guard.estimate.text import text_tokens

_ROLES = {"user": Part.USER, "assistant": Part.ASSISTANT, "system": Part.INSTRUCTIONS}


class MessagesRequests(base.Requests):
    history = ("messages",)

    def items(self, element: Json, sizer: Sizer) -> Sequence[Item]:
        return items_of(element, sizer)

    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        if "messages" not in fields:
            raise Unreadable("it has no messages")
        if head.model and "/anthropic/" not in head.path:
            raise Unreadable("it is for another publisher's model on Vertex")
        items = request.items
        if totals(items)[Part.SUMMARY]:  # The server ignores everything before its own summary.
            items = items[max(at for at, item in enumerate(items) if item.part is Part.SUMMARY) :]
        edits = wire.array(fields.get("context_management") or {}, "edits")
        clears = [edit for edit in edits if edit.get("keep") != "all"]
        if sizer.family.forgets_reasoning and len(clears) == len(edits):
            items = without_old_reasoning(items)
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
            max_output=wire.output_limit(fields, "max_tokens"),
            long_context="context-1m" in head.headers.get("anthropic-beta", ""),
            self_managed=any(str(edit.get("type")).startswith("compact") for edit in edits),
        )

    def change(self, element: Json, items: Sequence[Item], changes: Changes) -> Json:
        rest, blocks = iter(items), []
        for block in _blocks(element):
            item = next(rest)
            keep = changes.get(item.key)
            if block["type"] == "tool_result":
                own = [item, *islice(rest, _attachments(item, items))]
                if any(i.key in changes for i in own) and keep != DROP:
                    block["content"] = cuts.changed_content(block["content"], own, changes, "text")
            elif keep and item.part is Part.CALL:
                arguments = wire.dump(block["input"]).decode()
                block["input"] = {"shortened": cuts.shorter(arguments, item, keep)}
            elif keep:
                block["text"] = cuts.shorter(block["text"], item, keep)
            if keep != DROP:
                blocks.append(block)
            elif item.part is Part.IMAGE:
                blocks.append(cuts.marker(cuts.NO_IMAGE, "text", block))
        # Leaving the message out could put its neighbours in an order that the API refuses.
        return element | {"content": blocks or [{"type": "text", "text": cuts.REMOVED}]}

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
            items.append(sizer.item(part, source, opening + text_tokens(block["text"])))
        elif kind == "tool_result":
            call = block.get("tool_use_id") or ""
            items += sizer.content(
                Part.OUTPUT, block, "content", opening + framing, call, MARKER_TOKENS
            )
        elif kind == "tool_use":
            tokens = opening + framing + json_tokens(block.get("input"))
            call, tool = block.get("id") or "", wire.label(block.get("name") or "")
            items.append(sizer.item(Part.CALL, block, tokens, call, tool, stub=MARKER_TOKENS))
        elif kind.endswith("thinking"):
            sealed = signature_tokens(block.get("signature") or block.get("data") or "")
            tokens = max(sealed, text_tokens(block.get("thinking") or ""))
            items.append(sizer.item(Part.REASONING, block, tokens))
        else:
            attached = sizer.attachment(block, items[-1].key if items else 0)
            items.append(attached or _rare_item(kind, block, part, sizer))
    return items


def _rare_item(kind: str, block: Json, part: Part, sizer: Sizer) -> Item:
    if kind.endswith(("tool_use", "tool_result")):
        part = Part.HOSTED
    elif kind == "compaction" and block.get(
        "content"
    ):  # Without content it failed, and is ignored.
        part = Part.SUMMARY
    return sizer.item(part, block, opaque_tokens(block), rigid=True)


def _blocks(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _attachments(output: Item, items: Sequence[Item]) -> int:
    return sum(i.call == output.call and i.part in (Part.IMAGE, Part.FILE) for i in items)
