"""The requests of Chat Completions. A message is its reasoning, its content and its calls."""

from collections.abc import Sequence

from msgspec.structs import replace

from context_guard.apis import base, wire
from context_guard.apis.base import Head
from context_guard.apis.edits import (
    REMOVED,
    Content,
    Edits,
    contents_of,
    edited_content,
)
from context_guard.apis.sizer import FRAMING, PLACEHOLDER_TOKENS, Sizer, opaque_tokens
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import Item, Part
from context_guard.core.model import Request
from context_guard.estimate.families import Family

REASONING_FIELDS = "reasoning_content", "reasoning"

_ROLES = {
    "user": Part.USER,
    "tool": Part.OUTPUT,
    "function": Part.OUTPUT,
    "system": Part.INSTRUCTIONS,
    "developer": Part.INSTRUCTIONS,
}
_SILENT = [Item(0, Part.ASSISTANT, 0, 0)]


class ChatRequests(base.Requests):
    history = ("messages",)

    def items(self, element: Json, sizer: Sizer) -> Sequence[Item]:
        return items_of(element, sizer)

    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        if not request.items:
            raise Unreadable("it has no messages")
        return replace(
            request,
            preamble=sizer.preamble(None, wire.array(fields, "tools")),
            max_output=wire.output_limit(fields, "max_completion_tokens", "max_tokens"),
        )

    def contents(self, element: Json) -> Sequence[Content]:
        functions = (call.get("function") or {} for call in element.get("tool_calls") or ())
        arguments = [str(function.get("arguments")) for function in functions]
        thought = [""] * bool(_thought(element))
        return [*thought, *contents_of(element.get("content")), *arguments]

    def rewrite(self, element: Json, edits: Edits, family: Family) -> Json | None:
        thinks, calls = bool(_thought(element)), element.get("tool_calls") or []
        on_content, on_calls = (
            edits[thinks : len(edits) - len(calls)],
            edits[len(edits) - len(calls) :],
        )
        if on_content[0] and on_content[0].omit:
            return None
        if thinks and edits[0]:
            # DeepSeek and Kimi refuse a call that comes back with no reasoning at all.
            element |= {field: REMOVED for field in REASONING_FIELDS if element.get(field)}
            element.pop("reasoning_details", None)
        if any(on_content) and "content" in element:
            element["content"] = edited_content(element["content"], on_content, "text")
        for call, edit in zip([*calls], on_calls, strict=True):
            if edit and edit.omit:
                calls.remove(call)
            elif edit and edit.text:  # Some servers parse the arguments, so they stay JSON.
                call["function"]["arguments"] = wire.dump({"shortened": edit.text}).decode()
        if not calls:
            element.pop("tool_calls", None)
        return element if calls or element.get("content") is not None else None


def items_of(message: Json, sizer: Sizer) -> list[Item]:
    part = _ROLES.get(message.get("role") or "", Part.ASSISTANT)
    if part is not Part.ASSISTANT:
        call = message.get("tool_call_id") or ""
        return sizer.content(part, message, "content", FRAMING, call=call)

    items = []
    if thought := _thought(message):
        placeholder = {"placeholder_tokens": PLACEHOLDER_TOKENS}
        items.append(sizer.text(Part.REASONING, thought, thought, 0, **placeholder))
    content = message.get("content")
    items += (
        sizer.content(part, {"assistant": content}, "assistant", FRAMING) if content else _SILENT
    )
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        names = {"call": call.get("id") or "", "tool": wire.label(function.get("name") or "")}
        if isinstance(arguments := function.get("arguments"), str):
            items.append(sizer.text(Part.CALL, call, arguments, 3 * FRAMING, **names))
        else:
            tokens = 3 * FRAMING + opaque_tokens(call)
            items.append(sizer.item(Part.CALL, call, tokens, uncuttable=True, **names))
    return items


def _thought(message: Json) -> str:
    thought = message.get("reasoning_content") or message.get("reasoning")
    return thought if isinstance(thought, str) and message.get("role") not in _ROLES else ""
