"""OpenAI's Chat Completions API, which most other providers and local servers speak too."""

import re
import time
from collections.abc import Sequence
from typing import ClassVar

from context_guard.apis import base, sse, wire
from context_guard.apis.base import Answer, Fail, Head, Outcome, Prompt, Rendered
from context_guard.apis.errors import read_error
from context_guard.apis.tally import ITEM_TOKENS, Tally, streamed_text, tool_tokens
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.model import Content, Kind, Reply, Usage

_SYSTEM_ROLES = "system", "developer"


class MessageTally(Tally):
    def add(self, messages: list[Json]) -> "MessageTally":
        for message in messages:
            role = message.get("role")
            tokens = ITEM_TOKENS + self.content(message.get("content"))
            if role == "tool":
                self.tool_output += tokens
            elif role in _SYSTEM_ROLES:
                self.instructions += tokens
            else:
                for call in message.get("tool_calls") or ():
                    function = call.get("function")
                    size = (
                        self.content(function.get("arguments")) if function else self.unknown(call)
                    )
                    tokens += 2 * ITEM_TOKENS + size
                self.messages += tokens
                if thought := message.get("reasoning_content"):
                    self.reasoning += self.content(thought)
        return self

    def part(self, part: Json) -> int:
        if part.get("type") == "image_url":
            image = part["image_url"]
            if isinstance(image, str):
                return self.image(image)
            return self.image(image.get("url"), image.get("detail"))
        if part.get("type") in ("file", "input_audio", "document_url", "video_url"):
            return self.attachment()
        return self.unknown(part)


class ChatReader(base.Reader):
    # With `include_usage` every chunk says `"usage":null`, so look for a key inside it instead.
    notable = re.compile(rb'"(?:prompt_tokens|error)"')

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._usage: Json = {}

    def event(self, event: Json) -> Outcome | None:
        if event.get("error"):
            return read_error(event)
        self._usage = event.get("usage") or (event.get("x_groq") or {}).get("usage") or self._usage
        # Some servers report usage with every chunk; only that of the last one is final.
        last = all(choice.get("finish_reason") for choice in wire.array(event, "choices"))
        return self._reply() if last and self._usage.get("prompt_tokens") else None

    def end(self) -> Outcome | None:
        finished = sse.DONE in self.transcript or streamed_text(self.transcript, "finish_reason")
        return self._reply() if finished else None

    def _reply(self) -> Outcome:
        message = {
            "content": streamed_text(self.transcript, "content", "arguments"),
            "executed_tools": b'"executed_tools"' in self.transcript,
        }
        return self.whole({"usage": self._usage, "choices": [{"message": message}]})

    def whole(self, body: Json) -> Outcome:
        if body.get("error"):
            return read_error(body)
        usage = body.get("usage") or {}
        messages = [choice.get("message") or {} for choice in wire.array(body, "choices")[:1]]
        # Reasoning is left out of both figures. If the client sends it back, it counts as growth.
        visible = [message | {"reasoning_content": None} for message in messages]
        hidden = wire.count(usage.get("completion_tokens_details") or {}, "reasoning_tokens")
        output = max(0, wire.count(usage, "completion_tokens") - hidden)
        ran_tools = any(message.get("executed_tools") for message in messages)
        return Reply(
            Usage(wire.count(usage, "prompt_tokens"), output),
            MessageTally().add(visible).makeup(),
            several_passes=ran_tools or bool(usage.get("server_tool_use_details")),
        )


class Chat(base.Api):
    routes: ClassVar = {"/chat/completions": Kind.TURN}
    history = base.History.under("messages", '"role"')
    reader = ChatReader

    def read(self, head: Head, body: Json) -> Prompt:
        messages, tools = wire.array(body, "messages"), wire.array(body, "tools")
        if not messages:
            raise Unreadable("it has no messages")
        tally = MessageTally().add(messages)
        last = base.last_with_role(messages, "user", "assistant", "tool")
        typed = last.get("role") == "user"
        opening = base.opening(messages)
        content = Content(
            wire.label(body.get("model") or ""),
            tally.makeup(),
            preamble=tool_tokens(tools),
            newest_message=MessageTally().add([last]).makeup().total if typed else 0,
            uncertain=tally.uncertain,
        )
        return Prompt(
            content,
            self.kind_at(head.path),
            system="\n".join(
                base.texts(base.last_with_role(opening, *_SYSTEM_ROLES).get("content"))
            ),
            last_user_texts=base.texts(last.get("content")) if typed else [],
            opening=opening,
            length=len(messages),
            tools=len(tools),
        )

    def render(self, answer: Answer, model: str) -> Rendered:
        if isinstance(answer, Fail):
            return Rendered({"error": {"code": answer.code, "message": answer.message}}, status=400)
        tokens = (answer.input_tokens or 0) + answer.cached_tokens
        usage = {
            "prompt_tokens": tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
            "completion_tokens": 0,
            "total_tokens": tokens,
        }
        head = {"id": base.fresh_id("chatcmpl-"), "created": int(time.time()), "model": model}
        message = {"role": "assistant", "content": answer.text}
        finish = {"index": 0, "finish_reason": "stop" if answer.ends_turn else "tool_calls"}
        chunk = head | {"object": "chat.completion.chunk"}
        # Usage rides on the last choice: a chunk with none breaks clients that did not ask.
        events: list[Json] = [
            chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            chunk | {"choices": [finish | {"delta": {}}], "usage": usage},
        ]
        whole = {"object": "chat.completion", "choices": [finish | {"message": message}]}
        return Rendered(head | whole | {"usage": usage}, events)

    def event_stream(self, events: Sequence[Json]) -> bytes:
        return b"".join(map(sse.encode, [*map(wire.dump, events), sse.DONE]))
