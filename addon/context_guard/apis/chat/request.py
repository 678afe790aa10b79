"""The requests of Chat Completions. A message is its reasoning, its content and its calls."""

from collections.abc import Sequence

from msgspec.structs import replace

from context_guard.apis import base, wire
from context_guard.apis.base import Head
from context_guard.apis.edits import (
    NOT_KEPT,
    REMOVED,
    Content,
    Edits,
    contents_of,
    edited_content,
    with_neighbours_joined,
)
from context_guard.apis.sizer import FRAMING, PLACEHOLDER_TOKENS, Sizer, opaque_tokens
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import Item, Part
from context_guard.core.model import Request
from context_guard.estimate.families import Family

REASONING_FIELDS = "reasoning_content", "reasoning"
SIGNED_FIELDS = "reasoning_details", "thinking_blocks", "reasoning_opaque", "reasoning_text"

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
    output_keys = "max_completion_tokens", "max_tokens"
    attachments_in_outputs = False

    def items(self, element: Json, sizer: Sizer) -> Sequence[Item]:
        return items_of(element, sizer)

    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        if not request.items:
            raise Unreadable("it has no messages")
        return replace(
            request,
            preamble=sizer.preamble(None, wire.array(fields, "tools")),
            max_output=wire.output_limit(fields, *self.output_keys),
        )

    def contents(self, element: Json) -> Sequence[Content]:
        functions = (call.get("function") or {} for call in element.get("tool_calls") or ())
        arguments = [str(function.get("arguments")) for function in functions]
        thought = [""] if _thought(element) else []
        return [*thought, *contents_of(element.get("content")), *arguments]

    def rewrite(self, element: Json, edits: Edits, family: Family) -> Json | None:
        thinks, calls = bool(_thought(element)), element.get("tool_calls") or []
        on_content, on_calls = (
            edits[thinks : len(edits) - len(calls)],
            edits[len(edits) - len(calls) :],
        )
        if thinks and edits[0]:
            # DeepSeek and Kimi refuse a call that comes back with no reasoning at all.
            element |= {field: REMOVED for field in REASONING_FIELDS if element.get(field)}
            element = {key: value for key, value in element.items() if key not in SIGNED_FIELDS}
        if any(on_content):
            element["content"] = edited_content(element.get("content"), on_content, "text")
        for call, edit in zip(calls, on_calls, strict=True):
            if edit and edit.text:  # Some servers parse the arguments, so they stay JSON.
                call["function"]["arguments"] = wire.dump({"shortened": edit.text}).decode()
        return element

    def with_reasoning(self, reply: Json) -> list[Json]:
        given = reply.get("reasoning_content") is not None
        return [reply if given else reply | {"reasoning_content": NOT_KEPT}]

    def joined(self, elements: list[Json]) -> list[Json]:
        """Strict templates refuse two neighbours of one role, and Mistral a user after a tool."""
        bridged: list[Json] = []
        for message in elements:
            if bridged and bridged[-1]["role"] == "tool" and message["role"] != "tool":
                bridged.append({"role": "assistant", "content": REMOVED})
            bridged.append(message)
        return with_neighbours_joined(bridged, _have_one_author, "content")


def _have_one_author(one: Json, other: Json) -> bool:
    return one["role"] == other["role"] != "tool" and one.get("name") == other.get("name")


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
            items.append(sizer.call(call, arguments, 3 * FRAMING, **names))
        else:
            tokens = 3 * FRAMING + opaque_tokens(call)
            items.append(sizer.item(Part.CALL, call, tokens, uncuttable=True, **names))
    return items


def _thought(message: Json) -> str:
    """Its reasoning as text. Gateways add Claude's or Gemini's in fields of their own."""
    if message.get("role") in _ROLES:
        return ""
    thought = message.get("reasoning_content") or message.get("reasoning")
    signed = [message[field] for field in SIGNED_FIELDS if message.get(field)]
    return thought if isinstance(thought, str) and thought else "signed" if signed else ""
