"""What the guard says to people."""

from context_guard.core.policy import Action
from context_guard.core.verdict import Verdict


def gauge(verdict: Verdict) -> str:
    window = verdict.window
    if window is None:
        return f"{verdict.tokens:,} tokens, window unknown"
    return (
        f"{verdict.percent:.1f}% full "
        f"({verdict.tokens:,} of {window.tokens:,} tokens; window source: {window.source})"
    )


def soft_line(verdict: Verdict) -> str:
    return f"[ctxguard] The context is {gauge(verdict)}. Run /compact at the next good moment."


def notice(verdict: Verdict) -> str:
    """The text of a pause, or of an overflow that nothing more can be done about."""
    model = verdict.request.content.model or "the model"
    action, reason = verdict.decision
    remedy = "Run /compact to summarise the conversation, or /clear to start afresh."
    if action is Action.OVERFLOW:
        return (
            f"[ctxguard] The conversation is too long for {model}: {gauge(verdict)}. "
            f"It was not recovered automatically, because {reason}.\n\n{remedy}"
        )
    carry_on = " Send again to carry on as it is." if verdict.rules.repeat else ""
    return (
        f"[ctxguard] Paused: the context of {model} is {gauge(verdict)}. "
        f"This request was not sent.\n\n{remedy}{carry_on}"
    )
