"""OpenAI's Codex: the CLI, its TUI and its app-server."""

from collections.abc import Sequence
from typing import ClassVar

from msgspec.structs import replace

from context_guard.apis import wire
from context_guard.apis.base import Answer, Error, Head, Say
from context_guard.apis.body import Body
from context_guard.clients.base import RETRYING, Client, Occasion, Words, too_long
from context_guard.clients.program import Program
from context_guard.core.model import Habits, Kind, Origin, Request
from context_guard.core.thresholds import Action

_METADATA = "x-codex-turn-metadata"
_HABITS = Habits(resends_chain=True, counts_low=True)
_KINDS = {"turn": Kind.TURN, "compaction": Kind.COMPACTION}
_NOBODY_THERE = "exec", "goal", "guardian_review"
_SUMMARY_PROMPT = "You are performing a CONTEXT CHECKPOINT COMPACTION"
_OWN_TEXTS = (
    "<environment_context>",
    "<user_shell_command>",
    "<turn_aborted>",
    "<subagent_notification>",
    "<codex_internal_context",
    "<skill>",
    "# AGENTS.md instructions",
)


# Each answer has an empty reply id, so that Codex resends in full and chains on no id of ours.
def _notice(occasion: Occasion) -> Answer:
    if occasion.verdict.request.origin.attended:
        return Say(occasion.notice)
    # After a plain message `exec` would exit 0 and a goal would resend at once.
    return Error("invalid_prompt", occasion.notice, in_stream=True)


def _cue(_: Occasion) -> Say:
    """Over its own limit with the turn unfinished, Codex compacts and then carries on."""
    return Say(input_tokens=0, total_tokens=1_000_000, ends_turn=False)


def _retry(_: Occasion) -> Error:
    """Codex retries any code that it does not know."""
    return Error("ctxguard_retry", RETRYING, in_stream=True)


def _too_long(occasion: Occasion) -> Error:
    """On a custom provider, Codex tries such a compaction again without its oldest item."""
    return replace(too_long(occasion), in_stream=True)


class _Program(Program):
    def needed_arguments(self, arguments: Sequence[str]) -> Sequence[str]:
        """The shared daemon keeps the environment that it started with. A private one, through
        `--remote`, skips the question of trusting the folder and refuses `--add-dir`."""
        return [] if "--no-daemon" in arguments else ["--no-daemon"]


class Codex(Client):
    name = "codex"
    program = _Program(
        "codex",
        "0.177.3",
        ("api.openai.com", "chatgpt.com"),
        (
            "$CODEX_HOME/*.toml",
            "$HOME/.codex/*.toml",
            ".codex/config.toml",
            "/etc/codex/*.toml",
            "$CODEX_HOME/.env",
            "$HOME/.codex/.env",
        ),
        ("CODEX_*_BASE_URL",),
        r"/codex-(?:x86_64|aarch64)-[^/]*$",
        ("CODEX_CA_CERTIFICATE",),
        errands="-V, --cloud, --remote, apply, archive, cloud, completion, debug, delete, doctor, "
        "features, exec-server, help, login, logout, mcp, migrate-nfs-db, migrate-rollouts, "
        "plugin, queue, remote-control, sandbox, unarchive, update, app-server daemon, "
        "app-server proxy, app-server generate-ts, app-server generate-json-schema",
        cost="codex runs without its daemon, which would go round the guard. So a task ends when "
        "its terminal closes, and `codex queue` does not reach it. For one that has to go on, use "
        "tmux, or start it unguarded with CTXGUARD_ENABLED=false.",
    )
    answers: ClassVar = {
        Action.PAUSE: _notice,
        Action.COMPACT: _cue,
        Action.RETRY: _retry,
        Action.REWORD: _too_long,
        Action.OVERFLOW: _notice,
    }
    words = Words(own_limit="model_context_window and model_auto_compact_token_limit")
    backend_path = "/backend-api/codex/"
    keeps_typed = 20_000
    own_texts = _OWN_TEXTS
    summary_message = _SUMMARY_PROMPT
    folder_sign = "<cwd>"

    def claim(self, head: Head, body: Body, request: Request) -> Request | None:
        # A WebSocket's handshake headers go stale, so the frame's own copy comes first.
        fields = body.fields.get("client_metadata") or {}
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
        origin = Origin(
            self.name,
            wire.identifier(thread),
            _HABITS,
            attended=not subagent and turn.get("turn_trigger") not in _NOBODY_THERE,
            generation=wire.count(turn, "window_number"),
            started_by=wire.identifier(parent) if (parent := turn.get("parent_thread_id")) else "",
        )
        return replace(request, origin=origin, kind=Kind.SIDE if side_thread else kind)

    def compacts_at(self, window: int) -> float:
        return 0.9 * window

    def shows_passing_lines(self, head: Head, origin: Origin) -> bool:
        # An editor would be left with an item that starts and never ends.
        return origin.attended and head.headers.get("originator") == "codex-tui"

    def history_in(self, text: str) -> str:
        return "" if text.startswith(_SUMMARY_PROMPT) else text
