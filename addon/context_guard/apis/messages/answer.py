"""Writing replies of the Messages API."""

from collections.abc import Callable, Sequence

from context_guard.apis import base, wire
from context_guard.apis.base import Answer, Error, Rendered
from context_guard.apis.sizer import texts
from context_guard.apis.wire import Json


class MessagesAppender(base.Appender):
    """Claude Code keeps only the last text block, so that one stays open until the reply ends."""

    def __init__(self, addition: Callable[[str], str]) -> None:
        super().__init__(addition)
        self._kinds: list[str] = []
        self._text: list[str] = []
        self._held: list[Json] = []

    def event(self, event: Json) -> Sequence[Json] | None:
        kind = event.get("type")
        if kind == "ping":
            return None
        held, self._held = self._held, []
        if kind == "content_block_start":
            self._kinds.append(event["content_block"]["type"])
            self._text += texts([event["content_block"]])
        elif kind == "content_block_delta":
            self._text += texts([event["delta"]])
        elif kind == "content_block_stop" and self._kinds[-1:] == ["text"]:
            self._held = [event]
            return held
        elif kind == "message_delta" and (text := self._addition(self._kinds, self._text)):
            self._kinds.append("tool_use")  # Once is enough, should there be another such event.
            if held:
                return [*_text_events(text, held[0]["index"])[1:], event]
            return [*_text_events(text, len(self._kinds) - 1), event]
        return [*held, event] if held else None

    def whole(self, body: Json) -> Json | None:
        blocks = wire.array(body, "content")
        text = self._addition([block["type"] for block in blocks], texts(blocks))
        if not text:
            return None
        if blocks and blocks[-1]["type"] == "text":
            text = blocks.pop()["text"] + text
        return body | {"content": [*blocks, {"type": "text", "text": text}]}

    def _addition(self, kinds: list[str], written: list[str]) -> str:
        only_text = all(kind.endswith(("text", "thinking")) for kind in kinds)
        return self.addition("".join(written)) if only_text else ""


class MessagesWriter(base.Writer):
    appender = MessagesAppender
    lost_chain = Rendered(
        {
            "type": "error",
            "error": {
                "type": "not_found_error",
                "message": "ctxguard needs the whole conversation, to shorten it.",
                "details": {"error_code": "thread_not_found"},
            },
        },
        (),
        status=404,
    )

    def render(self, answer: Answer, model: str) -> Rendered:
        if isinstance(answer, Error):
            error = {"type": "error", "error": {"type": answer.code, "message": answer.message}}
            return Rendered(error, [error], status=400)
        usage = {
            "input_tokens": answer.input_tokens or 0,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": answer.cached_tokens,
            "output_tokens": 0,
        }
        message: Json = {
            # Claude Code would continue a message thread from any id that begins with `msg_`.
            "id": base.fresh_id(""),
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
        events: list[Json] = [
            *(_text_events(answer.text, 0) if answer.text else ()),
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]
        content = [{"type": "text", "text": answer.text}] if answer.text else []
        opening = {"type": "message_start", "message": message}
        return Rendered(message | stop | {"content": content}, events, [opening])


def _text_events(text: str, index: int) -> list[Json]:
    at = {"index": index}
    return [
        {"type": "content_block_start", **at, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", **at, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", **at},
    ]
