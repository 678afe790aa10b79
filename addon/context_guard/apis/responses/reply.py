"""Reading the replies of the Responses API."""

import re
from collections.abc import Sequence

from context_guard.apis import base, wire
from context_guard.apis.errors import read_error
from context_guard.apis.replies import hash_of_calls, longest_line_hash
from context_guard.apis.responses.answer import SYNTHETIC, message_events, message_text
from context_guard.apis.responses.request import CALL_FIELDS, items_of
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json
from context_guard.core.items import Part, TokensByKind
from context_guard.core.model import Failure, Outcome, Reply, Usage

_ENDINGS = "response.completed", "response.incomplete", "response.failed"


class ResponsesReader(base.Reader):
    notable = re.compile(rb'"(?:response(?:\.output_item\.done)?|error)"')

    def __init__(self, sizer: Sizer) -> None:
        super().__init__(sizer)
        self._output: list[Json] = []

    def event(self, event: Json) -> Outcome | None:
        kind = event.get("type")
        if kind == "response.created":
            self.opened, self.id = True, event["response"].get("id") or ""
        elif kind == "response.output_item.done":
            self._output.append(event["item"])
        elif kind in _ENDINGS:
            return self.whole(event["response"])
        elif kind == "error" or (kind is None and event.get("error")):
            return read_error(event, event.get("status"))
        return None

    def passing_line(self, text: str) -> Sequence[Json]:
        # Codex folds away an answer that has no phase if a message follows, so this one repeats it.
        answer = message_text([e for e in self._output[-1:] if not e.get("phase")])
        # An item that is never `done` is shown, but does not enter the history.
        added, _, delta, *_ = message_events(f"{answer}\n\n{text}".lstrip())
        return added, delta

    def whole(self, body: Json) -> Outcome:
        if body.get("metadata") == SYNTHETIC:
            return Failure()
        if body.get("error"):
            return read_error(body)
        if body.get("status") in ("failed", "cancelled", "queued", "in_progress"):
            return Failure()
        # The ChatGPT backend leaves `output` empty once it has streamed the items.
        output = self._output or wire.array(body, "output")
        usage = body.get("usage") or {}
        if reasoning := wire.count(usage.get("output_tokens_details") or {}, "reasoning_tokens"):
            blobs = [e.get("encrypted_content") for e in output if e.get("type") == "reasoning"]
            self.sizer.on_reasoning([blob for blob in blobs if blob], reasoning)
        items = [item for element in output for item in items_of(element, self.sizer)]
        summary = next((item.key for item in items if item.part is Part.SUMMARY), 0)
        arguments = [
            e.get(CALL_FIELDS[e["type"]]) or "" for e in output if e.get("type") in CALL_FIELDS
        ]
        cached = wire.count_if_given(usage.get("input_tokens_details"), "cached_tokens")
        return Reply(
            Usage(wire.count(usage, "input_tokens"), wire.count(usage, "output_tokens"), cached),
            TokensByKind.of(items),
            wire.identifier(body["id"]) if body.get("id") else "",
            several_passes=any(
                i.part is Part.HOSTED or (i.part is Part.IMAGE and i.uncuttable) for i in items
            ),
            ran_out=body.get("status") == "incomplete" or _at_llamas_wall(usage),
            compacted=bool(summary),
            calls=hash_of_calls("".join(arguments)),
            asks_recall=any(item.asks_recall for item in items),
            tools={item.call: item.tool for item in items if item.part is Part.CALL},
            summary_line_hash=summary or longest_line_hash(message_text(output)),
        )


def _at_llamas_wall(usage: Json) -> bool:
    """llama-server calls such a reply completed. It alone gives no details of the output."""
    total = wire.count(usage, "total_tokens")
    return "output_tokens_details" not in usage and total.bit_count() == 1
