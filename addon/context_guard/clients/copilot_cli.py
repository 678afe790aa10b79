"""GitHub's Copilot CLI."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from context_guard.apis.base import Head
from context_guard.apis.body import Body
from context_guard.clients.base import CuedByError, Words
from context_guard.clients.program import Additions, Launch, Program
from context_guard.core.mends import Defect
from context_guard.core.model import Habits, Kind, Request

_HABITS = Habits(recovers_alone=True, mends=frozenset({Defect.IDS}))
_OWN_PROMPT = "You are the GitHub Copilot CLI"
_SUMMARY_PROMPT = "Please create a detailed summary of the conversation so far. The history is"
_CLOCK = re.compile(r"\A<current_datetime>.*?</current_datetime>")


class _Program(Program):
    def extra_arguments(self, launch: Launch, additions: Additions) -> Sequence[str]:
        """Its shell reads no start-up file, but it can be told to keep variables to itself."""
        # It also blanks their values in all output, which must not happen to a "1".
        new = [
            n
            for n, value in additions.variables.items()
            if n not in launch.environ and "/" in value
        ]
        return [f"--secret-env-vars={','.join(new)}"] if new else []


class CopilotCli(CuedByError):
    name = "copilot-cli"
    program = _Program(
        "copilot",
        "1.0.102",
        ("api.githubcopilot.com", "*.githubcopilot.com"),
        url_variables=("COPILOT_PROVIDER_BASE_URL",),
        also_runs_as="/@github/copilot[^/]*/(?!node_modules/)",
        errands="-v, app, completion, config, help, instruction, login, lsp, mcp, memories, "
        "plugin, sandbox, sessions, skill, update, version",
    )
    words = Words(own_limit="COPILOT_PROVIDER_MAX_PROMPT_TOKENS")
    own_texts = "<system_", _SUMMARY_PROMPT
    summary_openings = "<summary>", "Some of the conversation history"
    summary_message = _SUMMARY_PROMPT

    def claim(self, head: Head, body: Body, request: Request) -> Request | None:
        # Its headers, such as `x-initiator`, are those of every program that talks to Copilot.
        if not body.system.startswith(_OWN_PROMPT):
            return None
        claimed = self.unnamed(body, request, _HABITS)
        compacts = head.headers.get("x-interaction-type") == "conversation-compaction"
        return replace(claimed, kind=Kind.COMPACTION) if compacts else claimed

    def compacts_at(self, window: int) -> float:
        return 0.8 * window

    def typed(self, text: str) -> str:
        return super().typed(_CLOCK.sub("", text))
