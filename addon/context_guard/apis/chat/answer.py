"""Writing replies of Chat Completions."""

import time
from collections.abc import Callable, Sequence

from context_guard.apis import base, sse, wire
from context_guard.apis.base import Answer, Error, Rendered
from context_guard.apis.sizer import texts
from context_guard.apis.wire import Json

_FINISHED = "stop", "length"


class ChatAppender(base.Appender):
    def __init__(self, addition: Callable[[str], str]) -> None:
        super().__init__(addition)
        self._text: list[str] = []
        self._settled = False

    def event(self, event: Json) -> Sequence[Json] | None:
        return [event] if self._extend(event, "delta") else None

    def whole(self, body: Json) -> Json | None:
        return body if self._extend(body, "message") else None

    def _extend(self, holder: Json, field: str) -> bool:
        for choice in wire.array(holder, "choices")[:1]:
            message = choice.get(field) or {}
            own = "".join(texts(message.get("content")))
            self._text.append(own)
            self._settled |= bool(message.get("tool_calls"))
            if choice.get("finish_reason") in _FINISHED and not self._settled:
                self._settled, text = True, self.addition("".join(self._text))
                choice[field] = message | {"content": own + text}
                return bool(text)
        return False


class ChatWriter(base.Writer):
    appender = ChatAppender

    def render(self, answer: Answer, model: str) -> Rendered:
        if isinstance(answer, Error):
            error = {"error": {"code": answer.code, "message": answer.message}}
            return Rendered(error, [error], status=400)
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

    def stream(self, events: Sequence[Json], *, last: bool) -> bytes:
        return super().stream(events, last=last) + (b"data: %b\n\n" % sse.DONE if last else b"")
