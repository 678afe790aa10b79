"""The pi coding agent. It has no safe cue: after an overflow error, `pi -p` compacts only once."""

import re
from typing import ClassVar

from msgspec.structs import replace

from context_guard.apis import wire
from context_guard.apis.base import Head
from context_guard.apis.body import Body
from context_guard.clients import base
from context_guard.clients.base import Client, Words
from context_guard.clients.program import Program
from context_guard.core.model import Habits, Request
from context_guard.core.thresholds import Action

_OLD_PROMPT = "You are an expert coding assistant operating inside pi,"
"""Up to 0.73, its user agent is that of its SDK."""
_SPLIT_TURN = "# Conversation\n["
_SUMMARY_PROMPT = "You are a context summarization assistant."


class Pi(Client):
    name = "pi"
    program = Program(
        "pi",
        "1.11.0",
        (),
        ("$PI_CODING_AGENT_DIR/models.json", "$HOME/.pi/agent/models.json"),
        also_runs_as="/pi-coding-agent/(?!node_modules/)",
        errands="-v, --export, --list-models, config, install, list, remove, uninstall, update",
    )
    answers: ClassVar = {
        Action.PAUSE: base.say_notice,
        Action.REWORD: base.too_long,
        Action.OVERFLOW: base.stop_with_notice,
    }
    words = Words(clear="/new", own_limit="contextWindow in models.json")
    own_texts = "<conversation>", _SPLIT_TURN
    summary_openings = ("The conversation history before this point was compacted",)
    flattens = True
    folder_sign = rf"<cwd>\n|{Client.folder_sign}"
    summary_system = re.escape(_SUMMARY_PROMPT)

    def claim(self, head: Head, body: Body, request: Request) -> Request | None:
        by_prompt = body.system.startswith((_OLD_PROMPT, _SUMMARY_PROMPT))
        if not (by_prompt or head.headers.get("user-agent", "").startswith("pi/")):
            return None
        claimed = self.unnamed(body, request, Habits(recovers_alone=True))
        session = head.headers.get("session-id") or head.headers.get("session_id")
        thread = wire.identifier(session) if session else ""
        return replace(claimed, origin=replace(claimed.origin, thread=thread))

    def compacts_at(self, window: int) -> float:
        return window - 16_384

    def history_in(self, text: str) -> str:
        ending = "\n# Instructions" if text.startswith(_SPLIT_TURN) else "</conversation>"
        return text.rpartition(ending)[0]
