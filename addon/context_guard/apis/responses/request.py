"""The requests of the Responses API."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from context_guard.apis import base, wire
from context_guard.apis.base import Head
from context_guard.apis.edits import REMOVED, Content, Edit, Edits, contents_of, edited_content
from context_guard.apis.replies import longest_line_hash
from context_guard.apis.sizer import FRAMING, Sizer, opaque_tokens, texts, tool_name, visible_texts
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import Item, Part, is_reply
from context_guard.core.model import Kind, Request
from context_guard.estimate.families import Family
from context_guard.estimate.media import ATTACHMENT_TOKENS, image_tokens

CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}

_OUTPUTS = "function_call_output", "custom_tool_call_output"
_CLIENT_CALLS = "computer_call", "local_shell_call", "shell_call", "apply_patch_call"
_ROLES = {"user": Part.USER, "developer": Part.INSTRUCTIONS, "system": Part.INSTRUCTIONS}
_TRIGGER = Item(1, Part.INSTRUCTIONS, FRAMING, 0)
_OWN_REPLY = Item(2, Part.ASSISTANT, 0, 0, uncuttable=True)
"""A reference to a notice. Vercel's AI SDK sends one when it takes a reply to be stored."""


class ResponsesRequests(base.Requests):
    history = ("input",)
    output_keys = ("max_output_tokens",)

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
        kind = Kind.COMPACTION if _holds(request.items[-8:], _TRIGGER) else request.kind
        return replace(
            request,
            preamble=preamble,
            kind=Kind.SIDE if fields.get("generate") is False else kind,
            max_output=wire.output_limit(fields, *self.output_keys),
            parent=wire.identifier(parent) if parent else None,
            cites_notice=_holds(request.items, _OWN_REPLY),
            judged_whole=not managed,
            self_managed=managed,
            pruned=managed,
        )

    def contents(self, element: Json) -> Sequence[Content]:
        kind = element.get("type") or "message"
        if kind in _OUTPUTS or (kind == "message" and "content" in element):
            return contents_of(element.get("content" if kind == "message" else "output"))
        if kind in CALL_FIELDS:
            return [element.get(CALL_FIELDS[kind]) or ""]
        return ["\n".join(visible_texts(element))]

    def rewrite(self, element: Json, edits: Edits, family: Family) -> Json | None:
        kind, first = element.get("type") or "message", edits[0] or Edit()
        if first.omit and kind == "reasoning" and _is_plain_reasoning(element):
            # DeepSeek refuses a call that comes back with no reasoning at all.
            return element | {
                "content": [{"type": "reasoning_text", "text": REMOVED}],
                "summary": [],
            }
        if first.omit:
            return None
        by_the_model = kind in CALL_FIELDS or element.get("role") == "assistant"
        if by_the_model:
            element.pop("id", None)  # With one, it is expected verbatim and with its reasoning.
        if kind in CALL_FIELDS and first.text:
            element[CALL_FIELDS[kind]] = wire.dump({"shortened": first.text}).decode()
        elif kind in (*_OUTPUTS, "message"):
            field = "content" if kind == "message" else "output"
            text_type = "output_text" if by_the_model else "input_text"
            element[field] = edited_content(element[field], edits, text_type)
        return element

    def unknown_upstream(self, sized: Sequence[Sequence[Item]]) -> list[int]:
        return [at for at, items in enumerate(sized) if _holds(items, _OWN_REPLY)]

    def instructions(self, fields: Json) -> list[str]:
        return texts(fields.get("instructions"))


def conversation_of(fields: Json) -> object:
    conversation = fields.get("conversation")
    return conversation.get("id") if isinstance(conversation, dict) else conversation


def items_of(element: Json, sizer: Sizer) -> Sequence[Item]:
    items = _items(element, sizer)
    if element.get("id") and items and is_reply(items[0]) and items[0].part is not Part.REASONING:
        return [replace(items[0], has_server_id=True), *items[1:]]
    return items


def _items(element: Json, sizer: Sizer) -> Sequence[Item]:
    kind, call = element.get("type") or "message", element.get("call_id") or ""
    if kind in _OUTPUTS:
        return sizer.content(Part.OUTPUT, element, "output", FRAMING, call=call)
    if kind in CALL_FIELDS:
        arguments = element.get(CALL_FIELDS[kind]) or ""
        tool = tool_name(element.get("name") or "", element.get("namespace"))
        return [sizer.call(element, arguments, 2 * FRAMING, call=call, tool=tool)]
    if kind == "reasoning":
        if blob := element.get("encrypted_content"):
            return [sizer.item(Part.REASONING, element, sizer.sealed(blob))]
        return sizer.content(Part.REASONING, element, "content", 0)[:1]
    if kind == "message" and "content" in element:
        part = _ROLES.get(element.get("role") or "", Part.ASSISTANT)
        return sizer.content(part, element, "content", FRAMING)
    return _rare_items(kind, element, sizer)


def _holds(items: Sequence[Item], sought: Item) -> bool:
    return sought.key in map(attrgetter("key"), items)


def _is_plain_reasoning(element: Json) -> bool:
    return bool(element.get("content")) and not element.get("encrypted_content")


def _rare_items(kind: str, element: Json, sizer: Sizer) -> Sequence[Item]:
    call = element.get("call_id") or ""
    if kind == "compaction_trigger":
        return [_TRIGGER]
    if kind == "additional_tools":
        return sizer.definitions(wire.array(element, "tools"))
    if kind in ("item_reference", "message"):  # A bare id refers to a stored item.
        if str(element.get("id")).startswith(f"msg_{base.OWN_MARK}"):
            return [_OWN_REPLY]
        return [sizer.item(Part.FILE, element, ATTACHMENT_TOKENS, uncuttable=True)]
    if kind == "image_generation_call":
        tokens = image_tokens(element.get("result") or "")
        return [sizer.item(Part.IMAGE, element, tokens, uncuttable=True)]
    if kind == "computer_call_output":
        tokens = sizer.attachment(element["output"], 0).tokens
        return [sizer.item(Part.OUTPUT, element, tokens, call=call, uncuttable=True)]

    by_client = (
        kind.removesuffix("_output") in _CLIENT_CALLS or element.get("execution") == "client"
    )
    if kind.endswith(("_call", "_output")):
        part = (
            Part.HOSTED if not by_client else Part.CALL if kind.endswith("_call") else Part.OUTPUT
        )
    else:
        part = Part.SUMMARY if kind.startswith("compaction") else Part.INSTRUCTIONS
    tokens = FRAMING + opaque_tokens(element)
    item = sizer.item(part, element, tokens, call=call, tool=kind, uncuttable=True)
    item = replace(item, loads_tools=kind.startswith("tool_search"))
    if part is Part.SUMMARY and (line := longest_line_hash(element.get("encrypted_content") or "")):
        item = replace(item, key=line)  # The same as in the reply that brought it.
    return [item]
