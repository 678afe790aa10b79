"""Choosing what an oversized request loses. It is the same for every API, and linear in the items.

`goals` says how much has to go. `passes` lists the ways to take it, the least harmful first, and
they run in turn on a `Plan` until enough is gone. `links` then mends what those choices broke. The
result is only a set of changes: `exchange/rewriting.py` carries them out on the request's bytes.
"""

from itertools import chain

from msgspec.structs import replace

from context_guard.core.changes import Changes, as_sent
from context_guard.core.items import TokensByKind
from context_guard.core.limits import Limit, Limits, least_output
from context_guard.core.losses import Excess, Loss, losses
from context_guard.core.model import Kind, Request, Unit
from context_guard.core.shortening import goals, links
from context_guard.core.shortening.plan import Goal, Plan
from context_guard.core.verdict import Verdict

_INPUT_MARGIN = 1.02
"""The input may be a little larger than the meter says."""


def is_needed(verdict: Verdict) -> bool:
    return any(goals.is_due(verdict, unit) for unit in Unit)


def will_help(verdict: Verdict) -> bool:
    return any(_is_worthwhile(verdict, unit) for unit in Unit)


def can_fit(verdict: Verdict, limits: Limits) -> bool:
    """Whether another try could bring the request within these limits."""
    if not verdict.may_be_edited or verdict.request.kind is Kind.SIDE:
        return False
    if verdict.comes_back_whole:
        return True
    shorter = verdict
    for unit, limit in limits.items():
        if unit is Unit.OUTPUT:
            shorter = _with_less_output(shorter, limit)
        else:
            shorter = _reaching(shorter, goals.as_short_as_it_gets(shorter, unit, limit))
    fits = all(shorter.size_in(unit) <= limit.size + 1 for unit, limit in limits.items())
    return fits and shorter is not verdict


def shortened(verdict: Verdict) -> Verdict:
    """The verdict on the request once it is as short as it has to be, or as it can be."""
    shorter, excess = verdict, None
    for unit in Unit:
        before = shorter
        if unit is Unit.OUTPUT and goals.is_due(before, unit):
            shorter = _with_less_output(before, before.limits[unit])
        elif _is_worthwhile(before, unit):
            shorter = _reaching(before, goals.next_goal(before, unit))
        if shorter is not before and excess is None:
            excess = goals.excess_over_limit(before, unit)
    return _explained(shorter, verdict, excess) if excess else verdict


def plan(request: Request, goal: Goal, earlier: Changes) -> Changes:
    chosen = Plan(request, goal, earlier)
    for one in goal.passes:
        target = goal.excess + goal.headroom * one.gives_headroom
        if chosen.removed < target:
            one.run(chosen, target)
            if one.settles and chosen.removed >= goal.excess:
                break
    links.mend(chosen, earlier)
    return chosen.changes


def completed(request: Request, changes: Changes) -> Changes:
    """Those changes, and whatever else they make necessary."""
    return plan(request, Goal(Unit.TOKENS, excess=0, passes=()), changes)


def _explained(shorter: Verdict, before: Verdict, excess: Excess) -> Verdict:
    request, lost = shorter.request, [*losses(shorter.request, shorter.changes, before.changes)]
    if shorter.max_output:
        lost.append(Loss("lowered", "reply", "", 0, 0, shorter.max_output, request.max_output))
    by_tool = replace(shorter.stored.by_tool, largest=shorter.by_tool.largest)
    by_tool = by_tool.plus(chain(request.preamble, shorter.sent))
    return replace(shorter, excess=excess, losses=tuple(lost), by_tool=by_tool)


def _is_worthwhile(verdict: Verdict, unit: Unit) -> bool:
    """A turn that would fit no better keeps its output. A compaction has nothing to wait for."""
    if not goals.is_due(verdict, unit):
        return False
    return verdict.request.kind is not Kind.TURN or can_fit(verdict, {unit: verdict.limits[unit]})


def _with_less_output(verdict: Verdict, total: Limit) -> Verdict:
    asked = verdict.max_output or verdict.request.max_output
    room = total.size - round(_INPUT_MARGIN * verdict.sent_tokens)
    lower = max(room, least_output(total.size, asked))
    return replace(verdict, max_output=lower, newly_shortened=True) if lower < asked else verdict


def _reaching(verdict: Verdict, goal: Goal) -> Verdict:
    request = verdict.request
    changes = plan(request, goal, verdict.changes)
    if changes == verdict.changes:
        return verdict
    sent = as_sent(request.items, request.places, changes)
    history = verdict.stored.by_kind.plus(TokensByKind.of(sent))
    removed = verdict.history.total - history.total
    return replace(
        verdict,
        changes=changes,
        sent=tuple(sent),
        history=history,
        sent_tokens=round(verdict.sent_tokens * (1 - removed / max(verdict.estimate, 1))),
        removed=verdict.removed + removed,
        newly_shortened=True,
    )
