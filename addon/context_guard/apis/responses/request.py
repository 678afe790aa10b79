"""The requests of the Responses API."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from context_guard.apis import base, cuts, wire
from context_guard.apis.base import Elements, Head
from context_guard.apis.replies import longest_quote
from context_guard.apis.sizer import FRAMING, Sizer, opaque_tokens, texts, tool_name
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import DROP, FROM_THE_MODEL, Changes, Item, Part
from context_guard.core.model import Kind, Request
from context_guard.estimate.media import ATTACHMENT_TOKENS, image_tokens
from context_guard.estimate.text import text_tokens

CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}

_OUTPUTS = "function_call_output", "custom_tool_call_output"
_CLIENT_CALLS = "computer_call", "local_shell_call", "shell_call", "apply_patch_call"
_ROLES = {"user": Part.USER, "developer": Part.INSTRUCTIONS, "system": Part.INSTRUCTIONS}
_TRIGGER = Item(1, Part.INSTRUCTIONS, FRAMING, 0)
_OWN_REPLY = Item(2, Part.ASSISTANT, 0, 0)
"""A reference to a notice. Vercel's AI SDK sends one when it takes a reply to be stored."""


class ResponsesRequests(base.Requests):
    history = ("input",)
    first_keys = "type|role|id"

    def items(self, element: Json, sizer: Sizer) -> Sequence[Item]:
        return items_of(element, sizer)

    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        if "input" not in fields and "model" not in fields:
            raise Unreadable("it has neither input nor model")
        preamble = sizer.preamble(fields.get("instructions"), wire.array(fields, "tools"))
        if stored := fields.get("prompt"):
            preamble = [*preamble, sizer.item(Part.FILE, stored, ATTACHMENT_TOKENS)]
        parent = fields.get("previous_response_id") or conversation_of(fields)
        managed = fields.get("truncation") == "auto" or bool(fields.get("context_management"))
        kind = Kind.COMPACTION if _TRIGGER in request.items[-8:] else request.kind
        return replace(
            request,
            preamble=preamble,
            kind=Kind.SIDE if fields.get("generate") is False else kind,
            max_output=wire.output_limit(fields, "max_output_tokens"),
            parent=wire.identifier(parent) if parent else None,
            cites_notice=_OWN_REPLY in request.items,
            judged_whole=not managed,
            self_managed=managed,
            pruned=managed,
        )

    def changed(
        self, elements: Elements, changes: Changes, load: Callable[[int], Json]
    ) -> Iterator[tuple[int, Json | None]]:
        orphaned = False
        for at, items in enumerate(elements):
            orphaned = orphaned and bool(items) and items[0].part in FROM_THE_MODEL
            if _OWN_REPLY in items:
                yield at, None
            elif orphaned or any(item.key in changes for item in items):
                element = self.change(load(at), items, changes)
                if element and orphaned and items[0].part in (Part.ASSISTANT, Part.CALL):
                    element.pop("id", None)  # With one, it is refused without its reasoning.
                orphaned = orphaned or items[0].part is Part.REASONING
                yield at, element

    def change(self, element: Json, items: Sequence[Item], changes: Changes) -> Json | None:
        first, kind = items[0], element.get("type") or "message"
        keep = changes.get(first.key)
        if keep == DROP:
            return None
        if keep and (field := CALL_FIELDS.get(kind)):
            element[field] = cuts.changed_arguments(element[field], first, keep)
        elif kind in (*_OUTPUTS, "message"):
            field = "content" if kind == "message" else "output"
            element[field] = cuts.changed_content(element[field], items, changes, "input_text")
        return element

    def instructions(self, fields: Json) -> list[str]:
        return texts(fields.get("instructions"))


def conversation_of(fields: Json) -> object:
    conversation = fields.get("conversation")
    return conversation.get("id") if isinstance(conversation, dict) else conversation


def items_of(element: Json, sizer: Sizer) -> Sequence[Item]:
    kind = element.get("type") or "message"
    if kind in _OUTPUTS:
        return sizer.content(Part.OUTPUT, element, "output", FRAMING, element.get("call_id") or "")
    if kind in CALL_FIELDS:
        tokens = 2 * FRAMING + text_tokens(element.get(CALL_FIELDS[kind]) or "")
        tool = tool_name(element.get("name") or "", element.get("namespace"))
        return [sizer.item(Part.CALL, element, tokens, element.get("call_id") or "", tool)]
    if kind == "reasoning":
        if blob := element.get("encrypted_content"):
            return [sizer.item(Part.REASONING, element, sizer.sealed(blob))]
        return sizer.content(Part.REASONING, element, "content", 0)[:1]
    if kind == "message" and "content" in element:
        part = _ROLES.get(element.get("role") or "", Part.ASSISTANT)
        return sizer.content(part, element, "content", FRAMING)
    return _rare_items(kind, element, sizer)


def _rare_items(kind: str, element: Json, sizer: Sizer) -> Sequence[Item]:
    call = element.get("call_id") or ""
    if kind == "compaction_trigger":
        return [_TRIGGER]
    if kind == "additional_tools":
        return sizer.definitions(wire.array(element, "tools"))
    if kind in ("item_reference", "message"):  # A bare id refers to a stored item.
        if str(element.get("id")).startswith(f"msg_{base.OWN_MARK}"):
            return [_OWN_REPLY]
        return [sizer.item(Part.FILE, element, ATTACHMENT_TOKENS)]
    if kind == "image_generation_call":
        tokens = image_tokens(element.get("result") or "")
        return [sizer.item(Part.IMAGE, element, tokens, rigid=True)]
    if kind == "computer_call_output":
        screen = sizer.attachment(element["output"], 0)
        return [sizer.item(Part.OUTPUT, element, screen.tokens if screen else 0, call, rigid=True)]

    by_client = (
        kind.removesuffix("_output") in _CLIENT_CALLS or element.get("execution") == "client"
    )
    if kind.endswith(("_call", "_output")):
        part = (
            Part.HOSTED if not by_client else Part.CALL if kind.endswith("_call") else Part.OUTPUT
        )
    else:
        part = Part.SUMMARY if kind.startswith("compaction") else Part.INSTRUCTIONS
    item = sizer.item(part, element, FRAMING + opaque_tokens(element), call, kind, rigid=True)
    if part is Part.SUMMARY and (quote := longest_quote(element.get("encrypted_content") or "")):
        item = replace(item, key=quote)  # The same as in the reply that brought it.
    return [item]
