"""Reading the replies of the Gemini API."""

import re
from typing import Any

from context_guard.apis import base, wire
from context_guard.apis.errors import read_error
from context_guard.apis.gemini.request import items_of, spoken
from context_guard.apis.replies import hash_of_calls, longest_line_hash
from context_guard.apis.sse import SSE
from context_guard.apis.wire import Json
from context_guard.core.items import Part, TokensByKind
from context_guard.core.model import Failure, Outcome, Reply, Usage


class GeminiReader(base.Reader):
    notable = re.compile(rb'"(?:finishReason|error)"')

    def event(self, event: Json) -> Outcome | None:
        if event.get("error"):
            return read_error(event)
        finished = candidate_of(event).get("finishReason")
        # Otherwise the usage follows in a chunk of its own.
        return self.end() if finished and _usage_of(event).get("promptTokenCount") else None

    def end(self) -> Outcome | None:
        """Its chunks are few and large, so all are parsed."""
        payloads = filter(None, map(SSE.data, SSE.split(self.transcript.kept)))
        chunks = [
            wire.parse_object(payload) for payload in payloads if payload.rstrip()[-1:] == b"}"
        ]
        return (
            self.whole(chunks) if any(candidate_of(c).get("finishReason") for c in chunks) else None
        )

    def whole(self, body: Any) -> Outcome:
        chunks = body if isinstance(body, list) else [body]
        if chunks[-1].get("error"):
            return read_error(chunks[-1])
        if base.OWN_MARK in str(unwrapped(chunks[-1]).get("responseId")):
            return Failure()
        usage = next(filter(None, map(_usage_of, reversed(chunks))), {})
        parts = [part for chunk in chunks for part in parts_of(chunk)]
        text = "".join(spoken({"parts": parts}))
        others = [part for part in parts if "text" not in part]
        items = items_of({"role": "model", "parts": [{"text": text}, *others]}, self.sizer)
        arguments = [part["functionCall"].get("args") for part in others if "functionCall" in part]
        counts = wire.count(usage, "promptTokenCount"), wire.count(usage, "candidatesTokenCount")
        return Reply(
            Usage(*counts, wire.count_if_given(usage, "cachedContentTokenCount")),
            TokensByKind.of(items),
            several_passes=any(item.part is Part.HOSTED and item.tokens for item in items),
            calls=hash_of_calls(wire.dump(arguments).decode() if arguments else ""),
            summary_line_hash=longest_line_hash(text),
        )


def unwrapped(chunk: Json) -> Json:
    return chunk.get("response") or chunk


def candidate_of(chunk: Json) -> Json:
    return dict(*wire.array(unwrapped(chunk), "candidates")[:1])


def parts_of(chunk: Json) -> list[Json]:
    return wire.array(candidate_of(chunk).get("content") or {}, "parts")


def _usage_of(chunk: Json) -> Json:
    return unwrapped(chunk).get("usageMetadata") or {}
