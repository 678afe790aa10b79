"""Writing replies of the Gemini API."""

from collections.abc import Callable, Sequence

from context_guard.apis import base
from context_guard.apis.base import Answer, Error, Rendered
from context_guard.apis.gemini.reply import candidate_of, parts_of, unwrapped
from context_guard.apis.gemini.request import spoken
from context_guard.apis.wire import Json


class GeminiAppender(base.Appender):
    def __init__(self, addition: Callable[[str], str]) -> None:
        super().__init__(addition)
        self._parts: list[Json] = []

    def event(self, event: Json) -> Sequence[Json] | None:
        self._parts += parts_of(event)
        finished = candidate_of(event).get("finishReason")
        if not finished or any("functionCall" in part for part in self._parts):
            return None
        if not (text := self.addition("".join(spoken({"parts": self._parts})))):
            return None
        content = {"role": "model", "parts": [*parts_of(event), {"text": text}]}
        unwrapped(event)["candidates"][0]["content"] = content
        return [event]

    def whole(self, body: Json) -> Json | None:
        return body if self.event(body) else None


class GeminiWriter(base.Writer):
    appender = GeminiAppender

    def render(self, answer: Answer, model: str) -> Rendered:
        if isinstance(answer, Error):
            error = {
                "error": {"code": 400, "message": answer.message, "status": "INVALID_ARGUMENT"}
            }
            return Rendered(error, [error], status=400)
        tokens = (answer.input_tokens or 0) + answer.cached_tokens
        content = {"role": "model", "parts": [{"text": answer.text}]}
        reply = {
            "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
            "usageMetadata": {"promptTokenCount": tokens, "totalTokenCount": tokens},
            "modelVersion": model,
            "responseId": base.fresh_id(""),
        }
        return Rendered(self._wrapped(reply), [self._wrapped(reply)])

    def _wrapped(self, reply: Json) -> Json:
        return reply


class CodeAssistWriter(GeminiWriter):
    def _wrapped(self, reply: Json) -> Json:
        return {"response": reply}
