"""Anthropic's Claude Code."""

from context_guard.apis import wire
from context_guard.apis.base import Answer, Fail, Head, Prompt
from context_guard.apis.wire import Json
from context_guard.clients.base import Client, Program
from context_guard.core.model import Abilities, Kind, Origin
from context_guard.core.policy import Action
from context_guard.core.verdict import Verdict

_ABILITIES = Abilities(compacts_on_cue=True, recovers_alone=True)
_CLASSES = {"main": Kind.TURN, "subagent": Kind.TURN, "compaction": Kind.COMPACTION}
_SUMMARY_OPENING = "CRITICAL: Respond with TEXT ONLY"
_SUMMARY_ORDER = "create a detailed summary of the conversation"
# Half of the compaction prompt is reason enough to forward, should the other half be reworded.
_SIDE_SIGNS = (
    "This is a side question from the user",
    "The user stepped away",
    "[SUGGESTION MODE:",
    _SUMMARY_OPENING,
    _SUMMARY_ORDER,
)


class ClaudeCode(Client):
    name = "claude-code"
    program = Program("claude", "2.1.358")

    def origin(self, head: Head, body: Json, prompt: Prompt) -> Origin | None:
        session = head.headers.get("x-claude-code-session-id")
        if not session:
            return None
        agent = head.headers.get("x-claude-code-agent-id")
        stated = head.headers.get("x-claude-code-request-class")
        return Origin(
            self.name,
            wire.identifier(f"{session}/{agent}" if agent else session),
            _CLASSES.get(stated, Kind.SIDE) if stated else _kind_by_shape(prompt),
            attended=not agent and "sdk-" not in head.headers.get("user-agent", ""),
            abilities=_ABILITIES,
        )

    def asks_for_summary(self, prompt: Prompt) -> bool:
        return any(
            text.lstrip().startswith(_SUMMARY_OPENING) and _SUMMARY_ORDER in text
            for text in prompt.last_user_texts
        )

    def answer(self, verdict: Verdict, reply_id: str) -> Answer:
        if verdict.decision.action is Action.COMPACT and verdict.window:
            # The backend's own wording is what makes Claude Code compact and try again.
            most = min(int(verdict.window.tokens * verdict.rules.hard / 100), verdict.tokens - 1)
            message = f"prompt is too long: {verdict.tokens} tokens > {most} maximum"
            return Fail("invalid_request_error", message)
        return super().answer(verdict, reply_id)


def _kind_by_shape(prompt: Prompt) -> Kind:
    title = prompt.tools == 0
    web_search = prompt.tools == 1 and prompt.length == 1
    aside = any(sign in text for text in prompt.last_user_texts for sign in _SIDE_SIGNS)
    return Kind.SIDE if title or web_search or aside else Kind.TURN
