"""Google's Gemini CLI. It has no safe cue: an overflow error is fatal, and high usage may be."""

from typing import ClassVar

from context_guard.apis.base import Head
from context_guard.apis.body import Body
from context_guard.clients import base
from context_guard.clients.base import Client, Words
from context_guard.clients.program import Program
from context_guard.core.model import Habits, Request
from context_guard.core.thresholds import Action

_SUMMARY_PROMPT = "You are a specialized system component responsible for distilling chat history"


class GeminiCli(Client):
    name = "gemini-cli"
    program = Program(
        "gemini",
        "0.72.0",
        ("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com"),
        (".gemini/.env", ".env", "$HOME/.gemini/.env", "$HOME/.env"),
        ("GOOGLE_*_BASE_URL", "CODE_ASSIST_ENDPOINT"),
        "/gemini-cli/(?!node_modules/)",
        errands="-v, extension, extensions, gemma, hook, hooks, mcp, models, skill, skills",
    )
    answers: ClassVar = {Action.PAUSE: base.say_notice, Action.OVERFLOW: base.stop_with_notice}
    words = Words(compact="/compress", own_limit="model.compressionThreshold")
    folder_sign = r"Workspace Directories:\*\*\s+- "
    own_texts = (
        "<session_context>",
        "Generate a new <state_snapshot>",
        "A previous <state_snapshot>",
        "Critically evaluate the <state_snapshot>",
        "System: Please continue",
    )
    summary_openings = ("<state_snapshot>",)
    summary_system = rf"\s*{_SUMMARY_PROMPT}"

    def claim(self, head: Head, body: Body, request: Request) -> Request | None:
        if not head.headers.get("user-agent", "").startswith("GeminiCLI"):
            return None
        return self.unnamed(body, request, Habits())

    def compacts_at(self, window: int) -> float:
        return 0.5 * window
