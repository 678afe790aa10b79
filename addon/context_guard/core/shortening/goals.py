"""How much a request has to lose, and which passes may take it."""

import math

from context_guard.core.changes import BYTES_PER_TOKEN
from context_guard.core.limits import ESTIMATED, FITS, IN_TOKENS, Limit
from context_guard.core.losses import Excess
from context_guard.core.model import Kind, Unit
from context_guard.core.shortening import passes
from context_guard.core.shortening.plan import Goal
from context_guard.core.verdict import Verdict
from context_guard.core.windows import Window

# The share of a limit to aim for: at first, and after a shortened request was refused too.
_SHARES = {Kind.TURN: (0.7, 0.5), Kind.COMPACTION: (0.85, 0.6)}
_FITS_STATED = 0.95
_FITS_UNKNOWN = 0.85
"""A refusal that states no limit leaves open how far below the request it is."""
_TRIM_FROM_PERCENT = 90
_ASSUMED_WINDOW = 100_000


def is_due(verdict: Verdict, unit: Unit) -> bool:
    if verdict.request.kind is Kind.SIDE or verdict.comes_back_whole or not verdict.may_be_edited:
        return False
    window = _window(verdict, unit) if verdict.request.kind is Kind.COMPACTION else None
    nearly_full = window is not None and window.percent(verdict.sent_tokens) > _TRIM_FROM_PERCENT
    return nearly_full or _is_too_large(verdict, unit)


def next_goal(verdict: Verdict, unit: Unit) -> Goal:
    kind, limit, window = verdict.request.kind, verdict.limits.get(unit), _window(verdict, unit)
    most: float = min(limit.size if limit else math.inf, window.tokens if window else math.inf)
    fits = _share_that_fits(unit, limit, most)
    allowed = passes.passes_for(unit, verdict.mostly_attachments)
    if not _is_too_large(verdict, unit):
        allowed = [passes.OLD_REASONING]
    tokens = verdict.sent_tokens
    if unit is Unit.TOKENS and tokens > 2 * verdict.estimate and verdict.mostly_attachments:
        unit, most = Unit.BYTES, verdict.size_in(Unit.BYTES) * most / tokens  # Billed as text.
        allowed = passes.passes_for(unit, mostly_attachments=True)

    again = bool(limit and limit.again)
    share = _SHARES[kind][again]
    at_least_one = min(most, 1)
    wanted = _excess(verdict, unit, max(share * most, at_least_one))
    needed = wanted if again else _excess(verdict, unit, fits * most)
    return _goal(verdict, unit, most, needed)._replace(passes=allowed, headroom=wanted - needed)


def as_short_as_it_gets(verdict: Verdict, unit: Unit, limit: Limit) -> Goal:
    """For asking whether the request can fit. That has to be quick, however long it is."""
    goal = _goal(verdict, unit, limit.size, _excess(verdict, unit, limit.size))
    return goal._replace(passes=passes.quickest_for(unit))


def excess_over_limit(verdict: Verdict, unit: Unit) -> Excess:
    limit = verdict.limits.get(unit)
    stated = (limit.size if limit.stated else None) if limit else verdict.window_tokens
    return Excess(str(unit), stated, verdict.size_in(unit))


def _is_too_large(verdict: Verdict, unit: Unit) -> bool:
    """A published window may be wrong, so only a refusal justifies losing text."""
    limit, window = verdict.limits.get(unit), _window(verdict, unit)
    if limit and verdict.size_in(unit) > limit.size:
        return True
    refused_elsewhere = window is not None and window.enforced
    over = window is not None and verdict.sent_tokens > window.tokens
    return refused_elsewhere and over and verdict.request.kind is Kind.COMPACTION


def _window(verdict: Verdict, unit: Unit) -> Window | None:
    """A window that leaves room for the whole reply does not bind once the reply may be less."""
    return verdict.window if unit is Unit.TOKENS and Unit.OUTPUT not in verdict.limits else None


def _share_that_fits(unit: Unit, limit: Limit | None, most: float) -> float:
    if unit not in ESTIMATED:
        return 1
    if limit and limit.stated:
        return _FITS_STATED
    return _FITS_UNKNOWN if limit and most == limit.size and unit in IN_TOKENS else FITS


def _goal(verdict: Verdict, unit: Unit, most: float, excess: int) -> Goal:
    in_tokens = most if unit in IN_TOKENS else verdict.window_tokens or _ASSUMED_WINDOW
    if unit is Unit.BYTES:
        in_tokens = min(in_tokens, most / BYTES_PER_TOKEN)
    over = _excess(verdict, unit, most)
    return Goal(unit, excess, (), over=over, most=int(most), most_tokens=int(in_tokens))


def _excess(verdict: Verdict, unit: Unit, target: float) -> int:
    """Tokens are converted to the items' own terms, since the items hold estimates."""
    excess = verdict.size_in(unit) - int(target)
    if unit in IN_TOKENS:
        return math.ceil(excess * verdict.estimate / max(verdict.sent_tokens, 1))
    return excess
