"""The agents that the guard knows. To add one, write its module and list it here."""

import re
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from context_guard.apis.base import Head
from context_guard.apis.body import Body
from context_guard.clients.base import Client
from context_guard.clients.claude_code import ClaudeCode
from context_guard.clients.codex import Codex
from context_guard.clients.copilot_cli import CopilotCli
from context_guard.clients.gemini_cli import GeminiCli
from context_guard.clients.opencode import OpenCode
from context_guard.clients.other import Other
from context_guard.clients.pi import Pi
from context_guard.clients.program import Program
from context_guard.clients.qwen_code import QwenCode
from context_guard.clients.rescued import RESCUED_PROGRAMS
from context_guard.core.model import Kind, Request

CLIENTS: tuple[Client, ...] = (
    Codex(),
    ClaudeCode(),
    OpenCode(),
    GeminiCli(),
    QwenCode(),
    CopilotCli(),
    Pi(),
    Other(),
)
PROGRAMS = {
    program.command: program
    for program in (*(client.program for client in CLIENTS), *RESCUED_PROGRAMS)
    if program
}

_SUMMARY_SYSTEM = re.compile("|".join(c.summary_system for c in CLIENTS if c.summary_system))
_SUMMARY_MESSAGE = re.compile("|".join(c.summary_message for c in CLIENTS if c.summary_message))


def client_named(name: str) -> Client:
    return next((client for client in CLIENTS if client.name == name), Other())


def agent_named(command: str) -> Program | None:
    return PROGRAMS.get(Path(command).stem.lower())


def identify(head: Head, body: Body) -> tuple[Client, Request]:
    read = body.request(head)
    client, request = next((c, found) for c in CLIENTS if (found := c.claim(head, body, read)))
    kind = request.kind if read.kind is Kind.TURN else read.kind
    if read.kind is Kind.TURN and _asks_for_summary(body):
        kind = Kind.COMPACTION
    owner = next((c for c in CLIENTS if c.backend_path and c.backend_path in head.path), client)
    origin = replace(
        request.origin,
        typed=client.just_typed(body),
        typed_at=cache(partial(client.typed_at, body)),
        opens_with_summary=partial(client.opens_with_summary, body),
    )
    return client, replace(request, kind=kind, profile=owner.name, origin=origin)


def _asks_for_summary(body: Body) -> bool:
    """Answering a compaction with text destroys the conversation, so every client's wording counts
    on every request: a gateway on the way may have removed the headers."""
    in_message = any(map(_SUMMARY_MESSAGE.match, body.last_user_texts))
    return in_message or _SUMMARY_SYSTEM.match(body.system) is not None
