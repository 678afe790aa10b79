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
from context_guard.core.items import FROM_THE_MODEL, Part
from context_guard.core.mends import Defect
from context_guard.core.model import Habits, Kind, Origin, Request, Unit
from context_guard.core.thresholds import Action

_HABITS = Habits(
    recovers_alone=True,
    turns_between_compactions=3,
    mends=frozenset(
        {
            Unit.PAGES,
            Unit.IMAGE_PIXELS,
            Unit.IMAGE_BYTES,
            Defect.REASONING,
            Defect.NEW_IMAGE,
            Defect.IDS,
        }
    ),
)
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
    "<command-",
    "<bash-",
    "<task-notification>",
    "<teammate-message",
    "<cross-session-message",
    "<user-prompt-submit-hook>",
    "<ide_",
    "Stop hook feedback",
    "Base directory for this skill",
    "Continue from where you left off",
    "Output token limit hit",
    "Tool loaded.",
    "[Image: ",
    "[Request interrupted by user",
    _SUMMARY_OPENING,
)
_SUMMARY_OPENINGS = (
    "This session is being continued from a previous conversation",
    "[earlier conversation truncated",
)
# A message typed in mid-turn, a reason for refusing a tool, and answers to the model's questions.
_INTERJECTION = re.compile(
    rb"sent a new message while you were working|the user said:|Your questions have been answered"
)
_PROMPT_COMMAND = re.compile(
    r"<command-message>.*?<command-name>(.*?)</command-name>\s*(?:<command-args>(.*)</command-args>)?",
    re.DOTALL,
)
_NOBODY_THERE = re.compile(r"sdk-|workload/cron")
"""In its user agent: a run with no terminal, or a turn that a schedule has started."""
_OWN_WINDOW = 200_000
"""What it assumes for a model that is not Claude."""
_NOT_SUMMARY = re.compile(r"\A\s*<analysis>.*?</analysis>|</?summary>", re.DOTALL)


def _too_long(occasion: Occasion) -> Error:
    """The backend's own wording is what makes Claude Code compact and try again."""
    verdict = occasion.verdict
    window = verdict.window_tokens
    tokens, limit = verdict.meter_tokens, verdict.thresholds.hard_at(window)
    if refusal := verdict.refusal:  # It decides by these figures how much to drop.
        stated = refusal.room if refusal.unit is Unit.TOKENS else None
        tokens, limit = refusal.tokens or verdict.sent_tokens, stated or window
    most = min(int(limit or tokens), tokens - 1)
    message = f"prompt is too long: {tokens} tokens > {most} maximum {base.signature(occasion)}"
    return Error("invalid_request_error", message)


class ClaudeCode(Client):
    name = "claude-code"
    program = ClaudeCodeProgram(
        "claude",
        "2.1.358",
        ("api.anthropic.com",),
        also_runs_as="/claude/versions/",
        errands="-v, accept-program, attach, auth, auto-mode, doctor, gateway, import, install, "
        "kill, logs, mcp, plugin, plugins, purge, rm, setup-token, stop, ultrareview, update, "
        "upgrade",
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
    summary_openings = _SUMMARY_OPENINGS
    interjection = _INTERJECTION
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
            attended=not (agent or _NOBODY_THERE.search(head.headers.get("user-agent", ""))),
            started_by=wire.identifier(session) if agent else "",
            # With only one reply, it makes room by dropping the first message: the task.
            too_short_to_compact=len([*islice(body.holding(*FROM_THE_MODEL), 2)]) < 2,
        )
        kind = _CLASSES.get(stated, Kind.SIDE) if stated else _kind_by_shape(body, request)
        return replace(request, origin=origin, kind=kind)

    def compacts_at(self, window: int) -> float:
        return min(window - 33_000, 370_000)

    def believed_window(self, model: str, listed: int | None) -> int | None:
        return listed if "claude" in model.lower() else _OWN_WINDOW

    def typed_in(self, body: Body, at: int) -> list[str]:
        """A custom command is followed by its template, of which the person typed only the call."""
        if b"Launching skill: " in body.elements[at] and Part.OUTPUT in body.parts(at):
            return []  # The text beside that output is the skill's own.
        typed, command = [], None
        for text in body.texts(at):
            if command:
                typed.append(" ".join(filter(None, command.groups())))
            elif own := self.typed(text).strip():
                typed.append(own)
            command = _PROMPT_COMMAND.match(text)
        return typed

    def summary_in(self, reply: str) -> str:
        return _NOT_SUMMARY.sub("", reply)


def _kind_by_shape(body: Body, request: Request) -> Kind:
    tools = len(wire.array(body.fields, "tools"))
    title = tools == 0 and not request.parent  # A message thread keeps the tools on the server.
    web_search = tools == 1 and len(body.elements) == 1 and not request.parent
    aside = any(sign in text for text in body.last_user_texts for sign in _SIDE_SIGNS)
    return Kind.SIDE if title or web_search or aside else Kind.TURN
