"""A budget: one more limit for shortening, which the user chooses and no backend enforces.

The client sees only the lower usage, while its own history goes on growing. So the thresholds are
judged on that history, and the budget ends before it outgrows what the client could send alone.
"""

from context_guard.core.lessons import Budget
from context_guard.core.limits import FITS, Limit, Limits, Reach
from context_guard.core.model import Kind, Unit
from context_guard.core.verdict import Verdict

_MOST_LIMITS = 4
"""An earlier limit stays, since the steps before the next one were sent under it."""


def limits_for(verdict: Verdict, kept: Budget) -> Limits:
    """Limits are in the estimator's tokens, so they follow what real usage shows of those."""
    budget, limits = verdict.thresholds.budget, verdict.budgeted
    if verdict.request.kind is not Kind.TURN or not budget:
        return limits
    window = verdict.window_tokens or verdict.request.origin.compacts_at
    nearly_full = verdict.sent_tokens + verdict.hidden > FITS * window
    if nearly_full or _is_rejected(verdict, kept) or not can_hold(verdict):
        return ()
    if verdict.sent_tokens <= budget or _is_over(verdict, limits):
        return limits
    limit = Limit(Unit.TOKENS, verdict.estimated(budget), reach=Reach.BUDGET, stated=budget)
    return *limits[1 - _MOST_LIMITS :], limit


def can_hold(verdict: Verdict) -> bool:
    return verdict.may_be_edited and (verdict.comes_back_whole or not verdict.request.parent)


def needs_history(verdict: Verdict, limits: Limits, kept: Budget) -> bool:
    """The server holds a chain as it was last shortened. Only a whole history can change that."""
    return verdict.comes_back_whole and (limits != kept.limits or _is_over(verdict, limits))


def after_acceptance(verdict: Verdict, kept: Budget) -> Budget:
    if verdict.request.parent:
        return kept
    limits = tuple(one._replace(since=min(one.since, verdict.step)) for one in verdict.budgeted)
    return Budget(verdict.thresholds.budget, limits, _is_rejected(verdict, kept))


def _is_rejected(verdict: Verdict, kept: Budget) -> bool:
    return verdict.attempt.unbudgeted or (
        kept.rejected and kept.tokens == verdict.thresholds.budget
    )


def _is_over(verdict: Verdict, limits: Limits) -> bool:
    return any(verdict.estimate > limit.size for limit in limits)
