"""Amazon Bedrock. Invoke carries Anthropic's Messages, and Converse is read by way of them."""

from context_guard.apis.base import Api
from context_guard.apis.bedrock.answer import ConverseWriter, InvokeWriter
from context_guard.apis.bedrock.reply import ConverseReader, InvokeReader
from context_guard.apis.bedrock.request import MODELS, ConverseRequests, InvokeRequests
from context_guard.core.model import Kind

INVOKE = Api(
    {"/invoke": Kind.TURN, "/invoke-with-response-stream": Kind.TURN},
    InvokeRequests(),
    InvokeReader,
    InvokeWriter(),
    below=MODELS,
    redirectable=False,
)
CONVERSE = Api(
    {"/converse": Kind.TURN, "/converse-stream": Kind.TURN},
    ConverseRequests(),
    ConverseReader,
    ConverseWriter(),
    below=MODELS,
    redirectable=False,
)
