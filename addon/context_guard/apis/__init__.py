"""Wire formats. To add one, write its package and list it here."""

from context_guard.apis.base import Api
from context_guard.apis.bedrock import CONVERSE, INVOKE
from context_guard.apis.chat import CHAT
from context_guard.apis.gemini import CODE_ASSIST, GEMINI
from context_guard.apis.messages import MESSAGES
from context_guard.apis.responses import RESPONSES

APIS = RESPONSES, MESSAGES, CHAT, CODE_ASSIST, GEMINI, INVOKE, CONVERSE


def api_for(path: str) -> Api | None:
    """Model traffic is known by the end of its path, on any host."""
    return next((api for api in APIS if api.serves(path)), None)
