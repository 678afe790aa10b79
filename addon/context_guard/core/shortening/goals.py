"""How much a request has to lose, and which passes may take it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from context_guard.core.limits import FITS, Limit
from context_guard.core.model import Kind, Unit
from context_guard.core.shortening import passes
from context_guard.core.shortening.passes import Pass
from context_guard.core.verdict import Verdict

# The share of a limit to aim for: at first, and after a shortened request was refused too.
_SHARES = {Kind.TURN: (0.7, 0.5), Kind.COMPACTION: (0.85, 0.6)}
_TRIM_FROM_PERCENT = 90


class Goal(NamedTuple):
    unit: Unit
    excess: int
    """How much has to go for the request to fit."""
    passes: Sequence[Pass]
    headroom: int = 0
    """How much more should go, so that the next requests fit too and the prompt cache holds."""


def next_goal(verdict: Verdict, unit: Unit) -> Goal | None:
    kind, limit = verdict.request.kind, verdict.limits.get(unit)
    if kind is Kind.SIDE or verdict.comes_back_whole or not verdict.may_be_edited:
        return None
    window, tokens = verdict.window if unit is Unit.TOKENS else None, verdict.sent_tokens
    nearly_full = window and kind is Kind.COMPACTION and window.percent(tokens) > _TRIM_FROM_PERCENT
    # A published window may be wrong, so only a refusal justifies losing text.
    over_window = nearly_full and window and window.enforced and tokens > window.tokens
    too_large = over_window or (limit and verdict.size_in(unit) > limit.size)
    if not (too_large or nearly_full):
        return None

    most: float = min(limit.size if limit else math.inf, window.tokens if window else math.inf)
    if unit is Unit.TOKENS and tokens > 2 * verdict.estimate and verdict.mostly_images:
        unit, most = Unit.BYTES, verdict.size_in(Unit.BYTES) * most / tokens  # Billed as text.
    again = bool(limit and limit.again)
    least = unit is Unit.IMAGES and most >= 1  # The newest image stays if any may.
    wanted = _excess(verdict, unit, max(_SHARES[kind][again] * most, least))
    needed = wanted if again else _excess(verdict, unit, max(FITS * most, least))
    allowed = passes.passes_for(unit) if too_large else [passes.OLD_REASONING]
    return Goal(unit, needed, allowed, wanted - needed) if wanted > 0 else None


def just_enough(verdict: Verdict, unit: Unit, limit: Limit) -> Goal:
    return Goal(unit, _excess(verdict, unit, limit.size), passes.passes_for(unit))


def _excess(verdict: Verdict, unit: Unit, target: float) -> int:
    """Tokens are converted to the items' own terms, since the items hold estimates."""
    excess = verdict.size_in(unit) - int(target)
    if unit is Unit.TOKENS:
        return math.ceil(excess * verdict.estimate / max(verdict.sent_tokens, 1))
    return excess
