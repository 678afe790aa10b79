"""Writing Bedrock's replies."""

from collections.abc import Callable, Sequence

from context_guard.apis import base, wire
from context_guard.apis.base import Answer, Error, Rendered
from context_guard.apis.bedrock.frames import Chunks, NamedEvents
from context_guard.apis.messages.answer import MessagesAppender, MessagesWriter
from context_guard.apis.sizer import texts
from context_guard.apis.wire import Json


class _OnBedrock(base.Writer):
    def out_of_stream(self, error_event: bytes) -> Rendered | None:
        error = wire.parse_object(error_event or b"{}").get("error")
        return _exception(Error("", str(error.get("message")))) if error else None


class InvokeWriter(_OnBedrock):
    appender = MessagesAppender
    framing = Chunks()

    def render(self, answer: Answer, model: str) -> Rendered:
        return (
            _exception(answer)
            if isinstance(answer, Error)
            else MessagesWriter().render(answer, model)
        )


class ConverseAppender(base.Appender):
    def __init__(self, addition: Callable[[str], str]) -> None:
        super().__init__(addition)
        self._text: list[str] = []
        self._blocks = 0

    def event(self, event: Json) -> Sequence[Json] | None:
        if delta := event.get("contentBlockDelta"):
            self._text += texts([delta["delta"]])
            self._blocks = wire.count(delta, "contentBlockIndex") + 1
        elif (stop := event.get("messageStop")) and (text := self._addition(stop, self._text)):
            return [*_text_events(text, self._blocks), event]
        return None

    def whole(self, body: Json) -> Json | None:
        message = body["output"]["message"]
        if text := self._addition(body, texts(message["content"])):
            content = [*message["content"], {"text": text}]
            return body | {"output": {"message": message | {"content": content}}}
        return None

    def _addition(self, stop: Json, written: list[str]) -> str:
        return "" if stop.get("stopReason") == "tool_use" else self.addition("".join(written))


class ConverseWriter(_OnBedrock):
    appender = ConverseAppender
    framing = NamedEvents()

    def render(self, answer: Answer, model: str) -> Rendered:
        if isinstance(answer, Error):
            return _exception(answer)
        tokens, cached = answer.input_tokens or 0, answer.cached_tokens
        usage = {"inputTokens": tokens, "cacheReadInputTokens": cached, "outputTokens": 0}
        metadata = {"usage": usage | {"totalTokens": tokens + cached}, "metrics": {"latencyMs": 0}}
        stop = {"stopReason": "end_turn" if answer.ends_turn else "tool_use"}
        message = {"role": "assistant", "content": [{"text": answer.text}] if answer.text else []}
        said = _text_events(answer.text, 0) if answer.text else []
        return Rendered(
            {"output": {"message": message}, **stop, **metadata},
            [*said, {"messageStop": stop}, {"metadata": metadata}],
            [{"messageStart": {"role": "assistant"}}],
        )


def _exception(error: Error) -> Rendered:
    name = "throttlingException" if error.code == "overloaded_error" else "validationException"
    body, headers = {"message": error.message}, {"x-amzn-ErrorType": name[0].upper() + name[1:]}
    return Rendered(body, [{"error": body | {"type": name}}], status=400, headers=headers)


def _text_events(text: str, index: int) -> list[Json]:
    at = {"contentBlockIndex": index}
    return [{"contentBlockDelta": at | {"delta": {"text": text}}}, {"contentBlockStop": at}]
