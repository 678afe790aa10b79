"""Choosing what an oversized request loses. It is the same for every API, and linear in the items.

`goals` says how much has to go. `passes` lists the ways to take it, the least harmful first, and
they run in turn on a `Plan` until enough is gone. The result is only a set of changes: carrying
them out on the request's bytes is the job of `apis`.
"""

from types import MappingProxyType

from msgspec.structs import replace

from context_guard.core.changes import Changes, as_sent
from context_guard.core.items import TokensByKind
from context_guard.core.limits import Limit
from context_guard.core.model import Kind, Request, Unit
from context_guard.core.shortening import goals, passes
from context_guard.core.shortening.goals import Goal
from context_guard.core.shortening.plan import Plan
from context_guard.core.verdict import Verdict


def is_needed(verdict: Verdict) -> bool:
    return any(goals.next_goal(verdict, unit) for unit in Unit)


def will_help(verdict: Verdict) -> bool:
    return any(_worthwhile_goal(verdict, unit) for unit in Unit)


def can_fit(verdict: Verdict, unit: Unit, limit: Limit) -> bool:
    """Whether another try could bring the request within the limit."""
    if not verdict.may_be_edited or verdict.request.kind is Kind.SIDE:
        return False
    if verdict.comes_back_whole:
        return True
    shorter = _reaching(verdict, goals.just_enough(verdict, unit, limit))
    return shorter is not verdict and shorter.size_in(unit) <= limit.size + 1


def shortened(verdict: Verdict) -> Verdict:
    """The verdict on the request once it is as short as it has to be, or as it can be."""
    for unit in Unit:
        if goal := _worthwhile_goal(verdict, unit):
            verdict = _reaching(verdict, goal)
    return verdict


def plan(request: Request, goal: Goal, earlier: Changes) -> Plan:
    chosen = Plan(request, goal.unit, earlier)
    chosen.headroom = goal.headroom
    for one in goal.passes:
        target = goal.excess + goal.headroom * one.gives_headroom
        if chosen.removed < target:
            one.run(chosen, target)
    passes.mend_links(chosen, earlier)
    return chosen


def completed(request: Request, changes: Changes) -> Changes:
    """Those changes, and whatever else they make necessary."""
    return plan(request, Goal(Unit.TOKENS, 0, ()), changes).changes


def _worthwhile_goal(verdict: Verdict, unit: Unit) -> Goal | None:
    """A turn that would fit no better keeps its output. A compaction has nothing to wait for."""
    goal = goals.next_goal(verdict, unit)
    is_turn = verdict.request.kind is Kind.TURN
    return None if goal and is_turn and not can_fit(verdict, unit, verdict.limits[unit]) else goal


def _reaching(verdict: Verdict, goal: Goal) -> Verdict:
    request = verdict.request
    changes = plan(request, goal, verdict.changes).changes
    if changes == verdict.changes:
        return verdict
    sent = as_sent(request.items, request.places, changes)
    history = verdict.stored.by_kind.plus(TokensByKind.of(sent))
    removed = verdict.history.total - history.total
    return replace(
        verdict,
        changes=MappingProxyType(changes),
        sent=tuple(sent),
        history=history,
        sent_tokens=round(verdict.sent_tokens * (1 - removed / max(verdict.estimate, 1))),
        removed=verdict.removed + removed,
        newly_shortened=True,
    )
