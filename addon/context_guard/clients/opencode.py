"""OpenCode, which speaks all three APIs."""

from context_guard.apis import wire
from context_guard.apis.base import Answer, Head, Prompt, Say
from context_guard.apis.wire import Json
from context_guard.clients.base import Client, Program
from context_guard.core.model import Abilities, Kind, Origin
from context_guard.core.policy import Action
from context_guard.core.verdict import Verdict

_ABILITIES = Abilities(compacts_on_cue=True, recovers_alone=True)
_SUMMARY_PROMPT = "You are a context summarization agent."
_OVER_EVERY_LIMIT = 1_100_000


class OpenCode(Client):
    name = "opencode"
    program = Program("opencode", "1.19.5")

    def origin(self, head: Head, body: Json, prompt: Prompt) -> Origin | None:
        session = head.headers.get("x-opencode-session-id")
        if not session:
            return None
        return Origin(
            self.name,
            wire.identifier(session),
            Kind.TURN if prompt.tools else Kind.SIDE,
            attended=False,  # Nothing tells `opencode run` from the TUI.
            abilities=_ABILITIES,
        )

    def asks_for_summary(self, prompt: Prompt) -> bool:
        return prompt.system.startswith(_SUMMARY_PROMPT)

    def answer(self, verdict: Verdict, reply_id: str) -> Answer:
        if verdict.decision.action is Action.COMPACT:
            # An overflow error would lose the turn's steps. Usage over its limit does not, and
            # as cached tokens it adds the least to the cost that OpenCode displays.
            return Say(input_tokens=0, cached_tokens=_OVER_EVERY_LIMIT, ends_turn=False)
        return super().answer(verdict, reply_id)
