"""Reading the replies of the Messages API."""

import re

from context_guard.apis import base, wire
from context_guard.apis.errors import plausible_limit, read_error
from context_guard.apis.messages.request import items_of
from context_guard.apis.purposes import RECALL_PREFIX
from context_guard.apis.replies import (
    WINDOW_EXCEEDED,
    hash_of_calls,
    longest_line_hash,
    streamed_text,
)
from context_guard.apis.sizer import Sizer, texts
from context_guard.apis.wire import Json
from context_guard.core.items import Part, TokensByKind
from context_guard.core.model import Failure, Outcome, Refusal, Reply, Usage

_INPUT_KEYS = "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"
_OWN_PASSES = "message", "fallback_message"
_FILLED = {"text": ["text"], "thinking": ["thinking", "signature"], "compaction": ["content"]}


class MessagesReader(base.Reader):
    notable = re.compile(rb'"(?:message_|content_block"|error")')

    def __init__(self, sizer: Sizer) -> None:
        super().__init__(sizer)
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: list[Json] = []

    def event(self, event: Json) -> Outcome | None:
        kind = event.get("type")
        if kind == "message_start":
            self.opened, self._message = True, event["message"]
            self._usage = self._message.get("usage") or {}
        elif kind == "content_block_start":
            self._blocks.append(event["content_block"])
        elif kind == "message_delta":
            self._update({key: n for key, n in (event.get("usage") or {}).items() if n})
            self._message |= event.get("delta") or {}
            if self._message.get("stop_reason") == WINDOW_EXCEEDED:
                return self._streamed()
        elif kind == "message_stop":
            return self._streamed()
        elif kind == "error":
            return read_error(event)
        return None

    def whole(self, body: Json, arguments: str = "") -> Outcome:
        if body.get("error"):
            return read_error(body)
        if base.OWN_MARK in str(body.get("id")):
            return Failure()
        blocks, reported = wire.array(body, "content"), body.get("usage") or {}
        # The top level adds up every pass; the last one is what the context holds.
        passes = [p for p in wire.array(reported, "iterations") if p.get("type") in _OWN_PASSES]
        last = passes[-1] if passes else reported
        usage = Usage(
            sum(wire.count(last, key) for key in _INPUT_KEYS),
            wire.count(last, "output_tokens"),
            wire.count_if_given(last, "cache_read_input_tokens"),
        )
        if body.get("stop_reason") == WINDOW_EXCEEDED:
            limit = usage.total if usage.output and plausible_limit(usage.total) else None
            return Refusal(limit=limit, after_output=bool(self._blocks or usage.output))
        streamed = [{"type": "text", "text": arguments}] if arguments else []
        items = items_of({"role": "assistant", "content": blocks + streamed}, self.sizer)
        inputs = [block["input"] for block in blocks if block.get("input")]
        kinds = {block["type"] for block in blocks}
        return Reply(
            usage,
            TokensByKind.of(items),
            wire.identifier(body["id"]) if body.get("id") else "",
            asks_recall=RECALL_PREFIX in arguments or any(item.asks_recall for item in items),
            tools={item.call: item.tool for item in items if item.part is Part.CALL},
            several_passes=not passes and any(kind.endswith("_tool_result") for kind in kinds),
            compacted=any(item.part is Part.SUMMARY for item in items),
            ran_out=body.get("stop_reason") == "max_tokens",
            calls=hash_of_calls(arguments or (wire.dump(inputs).decode() if inputs else "")),
            summary_line_hash=longest_line_hash("\n".join(texts(blocks))),
        )

    def _update(self, usage: Json) -> None:
        late = sum(wire.count(usage, key) for key in _INPUT_KEYS[1:] if not self._usage.get(key))
        if late and "input_tokens" not in usage:
            # Some servers give the whole input at the start, and its cached share only at the end.
            usage["input_tokens"] = max(0, wire.count(self._usage, "input_tokens") - late)
        self._usage |= usage

    def _streamed(self) -> Outcome:
        """The blocks all began empty, and what streamed into them is in the transcript."""
        kinds, events = {block["type"] for block in self._blocks}, self.events_so_far()
        blocks = [block for block in self._blocks if block["type"] not in _FILLED]
        for kind in kinds & _FILLED.keys():
            filling = {key: streamed_text(events, key) for key in _FILLED[kind]}
            blocks.append({"type": kind, **filling})
        calls = any(kind.endswith("tool_use") for kind in kinds)
        arguments = streamed_text(events, "partial_json") if calls else ""
        return self.whole(self._message | {"usage": self._usage, "content": blocks}, arguments)
