"""Wire formats. To add one, write its module and list it here."""

from context_guard.apis.base import Api
from context_guard.apis.chat import Chat
from context_guard.apis.messages import Messages
from context_guard.apis.responses import Responses

APIS: tuple[Api, ...] = (Responses(), Messages(), Chat())


def api_for(path: str) -> Api | None:
    """Model traffic is known by the end of its path, on any host."""
    return next((api for api in APIS if path.endswith(tuple(api.routes))), None)
