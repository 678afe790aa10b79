"""The ways to shorten a request, from the least harmful to the most.

What the model has already seen goes first, and gives headroom. What it has not seen yet, and the
task itself, lose only what they must. The newest message that a person typed is never cut.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

from context_guard.core.changes import DROP
from context_guard.core.items import ATTACHMENTS, Part, is_reply, start_of_turn
from context_guard.core.limits import ON_ONE_ITEM
from context_guard.core.model import Kind, Unit
from context_guard.core.shortening import folding
from context_guard.core.shortening.plan import Pass, Plan

# Every text is cut to one size before any is cut to the next, so the largest go first.
_CUT_SIZES = 8000, 2000, 500
_HARSH_CUT = 150
_LEAST_ON_A_CHAIN = 2000
"""A chain that cannot be folded would otherwise go on with every new output cut to nothing."""


def drop_old_reasoning(plan: Plan, target: int) -> None:
    # The order to compact may itself be a user message, and starts no turn.
    end = plan.first_unseen if plan.request.kind is Kind.COMPACTION else len(plan.items)
    turn, items = start_of_turn(plan.items[:end]), plan.items
    for _, run in groupby((at for at in plan.live if at < turn), lambda at: is_reply(items[at])):
        step = [*run]
        # Some calls cannot do without their id, and an id cannot do without its reasoning.
        needed = any(items[at].has_server_id and items[at].uncuttable for at in step)
        if plan.removed < target and not needed:
            for at in step:
                if items[at].part is Part.REASONING:
                    plan.keep(at, DROP)


def drop_old_attachments(plan: Plan, target: int) -> None:
    plan.drop_until(plan.editable(*ATTACHMENTS, seen=True), target)


def cut_old_texts(plan: Plan, target: int) -> None:
    opening, seen = folding.first_reply(plan), plan.editable(Part.OUTPUT, Part.USER, seen=True)
    texts = [at for at in seen if at > opening or plan.items[at].part is Part.OUTPUT]
    for size in _CUT_SIZES:
        # A cut that saves little would still take the very middle, and cost a marker.
        plan.cut_until((at for at in texts if plan.now(at).tokens > 1.5 * size), size, target)


def trim_large_newest_step(plan: Plan, target: int) -> None:
    """Only down to half the room. Below that, the first message gives way before it does."""
    spare = plan.size(_unseen(plan)) - plan.room // 2
    trim_newest_step(plan, min(target, plan.removed + spare))


def trim_newest_step(plan: Plan, target: int) -> None:
    least = _LEAST_ON_A_CHAIN if plan.request.parent else _HARSH_CUT
    for at in _largest_first(plan, plan.editable(Part.OUTPUT, Part.USER, *ATTACHMENTS, seen=False)):
        if plan.items[at].part in ATTACHMENTS:
            plan.drop_until([at], target)
        else:
            plan.cut_until([at], least, target)


def drop_new_attachments(plan: Plan, target: int) -> None:
    plan.drop_until(_largest_first(plan, plan.editable(*ATTACHMENTS, seen=False)), target)


def cut_first_message(plan: Plan, target: int) -> None:
    end = folding.first_reply(plan)
    opening = [at for at in plan.editable(Part.USER) if at < end]
    plan.cut_until(_largest_first(plan, opening), _CUT_SIZES[-1], target)


def drop_longest_files(plan: Plan, target: int) -> None:
    plan.drop_until(_largest_first(plan, plan.editable(Part.FILE)), min(target, plan.goal.over))


def take_oversized_items(plan: Plan, target: int) -> None:
    """For a limit on one item. This is the only pass that cuts a call's arguments in place."""
    most = plan.goal.most
    for at in plan.editable(Part.IMAGE, Part.OUTPUT, Part.USER, Part.ASSISTANT, Part.CALL):
        if plan.size([at]) > most:
            # Arguments are wrapped in JSON again, which may escape much of them.
            share = {Part.IMAGE: DROP, Part.CALL: 0.45}.get(plan.items[at].part, 0.9)
            plan.keep(at, int(most * share))


OLD_REASONING = Pass(drop_old_reasoning, gives_headroom=True)
_OLD_ATTACHMENTS = Pass(drop_old_attachments, gives_headroom=True)
_ATTACHMENTS = _OLD_ATTACHMENTS._replace(settles=True), Pass(drop_new_attachments, settles=True)
_FOLD = Pass(folding.fold_old_steps, gives_headroom=True)
_FOLD_ALL = Pass(folding.fold_all_old_steps)
_EVERYTHING = (
    OLD_REASONING,
    _OLD_ATTACHMENTS,
    Pass(cut_old_texts, gives_headroom=True),
    _FOLD,
    Pass(trim_large_newest_step),
    Pass(cut_first_message),
    _FOLD_ALL,
    Pass(trim_newest_step),
    Pass(folding.fold_newest_step),
)
_BY_UNIT: dict[Unit, Sequence[Pass]] = {
    **dict.fromkeys(ON_ONE_ITEM, (Pass(take_oversized_items),)),
    Unit.PAGES: [Pass(drop_longest_files)],
    Unit.IMAGES: _ATTACHMENTS,
    Unit.FILES: _ATTACHMENTS,
    Unit.ELEMENTS: [_FOLD, _FOLD_ALL],
    Unit.BYTES: _EVERYTHING,
    Unit.RATE: _EVERYTHING,
    Unit.TOKENS: _EVERYTHING,
}


def passes_for(unit: Unit, mostly_attachments: bool = False) -> Sequence[Pass]:
    first = _ATTACHMENTS if unit is Unit.BYTES and mostly_attachments else ()
    return *first, *_BY_UNIT.get(unit, ())


def quickest_for(unit: Unit) -> Sequence[Pass]:
    """With the fold first, the other passes have few items to look at."""
    usual = passes_for(unit)
    return (_FOLD_ALL, *usual) if _FOLD_ALL in usual else usual


def _unseen(plan: Plan) -> list[int]:
    return [at for at in plan.live if at >= plan.first_unseen]


def _largest_first(plan: Plan, indices: Iterable[int]) -> list[int]:
    """So that as few as possible lose anything."""
    return sorted(indices, key=lambda at: -plan.size([at]))
