"""Qwen Code."""

from msgspec.structs import replace

from context_guard.apis.base import Head
from context_guard.apis.body import Body
from context_guard.clients.base import CuedByError, Words
from context_guard.clients.program import Program
from context_guard.core.mends import Defect
from context_guard.core.model import Habits, Kind, Request

_HABITS = Habits(recovers_alone=True, mends=frozenset({Defect.NEW_IMAGE, Defect.IDS}))
_OWN_PROMPT = "You are Qwen Code"
_SUMMARY_PROMPT = "You are the component that summarizes a conversation"
_MEMORY_PROMPT = "You are now acting as the managed memory"


class QwenCode(CuedByError):
    name = "qwen-code"
    program = Program(
        "qwen",
        "0.24.4",
        ("portal.qwen.ai",),
        (
            "$HOME/.qwen/settings.json",
            ".qwen/settings.json",
            ".qwen/.env",
            ".env",
            "$HOME/.qwen/.env",
            "$HOME/.env",
        ),
        also_runs_as="/qwen-code/(?!node_modules/)",
        errands="-v, auth, board, extensions, hooks, mcp, sandbox, sessions, update",
    )
    words = Words(compact="/compress", own_limit="contextWindowSize")
    folder_sign = "working in the directory: "
    own_texts = "<system-reminder>", "First, reason in your", _SUMMARY_PROMPT
    summary_openings = ("<state_snapshot>",)
    summary_system = summary_message = _SUMMARY_PROMPT

    def claim(self, head: Head, body: Body, request: Request) -> Request | None:
        # On Messages it has Claude Code's user agent, and only its prompts tell.
        by_prompt = body.system.startswith((_OWN_PROMPT, _SUMMARY_PROMPT, _MEMORY_PROMPT))
        if not (by_prompt or head.headers.get("user-agent", "").startswith("QwenCode/")):
            return None
        claimed = self.unnamed(body, request, _HABITS)
        return (
            replace(claimed, kind=Kind.SIDE) if body.system.startswith(_MEMORY_PROMPT) else claimed
        )

    def compacts_at(self, window: int) -> float:
        return min(0.85 * window, window - 33_000)
