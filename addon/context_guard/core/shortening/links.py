"""The further changes without which a backend would reject the ones that were chosen.

Items refer to one another: a citation to its source, an id to its reasoning, and on some models
reasoning to all that came before it. Where one end has gone, the other has to let go too.
"""

from itertools import groupby

from context_guard.core.changes import DROP, UNLINK, Changes
from context_guard.core.items import Part, is_reply
from context_guard.core.model import Unit
from context_guard.core.shortening.plan import Plan


def mend(plan: Plan, earlier: Changes) -> None:
    # What was written after an earlier change agrees with it, unless the backend says otherwise.
    refused = plan.goal.unit is Unit.STALE_REASONING
    settled = Changes() if refused else earlier
    _unlink_citations(plan, settled)
    if refused or plan.request.binds_reasoning:
        _drop_stale_reasoning(plan, settled, after_any_change=refused)
    _unlink_ids(plan)


def _unlink_citations(plan: Plan, settled: Changes) -> None:
    files = (at for at in plan.live if plan.items[at].part is Part.FILE)
    if plan.changes.folds != settled.folds or any(_is_new(plan, at, settled) for at in files):
        for at in plan.live:
            if plan.items[at].cites and not plan.change_at(at):
                plan.keep(at, UNLINK)


def _drop_stale_reasoning(plan: Plan, settled: Changes, *, after_any_change: bool) -> None:
    """Leaving out the oldest reasoning is the one change that makes none of the rest stale."""
    stale = plan.changes.folds != settled.folds
    for at in plan.live:
        is_reasoning = plan.items[at].part is Part.REASONING
        if stale and is_reasoning:
            plan.keep(at, DROP)
        elif after_any_change or not is_reasoning:
            stale = stale or _is_new(plan, at, settled)


def _unlink_ids(plan: Plan) -> None:
    items = plan.items
    for replying, run in groupby(plan.live, lambda at: is_reply(items[at])):
        step = [*run]
        if (
            replying
            and any(items[at].has_server_id for at in step)
            and any(map(plan.change_at, step))
        ):
            for at in step:
                if items[at].part is Part.REASONING:
                    plan.keep(at, DROP)
                elif items[at].has_server_id and not (items[at].uncuttable or plan.change_at(at)):
                    plan.keep(at, UNLINK)


def _is_new(plan: Plan, at: int, settled: Changes) -> bool:
    return plan.change_at(at) != settled.edits.get(plan.request.places[at])
