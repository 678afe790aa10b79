"""The further changes without which a backend would reject the ones that were chosen.

Items refer to one another: a citation to its source, an id to its reasoning, and on some models
reasoning to all that came before it. Where one end has gone, the other has to let go too.
"""

from collections.abc import Container

from context_guard.core.items import Part, is_reply
from context_guard.shortening.draft import UNLINK
from context_guard.shortening.plan import Plan


def untie(plan: Plan, *, binds: bool) -> None:
    """Only for this round's changes. What was written after an earlier one agrees with it."""
    _unlink_citations(plan)
    if binds:
        _drop_stale_reasoning(plan)
    _unlink_ids(plan)


def needs_reasoning(plan: Plan, step: int, but: Container[int] = ()) -> bool:
    """Some items cannot do without their id, and an id cannot do without its reasoning."""
    own = (plan.items[at] for at in plan.step(step) if at not in but)
    return any(item.has_server_id and item.uncuttable for item in own)


def _unlink_citations(plan: Plan) -> None:
    live = plan.draft.live
    if any(at not in live or plan.items[at].part is Part.FILE for at in plan.changed):
        for at in [at for at, item in live.items() if item.cites and at not in plan.draft.cuts]:
            plan.keep(at, UNLINK)


def _drop_stale_reasoning(plan: Plan) -> None:
    """Leaving out the oldest reasoning is the one change that makes none of the rest stale."""
    draft = plan.draft
    changed = [at for at in plan.changed if plan.items[at].part is not Part.REASONING]
    if any(at not in draft.live for at in changed):
        changed.append(draft.note.place(plan.items, draft.live, draft.starts) - 1)
    first = min(changed, default=draft.end)
    plan.drop_reasoning(at for at in draft.live if at > first)


def _unlink_ids(plan: Plan) -> None:
    items, draft = plan.items, plan.draft
    for step in {draft.step_of(at) for at in plan.changed if is_reply(items[at])}:
        if any(item.has_server_id for item in items[slice(*draft.starts[step : step + 2])]):
            plan.drop_reasoning(plan.step(step))
            for at in plan.step(step):
                if items[at].has_server_id and not (items[at].uncuttable or at in draft.cuts):
                    plan.keep(at, UNLINK)
