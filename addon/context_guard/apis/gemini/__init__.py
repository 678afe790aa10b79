"""Google's Gemini API, plain and as Code Assist wraps it."""

from context_guard.apis.base import Api
from context_guard.apis.gemini.answer import CodeAssistWriter, GeminiWriter
from context_guard.apis.gemini.reply import GeminiReader
from context_guard.apis.gemini.request import CodeAssistRequests, GeminiRequests
from context_guard.core.model import Kind

_ROUTES = {":streamGenerateContent": Kind.TURN, ":generateContent": Kind.TURN}

GEMINI = Api(_ROUTES, GeminiRequests(), GeminiReader, GeminiWriter())
CODE_ASSIST = Api(
    {f"/v1internal{ending}": kind for ending, kind in _ROUTES.items()},
    CodeAssistRequests(),
    GeminiReader,
    CodeAssistWriter(),
)
