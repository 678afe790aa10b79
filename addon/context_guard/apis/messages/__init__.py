"""Anthropic's Messages API."""

from context_guard.apis.base import Api
from context_guard.apis.messages.answer import MessagesWriter
from context_guard.apis.messages.reply import MessagesReader
from context_guard.apis.messages.request import MessagesRequests
from context_guard.core.model import Kind

MESSAGES = Api(
    {
        "/v1/messages": Kind.TURN,
        "/v1/messages/count_tokens": Kind.SIDE,
        # On Vertex.
        "/count-tokens:rawPredict": Kind.SIDE,
        ":rawPredict": Kind.TURN,
        ":streamRawPredict": Kind.TURN,
    },
    MessagesRequests(),
    MessagesReader,
    MessagesWriter(),
)
