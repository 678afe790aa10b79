"""Any other program, such as a script on an official SDK."""

from context_guard.apis import wire
from context_guard.apis.base import Head, Prompt
from context_guard.apis.wire import Json
from context_guard.clients.base import Client
from context_guard.core.model import Origin

_ID_NAMES = "thread-id", "thread_id", "session-id", "session_id", "conversation_id"


class Other(Client):
    name = "other"

    def origin(self, head: Head, body: Json, prompt: Prompt) -> Origin:
        if header := next(filter(None, map(head.headers.get, _ID_NAMES)), None):
            return Origin(self.name, wire.identifier(header))
        conversation, metadata = body.get("conversation"), body.get("metadata") or {}
        stated = (
            conversation.get("id") if isinstance(conversation, dict) else conversation,
            body.get("prompt_cache_key"),
            *map(metadata.get, _ID_NAMES),
        )
        # These are free text, in which a program may have put anything.
        if key := next(filter(None, stated), None):
            return Origin(self.name, wire.digest(key))
        guess = wire.digest([prompt.content.parent, prompt.system, prompt.opening])
        return Origin(self.name, guess, named=False)
