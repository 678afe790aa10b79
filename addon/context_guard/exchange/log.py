"""Every line the guard logs about traffic. None holds text from a prompt, a reply or a header."""

import logging
import traceback
from pathlib import Path

from context_guard.apis.wire import Unreadable
from context_guard.core import notices
from context_guard.core.policy import Action
from context_guard.core.verdict import Verdict

logger = logging.getLogger("context_guard")

_DEEDS = {
    Action.FORWARD: "forwarded",
    Action.PAUSE: "paused",
    Action.COMPACT: "asked the client to compact",
    Action.OVERFLOW: "answered an overflow with a notice",
    Action.RETRY: "asked the client to retry",
}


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
    action, reason = verdict.decision
    return f"{notices.gauge(verdict)}; {_DEEDS[action]}: {reason}"


def decision(verdict: Verdict, level: int = logging.WARNING) -> None:
    about(verdict, describe(verdict), level)


def about(verdict: Verdict, text: str, level: int = logging.WARNING) -> None:
    origin, model = verdict.request.origin, verdict.request.content.model
    subject = f"{origin.client} {origin.kind} on {verdict.thread.id} ({model})"
    logger.log(level, f"ctxguard: {subject}: {text}")


def unknown_window(model: str) -> str:
    return (
        f"no window is known for {model!r}, so no threshold applies to it. "
        f"Set one with --set ctxguard_windows='{model or '*'}=128k', or in ctxguard.yaml."
    )


def wrong_window(verdict: Verdict, accepted: int) -> str:
    return (
        f"{verdict.request.content.model} accepted {accepted:,} tokens, more than the window "
        "believed so far. A larger window now applies."
    )
