"""Bedrock's requests. Only the path says which model is meant, and whether the reply streams."""

from collections.abc import Sequence
from urllib.parse import unquote

from context_guard.apis import wire
from context_guard.apis.base import Head, Streaming
from context_guard.apis.bedrock.blocks import as_converse, as_messages
from context_guard.apis.edits import Content, Edits
from context_guard.apis.messages.request import MessagesRequests
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import Item
from context_guard.core.model import Request
from context_guard.estimate.families import Family

MODELS = "/model/"


class _OnBedrock(MessagesRequests):
    def model(self, head: Head, fields: Json) -> str:
        """An ARN ends in the id of its model or profile."""
        return wire.label(unquote(head.path.rpartition("/")[0]).rpartition("/")[2])

    def streaming(self, head: Head, fields: Json) -> Streaming:
        return Streaming.EVENTS if head.path.endswith("-stream") else Streaming.NONE


class InvokeRequests(_OnBedrock):
    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        if "anthropic_version" not in fields:
            raise Unreadable("it is in the format of another maker's model on Bedrock")
        return super().complete(request, head, fields, sizer)


class ConverseRequests(_OnBedrock):
    def items(self, element: Json, sizer: Sizer) -> Sequence[Item]:
        return super().items(_as_message(element, reversibly=False), sizer)

    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        tools = wire.array(fields.get("toolConfig") or {}, "tools")
        own = {
            "system": as_messages(wire.array(fields, "system")),
            "tools": [tool["toolSpec"] for tool in tools if "toolSpec" in tool],
            "max_tokens": (fields.get("inferenceConfig") or {}).get("maxTokens"),
        }
        for_the_model = fields.get("additionalModelRequestFields") or {}
        return super().complete(request, head, for_the_model | fields | own, sizer)

    def contents(self, element: Json) -> Sequence[Content]:
        return super().contents(_as_message(element, reversibly=True))

    def rewrite(self, element: Json, edits: Edits, family: Family) -> Json:
        message = super().rewrite(_as_message(element, reversibly=True), edits, family)
        return message | {"content": [*as_converse(message["content"])]}

    def message(self, text: str) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def texts(self, element: Json) -> list[str]:
        return super().texts(_as_message(element, reversibly=False))

    def with_max_output(self, fields: Json, tokens: int) -> Json:
        return fields | {"inferenceConfig": fields["inferenceConfig"] | {"maxTokens": tokens}}


def _as_message(element: Json, *, reversibly: bool) -> Json:
    return element | {"content": as_messages(wire.array(element, "content"), reversibly=reversibly)}
