"""The requests of Chat Completions. A message is its reasoning, its content and its calls."""

from collections.abc import Sequence

from msgspec.structs import replace

from context_guard.apis import base, cuts, wire
from context_guard.apis.base import Head
from context_guard.apis.sizer import FRAMING, MARKER_TOKENS, Sizer, opaque_tokens
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import DROP, Changes, Item, Part
from context_guard.core.model import Request
from context_guard.estimate.text import text_tokens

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

    def change(self, element: Json, items: Sequence[Item], changes: Changes) -> Json | None:
        content = [item for item in items if item.part not in (Part.REASONING, Part.CALL)]
        if changes.get(content[0].key) == DROP:
            return None
        if any(item.key in changes for item in content):
            element["content"] = cuts.changed_content(element["content"], content, changes, "text")
        if items[0].part is Part.REASONING and items[0].key in changes:
            # DeepSeek and Kimi refuse a call that comes back with no reasoning at all.
            element |= {field: cuts.REMOVED for field in REASONING_FIELDS if element.get(field)}
            element.pop("reasoning_details", None)
        calls = [item for item in items if item.part is Part.CALL]
        if any(item.key in changes for item in calls):
            pairs = zip(element.pop("tool_calls"), calls, strict=True)
            left = [
                _cut(call, item, changes) for call, item in pairs if changes.get(item.key) != DROP
            ]
            if left:
                element["tool_calls"] = left
            elif not element.get("content"):
                return None
        return element


def items_of(message: Json, sizer: Sizer) -> list[Item]:
    part = _ROLES.get(message.get("role") or "", Part.ASSISTANT)
    if part is not Part.ASSISTANT:
        return sizer.content(part, message, "content", FRAMING, message.get("tool_call_id") or "")

    calls = message.get("tool_calls") or ()
    thought = message.get("reasoning_content") or message.get("reasoning")
    items = []
    if isinstance(thought, str) and thought:
        items.append(sizer.item(Part.REASONING, thought, text_tokens(thought), stub=MARKER_TOKENS))
    content = message.get("content")
    items += (
        sizer.content(part, {"assistant": content}, "assistant", FRAMING) if content else _SILENT
    )
    for call in calls:
        function = call.get("function") or {}
        arguments = function.get("arguments")
        rigid = not isinstance(arguments, str)
        tokens = 3 * FRAMING + (
            opaque_tokens(call) if rigid else text_tokens(function["arguments"])
        )
        tool = wire.label(function.get("name") or "")
        items.append(sizer.item(Part.CALL, call, tokens, call.get("id") or "", tool, rigid=rigid))
    return items


def _cut(call: Json, item: Item, changes: Changes) -> Json:
    if keep := changes.get(item.key):
        function = call["function"]
        function["arguments"] = cuts.changed_arguments(function["arguments"], item, keep)
    return call
