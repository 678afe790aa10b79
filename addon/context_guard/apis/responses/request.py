"""The requests of the Responses API."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from context_guard.apis import base, wire
from context_guard.apis.base import Head
from context_guard.apis.edits import (
    NOT_KEPT,
    REMOVED,
    Content,
    Edit,
    Edits,
    contents_of,
    edited_content,
)
from context_guard.apis.replies import longest_line_hash
from context_guard.apis.sizer import (
    FRAMING,
    Sizer,
    caller_of,
    json_text,
    opaque_tokens,
    texts,
    tool_name,
    visible_texts,
)
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import Item, Part, Purpose, ignoring_before_summary, is_reply
from context_guard.core.model import Kind, Request
from context_guard.estimate.families import Family
from context_guard.estimate.media import ATTACHMENT_TOKENS, image_tokens

CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}

_OUTPUTS = "function_call_output", "custom_tool_call_output"
_CLIENT_CALLS = "computer_call", "local_shell_call", "shell_call", "apply_patch_call"
_ROLES = {"user": Part.USER, "developer": Part.INSTRUCTIONS, "system": Part.INSTRUCTIONS}
_SETTINGS = "configuration_update", "mcp_list_tools"
_STREAMS = "stdout", "stderr"
_TRIGGER = Item(1, Part.INSTRUCTIONS, FRAMING, 0, uncuttable=True, purpose=Purpose.SETTING)
_OWN_REPLY = Item(2, Part.ASSISTANT, 0, 0, uncuttable=True, purpose=Purpose.NOTICE)
"""A reference to a notice. Vercel's AI SDK sends one when it takes a reply to be stored."""


class ResponsesRequests(base.Requests):
    history = ("input",)
    output_keys = ("max_output_tokens",)
    results_follow_calls = False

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
        triggered = any(item.key == _TRIGGER.key for item in request.items[-8:])
        kind = Kind.COMPACTION if triggered else request.kind
        compacts = fields.get("context_management")
        return replace(
            request,
            items=ignoring_before_summary(request.items) if compacts else request.items,
            preamble=preamble,
            kind=Kind.SIDE if fields.get("generate") is False else kind,
            max_output=wire.output_limit(fields, *self.output_keys),
            parent=wire.identifier(parent) if parent else None,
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
        if kind == "shell_call_output":
            return [_printed(element)]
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
        elif kind == "shell_call_output" and first.text:
            element["output"] = [run | dict.fromkeys(_STREAMS, "") for run in element["output"]]
            element["output"][0]["stdout"] = first.text
        elif kind in (*_OUTPUTS, "message"):
            field = "content" if kind == "message" else "output"
            text_type = "output_text" if by_the_model else "input_text"
            element[field] = edited_content(element[field], edits, text_type)
        return element

    def with_reasoning(self, reply: Json) -> list[Json]:
        text = [{"type": "reasoning_text", "text": NOT_KEPT}]
        thought = {"type": "reasoning", "summary": [], "content": text}
        return [reply] if reply.get("type") == "reasoning" else [thought, reply]

    def instructions(self, fields: Json) -> list[str]:
        return texts(fields.get("instructions"))


def conversation_of(fields: Json) -> object:
    conversation = fields.get("conversation")
    return conversation.get("id") if isinstance(conversation, dict) else conversation


def items_of(element: Json, sizer: Sizer) -> Sequence[Item]:
    items = _items(element, sizer)
    if not (items and element.get("id")) or items[0].part is Part.REASONING:
        return items
    if is_reply(items[0]) or items[0].purpose is Purpose.NEEDED:
        return [replace(items[0], has_server_id=True), *items[1:]]
    return items


def _items(element: Json, sizer: Sizer) -> Sequence[Item]:
    kind, call = element.get("type") or "message", element.get("call_id") or ""
    if kind in _OUTPUTS:
        return sizer.content(Part.OUTPUT, element, "output", FRAMING, call=call)
    if kind in CALL_FIELDS:
        arguments = element.get(CALL_FIELDS[kind]) or ""
        tool = tool_name(element.get("name") or "", element.get("namespace"))
        ids = {"call": call, "caller": caller_of(element)}
        return [sizer.call(element, arguments, 2 * FRAMING, tool, **ids)]
    if kind == "shell_call":
        commands = json_text(element.get("action"))
        return [sizer.call(element, commands, 2 * FRAMING, kind, call=call, uncuttable=True)]
    if kind == "shell_call_output" and element.get("output"):
        return [sizer.text(Part.OUTPUT, element, _printed(element), 2 * FRAMING, call=call)]
    if kind == "reasoning":
        if blob := element.get("encrypted_content"):
            return [sizer.item(Part.REASONING, element, sizer.sealed(blob))]
        return sizer.content(Part.REASONING, element, "content", 0)[:1]
    if kind == "message" and "content" in element:
        part = _ROLES.get(element.get("role") or "", Part.ASSISTANT)
        if part is Part.USER:  # Codex gives a message that is sent again a new id and time.
            element = {key: element[key] for key in element if key in ("type", "role", "content")}
        return sizer.content(part, element, "content", FRAMING)
    return _rare_items(kind, element, sizer)


def _printed(output: Json) -> str:
    runs = wire.array(output, "output")
    return "\n".join(run[stream] for run in runs for stream in _STREAMS if run.get(stream))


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
        tokens = sizer.attachment(element["output"]).tokens
        return [sizer.item(Part.OUTPUT, element, tokens, call=call, uncuttable=True)]

    part, own = _role_of(kind, element)
    tokens = FRAMING + opaque_tokens(element)
    item = sizer.item(part, element, tokens, tool=kind, uncuttable=True, **({"call": call} | own))
    if part is Part.SUMMARY and (line := longest_line_hash(element.get("encrypted_content") or "")):
        item = replace(item, key=line)  # The same as in the reply that brought it.
    return [item]


def _role_of(kind: str, element: Json) -> tuple[Part, dict[str, Any]]:
    """The part that a rare item plays, and what ties it to others."""
    approval = element.get("approval_request_id") or ""
    if kind == "mcp_approval_request":
        return Part.CALL, {"call": element.get("id") or ""}
    if kind == "mcp_approval_response":  # If no call follows an approval, the server makes it.
        return Part.OUTPUT, {"call": approval, "awaits": bool(element.get("approve"))}
    if kind == "mcp_call":
        return Part.HOSTED, {"call": approval}
    if kind == "program":
        return Part.HOSTED, {"awaits": True}
    if kind.startswith("compaction"):
        return Part.SUMMARY, {}
    if not kind.endswith(("_call", "_output")):
        purpose = Purpose.SETTING if kind in _SETTINGS else Purpose.NEEDED
        return Part.INSTRUCTIONS, {"purpose": purpose}
    own = {"purpose": Purpose.NEEDED} if kind.startswith("tool_search") else {}
    if kind.removesuffix("_output") in _CLIENT_CALLS or element.get("execution") == "client":
        return Part.CALL if kind.endswith("_call") else Part.OUTPUT, own
    return Part.HOSTED, own
