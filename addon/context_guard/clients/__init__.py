"""The agents that the guard knows. To add one, write its module and list it here."""

from context_guard.apis.base import Head, Prompt
from context_guard.apis.wire import Json
from context_guard.clients.base import Client
from context_guard.clients.claude_code import ClaudeCode
from context_guard.clients.codex import Codex
from context_guard.clients.opencode import OpenCode
from context_guard.clients.other import Other
from context_guard.core.model import Kind, Request

CLIENTS: tuple[Client, ...] = (Codex(), ClaudeCode(), OpenCode(), Other())
PROGRAMS = {client.program.command: client.program for client in CLIENTS if client.program}


def identify(head: Head, body: Json, prompt: Prompt) -> tuple[Client, Request]:
    client, origin = next((c, found) for c in CLIENTS if (found := c.origin(head, body, prompt)))
    # Answering a compaction with text destroys the conversation, so every client's signs count
    # on every request: a gateway on the way may have removed the headers.
    if prompt.kind is not Kind.TURN:
        origin = origin._replace(kind=prompt.kind)
    elif any(known.asks_for_summary(prompt) for known in CLIENTS):
        origin = origin._replace(kind=Kind.COMPACTION)
    owner = next((c for c in CLIENTS if c.backend_path and c.backend_path in head.path), client)
    return client, Request(head.host, origin, prompt.content, profile=owner.name)
