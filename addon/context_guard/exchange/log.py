"""Every line the guard logs about traffic. None holds text from a prompt, a reply or a header."""

import logging
import traceback
from pathlib import Path

from context_guard.apis.wire import Unreadable
from context_guard.clients import notices
from context_guard.clients.mcp import largest_tools
from context_guard.core.model import Request
from context_guard.core.thresholds import Action, Mode
from context_guard.core.verdict import Verdict
from context_guard.core.windows import Window
from context_guard.display import rescues
from context_guard.display.words import DEEDS

logger = logging.getLogger("context_guard")

_MOST_LOSSES = 3
_MOST_FOR_INSTRUCTIONS = 0.75


def unread(what: str, error: Exception) -> None:
    fault(f"{what} passed unchanged", error)


def fault(consequence: str, error: Exception) -> None:
    if isinstance(error, Unreadable):
        cause = str(error)
    else:
        # An exception's own message may quote the traffic, so give only its type and place.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    logger.warning(f"ctxguard: {consequence}: {cause}")


def describe(verdict: Verdict) -> str:
    action, reason = verdict.decision.action, verdict.why
    cut = f", {verdict.hidden:,} tokens shorter" if verdict.removed > 0 else ""
    return f"{notices.gauge(verdict)}; {DEEDS[action].long}{cut}: {reason}{largest_tools(verdict)}"


def announce(verdict: Verdict, routine_level: int | None) -> None:
    if verdict.crossed_soft or verdict.decision.action is not Action.FORWARD:
        decision(verdict)
    elif routine_level:
        decision(verdict, routine_level)


def edited(verdict: Verdict) -> None:
    changes = [*map(rescues.line, verdict.changes[:_MOST_LOSSES])]
    if len(verdict.changes) > _MOST_LOSSES:
        changes.append("...")
    deed = f"shortened to about {verdict.sent_tokens:,} tokens" if verdict.losses else "mended"
    _about(verdict, f"{deed} ({'; '.join(changes)})")


def rejected(verdict: Verdict, message: str) -> None:
    """The client may be given something else in place of this error, so it is told here."""
    _about(verdict, f"the backend rejected it: {message}")


def decision(verdict: Verdict, level: int = logging.WARNING) -> None:
    _about(verdict, describe(verdict), level)


def _about(verdict: Verdict, text: str, level: int = logging.WARNING) -> None:
    request = verdict.request
    subject = f"{request.origin.client} {request.kind} on {verdict.thread_id} ({request.model})"
    logger.log(level, f"ctxguard: {subject}: {text}")


def unknown_window(model: str) -> str:
    return (
        f"no window is known for {model!r}, so no percentage applies to it. "
        f"Set one with --set ctxguard_windows='{model or '*'}=128k', or in ctxguard.yaml."
    )


def wrong_window(model: str, accepted: int, window: Window | None) -> str:
    now = f"now taken to be {window.tokens:,}" if window else "now unknown"
    return f"{model} accepted {accepted:,} tokens, more than its window, which is {now}."


def truncated(request: Request, window: int | None) -> str:
    room = f"about {window:,} tokens" if window else "its window"
    return (
        f"{request.host} silently drops what does not fit in {room}, so {request.model} has not "
        "seen all of its conversation. Raise the server's limit: for Ollama, start it with "
        "OLLAMA_CONTEXT_LENGTH=65536."
    )


def budget_problem(verdict: Verdict) -> str:
    """Empty unless the budget cannot do what its user expects of it."""
    tokens, window, request = verdict.thresholds.budget or 0, verdict.window_tokens, verdict.request
    subject = f"the budget of {tokens:,} tokens for {request.model}"
    if request.signed:
        return f"{subject} has no effect on a request signed for AWS. Use a bearer token."
    if verdict.thresholds.mode is Mode.WARN:
        return f"{subject} has no effect under `action: warn`, which edits nothing."
    if request.parent and not request.resent_on_failure:
        return f"{subject} has no effect on a program that keeps its history on the server."
    if window and tokens >= window:
        return f"{subject} has no effect, since its window is only {window:,}. Set a lower one."
    if verdict.by_kind.instructions > _MOST_FOR_INSTRUCTIONS * verdict.estimated(tokens):
        return (
            f"{subject} is too small to work in, since instructions and tools take most of it. "
            "Requests go over it by as much as they need. Set a higher one."
        )
    return ""
