"""OpenAI's Chat Completions API, which most other providers and local servers speak too."""

from context_guard.apis.base import Api
from context_guard.apis.chat.answer import ChatWriter
from context_guard.apis.chat.reply import ChatReader
from context_guard.apis.chat.request import ChatRequests
from context_guard.core.model import Kind

CHAT = Api({"/chat/completions": Kind.TURN}, ChatRequests(), ChatReader, ChatWriter())
