"""OpenAI's Responses API, over HTTP and WebSocket."""

from context_guard.apis.base import Api, Frames
from context_guard.apis.responses.answer import ResponsesWriter
from context_guard.apis.responses.reply import ResponsesReader
from context_guard.apis.responses.request import ResponsesRequests
from context_guard.core.model import Kind

RESPONSES = Api(
    {
        "/responses": Kind.TURN,
        "/responses/compact": Kind.COMPACTION,
        "/responses/input_tokens": Kind.SIDE,
    },
    ResponsesRequests(),
    ResponsesReader,
    ResponsesWriter(),
    Frames("response.create", b'"response.created"', b'"response.failed"'),
)
