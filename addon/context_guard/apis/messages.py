"""Anthropic's Messages API."""

import re
from typing import Any, ClassVar

from context_guard.apis import base, wire
from context_guard.apis.base import Answer, Fail, Head, Outcome, Prompt, Rendered
from context_guard.apis.errors import read_error
from context_guard.apis.tally import ITEM_TOKENS, Tally, json_tokens, streamed_text, tool_tokens
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.model import Content, Kind, Reply, Usage
from context_guard.core.text import text_tokens

# Claude's tokens per o200k token. Its tokenizer changed with the 4.7 models.
_SCALE_TO_4_6 = 1.13
_SCALE_FROM_4_7 = 1.4
_FROM_4_7 = re.compile(r"claude-[a-z]+-(?:4[-.][7-9]|[5-9])(?!\d)")
_TOOL_PROMPT_TOKENS = 500
_TOOL_BLOCK_TOKENS = 22
# The thinking that is shown may be a summary; the signature holds all of it, encrypted.
_SIGNATURE_ENVELOPE = 280
_SIGNATURE_CHARACTERS_PER_TOKEN = 5.5
_INPUT_KEYS = "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"


class BlockTally(Tally):
    starts_over = False

    def add(self, messages: list[Json]) -> "BlockTally":
        for message in messages:
            tokens = ITEM_TOKENS + self.content(message["content"])
            if message["role"] == "system":
                self.instructions += tokens
            else:
                self.messages += tokens
        return self

    def part(self, part: Json) -> int:
        kind, source = part["type"], part.get("source")
        if kind == "tool_result":
            tokens = _TOOL_BLOCK_TOKENS + self.content(part.get("content"))
            self.tool_output += tokens
        elif kind.endswith("tool_use"):
            return _TOOL_BLOCK_TOKENS + json_tokens(part.get("input"))
        elif kind.endswith("thinking"):
            sealed = len(part.get("signature") or part.get("data") or "") - _SIGNATURE_ENVELOPE
            shown = text_tokens(part.get("thinking") or "")
            self.reasoning += max(shown, round(sealed / _SIGNATURE_CHARACTERS_PER_TOKEN))
        elif kind == "image" and source:
            self.image(source.get("data"))
        elif kind == "document" and source and source.get("type") not in ("text", "content"):
            return self.attachment()
        elif kind == "compaction":
            # The server ignores everything before its own summary.
            self.messages = self.tool_output = self.reasoning = self.images = 0
            self.starts_over = True
            return self.content(part.get("content"))
        elif kind.endswith("tool_result"):
            self.tool_output += self.unknown(part)
        else:
            return self.unknown(part)
        return 0


class MessagesReader(base.Reader):
    notable = re.compile(rb'"(?:message_|content_block"|error")')

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._usage: Json = {}
        self._blocks: list[Json] = []

    def event(self, event: Json) -> Outcome | None:
        kind = event.get("type")
        if kind == "message_start":
            self.opened, self._usage = True, event["message"].get("usage") or {}
        elif kind == "content_block_start":
            self._blocks.append(event["content_block"])
        elif kind == "message_delta":
            self._usage |= {key: n for key, n in (event.get("usage") or {}).items() if n}
        elif kind == "message_stop":
            return self.whole({"usage": self._usage, "content": self._blocks + self._deltas()})
        elif kind == "error":
            return read_error(event)
        return None

    def whole(self, body: Json) -> Outcome:
        if body.get("error"):
            return read_error(body)
        blocks, usage = wire.array(body, "content"), body.get("usage") or {}
        kinds = {block["type"] for block in blocks}
        # The top level adds up every pass; the last one is what the context holds.
        passes = [p for p in wire.array(usage, "iterations") if p.get("type") == "message"]
        last = passes[-1] if passes else usage
        tally = BlockTally().add([{"role": "assistant", "content": blocks}])
        return Reply(
            Usage(
                sum(wire.count(last, key) for key in _INPUT_KEYS), wire.count(last, "output_tokens")
            ),
            tally.makeup(_scale(self.model)),
            several_passes=not passes and any(kind.endswith("_tool_result") for kind in kinds),
            compacted="compaction" in kinds,
        )

    def _deltas(self) -> list[Json]:
        """What streamed into the blocks, which all began empty."""
        kinds = {block["type"] for block in self._blocks}
        keys = ["text", "partial_json"] if kinds - {"text", "thinking"} else ["text"]
        deltas = [{"type": "text", "text": streamed_text(self.transcript, *keys)}]
        if "thinking" in kinds:
            thought = {
                key: streamed_text(self.transcript, key) for key in ("thinking", "signature")
            }
            deltas.append({"type": "thinking", **thought})
        return deltas


class Messages(base.Api):
    routes: ClassVar = {"/v1/messages": Kind.TURN, "/v1/messages/count_tokens": Kind.SIDE}
    history = base.History.under("messages", '"role"')
    reader = MessagesReader

    def read(self, head: Head, body: Json) -> Prompt:
        messages, tools = wire.array(body, "messages"), wire.array(body, "tools")
        if not messages:
            raise Unreadable("it has no messages")
        model = wire.label(body.get("model") or "")
        tally = BlockTally().add(messages)
        tally.instructions += tally.content(body.get("system")) + tool_tokens(tools)
        last = base.last_with_role(messages, "user", "assistant")
        typed = last.get("role") == "user" and not _holds_tool_result(last["content"])
        content = Content(
            model,
            tally.makeup(_scale(model)),
            preamble=_TOOL_PROMPT_TOKENS if tools else 0,
            newest_message=BlockTally().add([last]).makeup(_scale(model)).total if typed else 0,
            uncertain=tally.uncertain,
            starts_over=tally.starts_over,
            long_context="context-1m" in head.headers.get("anthropic-beta", ""),
        )
        return Prompt(
            content,
            self.kind_at(head.path),
            system="\n".join(base.texts(body.get("system"))),
            last_user_texts=base.texts(base.last_with_role(messages, "user").get("content")),
            opening=[base.texts(message["content"]) for message in base.opening(messages)],
            length=len(messages),
            tools=len(tools),
        )

    def render(self, answer: Answer, model: str) -> Rendered:
        if isinstance(answer, Fail):
            error = {"type": answer.code, "message": answer.message}
            return Rendered({"type": "error", "error": error}, status=400)
        usage = {
            "input_tokens": answer.input_tokens or 0,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": answer.cached_tokens,
            "output_tokens": 0,
        }
        message: Json = {
            "id": base.fresh_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": usage,
        }
        stop = {
            "stop_reason": "end_turn" if answer.ends_turn else "tool_use",
            "stop_sequence": None,
        }
        block = {"type": "text", "text": answer.text}
        text: list[Json] = [
            {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": block | {"type": "text_delta"}},
            {"type": "content_block_stop", "index": 0},
        ]
        events: list[Json] = [
            {"type": "message_start", "message": message},
            *(text if answer.text else ()),
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]
        return Rendered(message | stop | {"content": [block] if answer.text else []}, events)


def _scale(model: str) -> float:
    return _SCALE_FROM_4_7 if _FROM_4_7.search(model) else _SCALE_TO_4_6


def _holds_tool_result(content: Any) -> bool:
    return isinstance(content, list) and any(b.get("type") == "tool_result" for b in content)
