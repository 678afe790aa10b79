"""Anthropic's Claude Code."""

import re
from itertools import islice
from typing import ClassVar

from msgspec.structs import replace

from context_guard.apis import wire
from context_guard.apis.base import Error, Head
from context_guard.apis.body import Body
from context_guard.clients import base
from context_guard.clients.base import Client, Occasion
from context_guard.clients.claude_code_program import ClaudeCodeProgram
from context_guard.core.items import FROM_THE_MODEL
from context_guard.core.model import Habits, Kind, Origin, Request
from context_guard.core.rules import Action

_HABITS = Habits(recovers_alone=True, turns_between_compactions=3)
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
_OWN_TEXTS = (
    "<system-reminder>",
    "<local-command-",
    "<command-name>/compact",
    "This session is being continued from a previous conversation",
    "[earlier conversation truncated",
    "[Request interrupted by user",
    _SUMMARY_OPENING,
)
_NOT_SUMMARY = re.compile(r"\A\s*<analysis>.*?</analysis>|</?summary>", re.DOTALL)


def _too_long(occasion: Occasion) -> Error:
    """The backend's own wording is what makes Claude Code compact and try again."""
    verdict = occasion.verdict
    window = verdict.window.tokens if verdict.window else None
    limit = window if verdict.refusal else verdict.rules.hard_at(window)
    most = min(int(limit or verdict.tokens), verdict.tokens - 1)
    message = f"prompt is too long: {verdict.tokens} tokens > {most} maximum (ctxguard)"
    return Error("invalid_request_error", message)


class ClaudeCode(Client):
    name = "claude-code"
    program = ClaudeCodeProgram(
        "claude", "2.1.358", ("api.anthropic.com",), also_runs_as="/claude/versions/"
    )
    answers: ClassVar = {
        Action.PAUSE: base.say_notice,
        Action.COMPACT: _too_long,
        Action.REWORD: _too_long,
        Action.RETRY: base.overloaded,
        Action.OVERFLOW: base.stop_with_notice,
    }
    need_a_status = frozenset({Action.COMPACT, Action.REWORD})
    own_texts = _OWN_TEXTS
    summary_message = rf"\s*{_SUMMARY_OPENING}(?s:.*?){_SUMMARY_ORDER}"

    def claim(self, head: Head, body: Body, request: Request) -> Request | None:
        session = head.headers.get("x-claude-code-session-id")
        if not session:
            return None
        agent = head.headers.get("x-claude-code-agent-id")
        stated = head.headers.get("x-claude-code-request-class")
        origin = Origin(
            self.name,
            wire.identifier(f"{session}/{agent}" if agent else session),
            _HABITS,
            attended=not agent and "sdk-" not in head.headers.get("user-agent", ""),
            started_by=wire.identifier(session) if agent else "",
            # With only one reply, it makes room by dropping the first message: the task.
            too_short_to_compact=len([*islice(body.holding(*FROM_THE_MODEL), 2)]) < 2,
        )
        kind = _CLASSES.get(stated, Kind.SIDE) if stated else _kind_by_shape(body)
        return replace(request, origin=origin, kind=kind)

    def compacts_at(self, window: int) -> float:
        return min(window - 33_000, 370_000)

    def summary_in(self, reply: str) -> str:
        return _NOT_SUMMARY.sub("", reply)


def _kind_by_shape(body: Body) -> Kind:
    tools = len(wire.array(body.fields, "tools"))
    title = tools == 0
    web_search = tools == 1 and len(body.counts) == 1
    aside = any(sign in text for text in body.last_user_texts for sign in _SIDE_SIGNS)
    return Kind.SIDE if title or web_search or aside else Kind.TURN
