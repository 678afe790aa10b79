"""Reading Bedrock's replies."""

import re
from base64 import b64encode
from binascii import a2b_base64

from context_guard.apis import base, wire
from context_guard.apis.bedrock.blocks import as_messages
from context_guard.apis.errors import read_error
from context_guard.apis.messages.reply import MessagesReader
from context_guard.apis.replies import streamed_text
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json
from context_guard.core.model import Outcome

_CHUNK = re.compile(rb'"bytes": ?"([^"]*)')
_DELTA = b64encode(b'{"type":"content_block_d')
"""A whole number of base64's groups, so nearly every chunk begins with it."""
_USAGE_KEYS = {
    "input_tokens": "inputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "cache_creation_input_tokens": "cacheWriteInputTokens",
    "output_tokens": "outputTokens",
}


class InvokeReader(MessagesReader):
    notable = re.compile(rb'"bytes": ?"(?!%b)|"message"' % _DELTA)

    def events_so_far(self) -> bytes:
        return b"".join(map(a2b_base64, _CHUNK.findall(self.transcript.kept)))


class ConverseReader(base.Reader):
    notable = re.compile(rb"message(?:St|\")|metadata|BlockStart")

    def __init__(self, sizer: Sizer) -> None:
        super().__init__(sizer)
        self._calls: list[Json] = []
        self._stop: Json = {}

    def event(self, event: Json) -> Outcome | None:
        match event:
            case {"messageStart": _}:
                self.opened = True
            case {"contentBlockStart": {"start": {"toolUse": use}}}:
                self._calls.append({"toolUse": use})
            case {"messageStop": stop}:
                self._stop = stop
            case {"metadata": metadata}:
                return self._streamed(metadata)
            case {"error": _}:
                return read_error(event)
        return None

    def end(self) -> Outcome | None:
        return self._streamed({}) if self._stop else None

    def whole(self, body: Json, arguments: str = "") -> Outcome:
        usage = body.get("usage") or {}
        message = {
            "content": as_messages(wire.array(body["output"]["message"], "content")),
            "stop_reason": body.get("stopReason"),
            "usage": {name: usage.get(key) for name, key in _USAGE_KEYS.items()},
        }
        return MessagesReader(self.sizer).whole(message, arguments)

    def _streamed(self, metadata: Json) -> Outcome:
        events = self.transcript.kept.replace(b'Content":{"text"', b'Content":{"thought"')
        text, thought, signature, arguments = (
            streamed_text(events, key) for key in ("text", "thought", "signature", "input")
        )
        reasoning = {"reasoningText": {"text": thought, "signature": signature}}
        content = [{"reasoningContent": reasoning}] if thought or signature else []
        message = {"content": [*content, *([{"text": text}] if text else []), *self._calls]}
        return self.whole(self._stop | metadata | {"output": {"message": message}}, arguments)
