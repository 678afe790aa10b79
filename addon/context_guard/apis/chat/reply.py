"""Reading the replies of Chat Completions."""

import re

from context_guard.apis import base, sse, wire
from context_guard.apis.chat.request import REASONING_FIELDS, items_of
from context_guard.apis.errors import read_error
from context_guard.apis.replies import (
    WINDOW_EXCEEDED,
    hash_of_calls,
    longest_line_hash,
    streamed_text,
)
from context_guard.apis.sizer import Sizer, texts
from context_guard.apis.wire import Json
from context_guard.core.items import TokensByKind
from context_guard.core.model import Failure, Outcome, Refusal, Reply, Usage

_SLACK = 100
_ENDING = 4000
"""The bytes at the end of a stream in which its finish reason is found."""


class ChatReader(base.Reader):
    # With `include_usage` every chunk says `"usage":null`, so look for a key inside it instead.
    # The search stops at each `r`, which is far rarer than a quote.
    notable = re.compile(
        rb'r(?:ompt_tokens|ompt_n|ror|eason"\s*:\s*"%b)"' % WINDOW_EXCEEDED.encode()
    )

    def __init__(self, sizer: Sizer) -> None:
        super().__init__(sizer)
        self._usage: Json = {}

    def event(self, event: Json) -> Outcome | None:
        if event.get("error"):
            return read_error(event)
        self.id, choices = str(event.get("id")), wire.array(event, "choices")
        holders = event, event.get("x_groq") or {}, *choices
        self._usage = next(filter(None, (h.get("usage") for h in holders)), self._usage)
        if timings := event.get("timings"):  # llama-server's, also where no usage was asked for.
            prompt = wire.count(timings, "cache_n") + wire.count(timings, "prompt_n")
            timed = {"prompt_tokens": prompt, "completion_tokens": timings.get("predicted_n")}
            self._usage = event.get("usage") or timed
        reasons = [choice.get("finish_reason") for choice in choices]
        if WINDOW_EXCEEDED in reasons:
            return self._streamed(WINDOW_EXCEEDED)
        # Some servers report usage with every chunk; only that of the last one is final.
        return self._streamed() if all(reasons) and self._usage.get("prompt_tokens") else None

    def end(self) -> Outcome | None:
        transcript = self.transcript.kept
        finished = sse.DONE in transcript or streamed_text(transcript, "finish_reason")
        return self._streamed() if finished else None

    def whole(self, body: Json) -> Outcome:
        if body.get("error"):
            return read_error(body)
        if base.OWN_MARK in str(body.get("id")):
            return Failure()
        choice, usage = (wire.array(body, "choices") or [{}])[0], body.get("usage") or {}
        message = (choice.get("message") or {}) | {"role": "assistant"}
        functions = [call.get("function") or {} for call in wire.array(message, "tool_calls")]
        if choice.get("finish_reason") == WINDOW_EXCEEDED:
            return Refusal(after_output=bool(message.get("content") or functions))
        # Reasoning is left out of both figures. If the client sends it back, it counts as growth.
        makeup = TokensByKind.of(items_of(message, self.sizer))
        hidden = wire.count(usage.get("completion_tokens_details") or {}, "reasoning_tokens")
        written = wire.count(usage, "completion_tokens")
        unexplained = makeup.reasoning or written > 2 * makeup.total + _SLACK
        output = makeup.messages if unexplained and not hidden else max(0, written - hidden)
        cached = wire.count_if_given(usage.get("prompt_tokens_details"), "cached_tokens")
        return Reply(
            Usage(wire.count(usage, "prompt_tokens"), output, cached),
            makeup._replace(reasoning=0),
            several_passes=bool(
                message.get("executed_tools") or usage.get("server_tool_use_details")
            ),
            ran_out=choice.get("finish_reason") == "length",
            hidden=written - output,
            calls=hash_of_calls("".join(str(function.get("arguments")) for function in functions)),
            summary_line_hash=longest_line_hash("\n".join(texts(message.get("content")))),
        )

    def _streamed(self, finish_reason: str | None = None) -> Outcome:
        transcript = self.transcript.kept
        arguments = streamed_text(transcript, "arguments")
        thinks = b'"reasoning' in transcript
        thoughts = (streamed_text(transcript, field) for field in REASONING_FIELDS if thinks)
        message = {
            "content": streamed_text(transcript, "content"),
            "reasoning": next(filter(None, thoughts), ""),
            "tool_calls": [{"function": {"arguments": arguments}}] if arguments else [],
            "executed_tools": b'"executed_tools"' in transcript,
        }
        ran_out = streamed_text(transcript[-_ENDING:], "finish_reason").endswith("length")
        choice = {
            "message": message,
            "finish_reason": finish_reason or ("length" if ran_out else ""),
        }
        return self.whole({"id": self.id, "usage": self._usage, "choices": [choice]})
