"""OpenAI's Codex: the CLI, its TUI and its app-server."""

from context_guard.apis import wire
from context_guard.apis.base import Answer, Fail, Head, Prompt, Say
from context_guard.apis.wire import Json
from context_guard.clients.base import Client, Program
from context_guard.core import notices
from context_guard.core.model import Abilities, Kind, Origin
from context_guard.core.policy import Action
from context_guard.core.verdict import Verdict

_METADATA = "x-codex-turn-metadata"
_ABILITIES = Abilities(compacts_on_cue=True, resends_compaction=True)
_KINDS = {"turn": Kind.TURN, "compaction": Kind.COMPACTION}
_NOBODY_THERE = "exec", "goal", "guardian_review"
_SUMMARY_PROMPT = "You are performing a CONTEXT CHECKPOINT COMPACTION"


class Codex(Client):
    name = "codex"
    # The shared daemon keeps the environment that it started with.
    program = Program("codex", "0.177.3", ("--no-daemon",))
    backend_path = "/backend-api/codex/"

    def origin(self, head: Head, body: Json, prompt: Prompt) -> Origin | None:
        # A WebSocket's handshake headers go stale, so the frame's own copy comes first.
        fields = body.get("client_metadata") or {}
        encoded = fields.get(_METADATA) or head.headers.get(_METADATA)
        if not encoded:
            return None
        turn = wire.parse_object(encoded.encode())
        thread = turn.get("thread_id") or fields.get("thread_id") or head.headers.get("thread-id")
        if not thread:
            return None
        subagent = turn.get("subagent_kind")
        side_thread = not subagent and turn.get("thread_source") not in (None, "user")
        kind = _KINDS.get(turn.get("request_kind", "turn"), Kind.SIDE)
        return Origin(
            self.name,
            wire.identifier(thread),
            Kind.SIDE if side_thread else kind,
            attended=not subagent and turn.get("turn_trigger") not in _NOBODY_THERE,
            generation=wire.count(turn, "window_number"),
            abilities=_ABILITIES,
        )

    def asks_for_summary(self, prompt: Prompt) -> bool:
        return any(text.startswith(_SUMMARY_PROMPT) for text in prompt.last_user_texts)

    def shows_passing_lines(self, head: Head, origin: Origin) -> bool:
        # An editor would be left with an item that starts and never ends.
        return origin.attended and head.headers.get("originator") == "codex-tui"

    def answer(self, verdict: Verdict, reply_id: str) -> Answer:
        # An empty reply id makes Codex resend in full rather than chain on an id unknown upstream.
        action = verdict.decision.action
        if action is Action.COMPACT:
            # Over its own limit with the turn unfinished, Codex compacts and then carries on.
            return Say(input_tokens=0, total_tokens=1_000_000, ends_turn=False)
        if action is Action.RETRY:
            # Codex retries any code that it does not know.
            return Fail("ctxguard_retry", "ctxguard is shortening the history so that it fits")
        if verdict.request.origin.attended:
            return Say(notices.notice(verdict))
        # After a plain message `exec` would exit 0 and a goal would resend at once.
        return Fail("invalid_prompt", notices.notice(verdict))
