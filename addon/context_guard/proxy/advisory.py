"""The headers that the guard adds to a reply."""

from context_guard.core.model import Kind
from context_guard.core.thresholds import Action, Level
from context_guard.core.verdict import Verdict

ACTION_HEADER = "x-ctxguard-action"


def advisory(verdict: Verdict) -> dict[str, str]:
    headers = {"x-ctxguard-shortened": str(verdict.removed)} if verdict.removed > 0 else {}
    if verdict.request.kind is Kind.SIDE:
        return headers
    level = verdict.level
    headers |= {"x-ctxguard-tokens": str(verdict.meter_tokens), "x-ctxguard-level": str(level)}
    if verdict.window:
        headers["x-ctxguard-window"] = str(verdict.window.tokens)
        headers["x-ctxguard-window-source"] = str(verdict.window.source)
    if verdict.window and level is not Level.OK:
        headers["x-codex-context-budget-percent"] = f"{verdict.percent:.1f}"
    if verdict.decision.action is not Action.FORWARD:
        headers[ACTION_HEADER] = str(verdict.decision.action)
    return headers
