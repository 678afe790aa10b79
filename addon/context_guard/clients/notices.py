"""What the guard says to people."""

from shlex import quote

from context_guard.apis.purposes import NOTICE_PREFIX
from context_guard.clients.base import Words
from context_guard.clients.mcp import largest_tools
from context_guard.core.model import Unit
from context_guard.core.reasons import Reason
from context_guard.core.thresholds import Action
from context_guard.core.verdict import Verdict


def gauge(verdict: Verdict) -> str:
    window, tokens = verdict.window, verdict.measured_tokens
    if window is None:
        return f"{tokens:,} tokens, window unknown"
    source = f"window source: {window.source}"
    if tokens < verdict.meter_tokens:  # The meter reads as full, which is no measurement.
        return f"full since a refusal ({tokens:,} tokens; window {window.tokens:,}; {source})"
    return f"{verdict.percent:.1f}% full ({tokens:,} of {window.tokens:,} tokens; {source})"


def how_to_set_window(model: str) -> str:
    return f"Set it with: ctxguard config set windows {quote((model or '*') + '=128k')}"


def soft_line(verdict: Verdict, words: Words) -> str:
    advice = f"Run {words.compact} at the next good moment."
    return f"{NOTICE_PREFIX} The context is {gauge(verdict)}. {advice}"


def notice(verdict: Verdict, words: Words, *, message_kept: bool) -> str:
    """`message_kept` is whether the user's last message would outlive a compaction whole."""
    if verdict.decision.action is Action.PAUSE:
        return _pause(verdict, words, message_kept=message_kept)
    reason, model = verdict.decision.reason, verdict.request.model or "the model"
    if reason is Reason.LOOPS:
        return f"{NOTICE_PREFIX} Stopped, because {reason}. Check {words.own_limit}."
    remedy = _remedy(reason, words, attended=verdict.request.origin.attended)
    unit = verdict.refusal.unit if verdict.refusal else Unit.TOKENS
    excess = (
        gauge(verdict) if unit is Unit.TOKENS else f"it holds more {unit} than the backend takes"
    )
    return (
        f"{NOTICE_PREFIX} The conversation is too long for {model}: {excess}. "
        f"It was not recovered automatically, because {verdict.why}{largest_tools(verdict)}."
        f"\n\n{remedy}"
    )


def _remedy(reason: Reason, words: Words, *, attended: bool) -> str:
    """A headless run has nowhere to type a command."""
    if reason in (Reason.TOO_MANY_TOOLS, Reason.TOOLS_TOO_LARGE):
        return "Turn off some tools or MCP servers."
    if reason is Reason.MESSAGE_TOO_LARGE:
        return "Send less: put the text in a file, and name that file in a short message."
    if not attended:
        return "Start a new session with less input, or use a model with a larger window."
    if reason is Reason.NO_ROOM:
        return f"Only {words.clear} helps, or a model with a larger window."
    return _either(words)


def _pause(verdict: Verdict, words: Words, *, message_kept: bool) -> str:
    sentences = [_either(words)]
    if verdict.request.origin.typed:
        sentences.append(
            f"Your message outlives {words.compact} word for word; then ask to go on with it."
            if message_kept
            else f"Your message may not outlive {words.compact}, so repeat it afterwards."
        )
    if verdict.thresholds.repeat and (verdict.percent or 0) < 100:
        sentences.append('To carry on as it is, a short "go on" will do.')
    most = verdict.thresholds.hard_tokens
    past = f", past hard_tokens ({most:,})" if most and verdict.meter_tokens >= most else ""
    return (
        f"{NOTICE_PREFIX} Paused: the context of {verdict.request.model or 'the model'} is "
        f"{gauge(verdict)}{past}. This request was not sent.\n\n{' '.join(sentences)}"
    )


def _either(words: Words) -> str:
    return f"Run {words.compact} to summarise the conversation, or {words.clear} to start afresh."
