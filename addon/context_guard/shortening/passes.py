"""The ways to shorten a request, from the least harmful to the most.

Tool traffic that the model has already seen goes first, and makes room for many steps to come. What
it has not seen yet, and the task itself, lose only what they must. The newest message that a person
typed is never cut.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from context_guard.core.items import ATTACHMENTS, Part, Purpose
from context_guard.core.limits import ESTIMATED, ON_ONE_ITEM, Reach
from context_guard.core.model import Kind, Unit
from context_guard.shortening import folding, links
from context_guard.shortening.draft import DROP
from context_guard.shortening.plan import Plan

_AIM = 0.5
"""A turn is shortened to this share of its room, so that the prompt cache seldom breaks."""
_AIM_OF_A_BUDGET = 0.55
"""A little more, so that the model can still see most of what it goes on to edit."""
_AIM_IF_COUNTED = 0.7
_AIM_OF_A_COMPACTION = 0.85
_OLD_OUTPUT_TOKENS = 100
_MESSAGE_TOKENS = 2000, 500
"""Every message is cut to one size before any is cut to the next, so the longest go first."""
_LEAST_ON_A_CHAIN = 2000
"""A chain cannot be folded, and would otherwise go on with every new output cut to nothing."""
_MESSAGES = Part.USER, Part.ASSISTANT, Part.INSTRUCTIONS


class Pass(NamedTuple):
    run: Callable[[Plan, int], None]
    """Works until the draft is down to that size, or until it has nothing left to take."""
    makes_room: bool = False
    """It may take more than has to go. The harsher passes only make the request fit."""
    reach: Reach = Reach.BUDGET


def run(plan: Plan, *, binds: bool) -> None:
    """`binds` is whether the model refuses reasoning once anything before it has changed."""
    fits = int(plan.limit.fits * plan.room)
    aim = min(fits, _aim(plan))
    for passes in _rounds(plan):
        if plan.size <= fits:
            break
        for one in passes:
            target = aim if one.makes_room else fits
            if one.reach <= plan.limit.reach and plan.size > target:
                one.run(plan, target)
    links.untie(plan, binds=binds)


def _aim(plan: Plan) -> int:
    if plan.kind is Kind.COMPACTION:
        return int(_AIM_OF_A_COMPACTION * plan.room)
    if plan.limit.unit not in ESTIMATED:
        return max(1, int(_AIM_IF_COUNTED * plan.room))
    # These two make no room, so the share is of what they leave.
    fixed = 0 if plan.exempt else plan.size_of(plan.step(0))
    if 2 * (newest := plan.size_of(plan.step(plan.draft.step))) > plan.room - fixed:
        fixed += newest
    room = min(plan.room, 1.2 * plan.limit.fits * plan.room)
    share = _AIM_OF_A_BUDGET if plan.limit.reach is Reach.BUDGET else _AIM
    return int(fixed + share * (room - fixed))


def drop_ignored(plan: Plan, target: int) -> None:
    """The server counts it towards a limit on bytes, and never shows it to the model."""
    seen = [at for at in plan.draft.live if at < plan.first_unseen]
    ignored = [at for at in seen if plan.items[at].purpose is Purpose.IGNORED]
    plan.remove(ignored if plan.size_of(ignored) else ())


def drop_old_reasoning(plan: Plan, target: int) -> None:
    for step in plan.until(target, (step for step in plan.steps if step <= plan.turn)):
        if not links.needs_reasoning(plan, step):
            plan.drop_reasoning(plan.step(step))


def drop_all_reasoning(plan: Plan, target: int) -> None:
    plan.drop_reasoning(plan.draft.live)


def drop_old_attachments(plan: Plan, target: int) -> None:
    plan.drop_until(target, plan.editable(*ATTACHMENTS, seen=True))


def cut_old_outputs(plan: Plan, target: int) -> None:
    outputs, recent = _seen_outputs(plan), plan.draft.starts[plan.recent]
    plan.cut_until(target, (at for at in outputs if at < recent), _least_output(plan))
    plan.cut_until(target, outputs, plan.tokens // 10)


def cut_recent_outputs(plan: Plan, target: int) -> None:
    plan.cut_until(target, _seen_outputs(plan), _least_output(plan))


def trim_conversation(plan: Plan, target: int) -> None:
    """What was said cannot be read again from disk, so it may always fill a third of the room."""
    said = plan.size_of(at for at in _said(plan) if at not in plan.newest_typed)
    target = max(target, plan.size - said + plan.room // 3)
    folding.drop_oldest_answers(plan, target, plan.recent)
    cut_long_messages(plan, target)
    if plan.request.origin.results_as_text:
        folding.drop_oldest_results(plan, target)
    folding.drop_oldest_steps(plan, target, plan.recent)


def cut_long_messages(plan: Plan, target: int) -> None:
    said = set(_said(plan))
    texts = [at for at in plan.editable(*_MESSAGES, Part.OUTPUT) if at in said]
    for tokens in _MESSAGE_TOKENS:
        plan.cut_until(target, texts, tokens)
    # What is left of a long paste gives way before a short message goes.
    plan.cut_until(target, (at for at in texts if at in plan.draft.cuts), _OLD_OUTPUT_TOKENS)


def trim_large_newest_step(plan: Plan, target: int) -> None:
    """Only down to half the room. Below that, the first message gives way before it does."""
    unseen = plan.size_of(at for at in plan.draft.live if at >= plan.first_unseen)
    trim_newest_step(plan, max(target, plan.size - unseen + plan.room // 2))


def trim_newest_step(plan: Plan, target: int) -> None:
    least = _LEAST_ON_A_CHAIN if plan.request.parent else _OLD_OUTPUT_TOKENS
    for at in _largest_first(plan, plan.editable(Part.OUTPUT, Part.USER, *ATTACHMENTS, seen=False)):
        if plan.items[at].part in ATTACHMENTS:
            plan.drop_until(target, [at])
        else:
            plan.cut_until(target, [at], least)


def drop_new_attachments(plan: Plan, target: int) -> None:
    plan.drop_until(target, _largest_first(plan, plan.editable(*ATTACHMENTS, seen=False)))


def cut_first_message(plan: Plan, target: int) -> None:
    end = plan.draft.starts[plan.opening]
    opening = [at for at in plan.editable(Part.USER, Part.ASSISTANT) if at < end]
    plan.cut_until(target, _largest_first(plan, opening), _MESSAGE_TOKENS[-1])


def drop_longest_files(plan: Plan, target: int) -> None:
    plan.drop_until(target, _largest_first(plan, plan.editable(Part.FILE)))


def take_oversized_items(plan: Plan, target: int) -> None:
    """For a limit on one item. This is the only pass that cuts a call's arguments in place."""
    for at in plan.editable(Part.IMAGE, Part.OUTPUT, Part.USER, Part.ASSISTANT, Part.CALL):
        if plan.size_of([at]):
            # Arguments are wrapped in JSON again, which may escape much of them.
            share = {Part.IMAGE: DROP, Part.CALL: 0.45}.get(plan.items[at].part, 0.9)
            plan.keep(at, int(plan.limit.size * share))


_IGNORED = Pass(drop_ignored, makes_room=True)
_OLD_ATTACHMENTS = Pass(drop_old_attachments, makes_room=True)
_ATTACHMENTS = _OLD_ATTACHMENTS, Pass(drop_new_attachments, reach=Reach.ALL)
_FOLD = Pass(folding.fold_old_steps, makes_room=True)
_CONVERSATION = Pass(trim_conversation, makes_room=True)
_FOLD_ALL = Pass(folding.fold_all_old_steps)
_DROP_ALL = Pass(folding.drop_all_old_steps, reach=Reach.SEEN)
_EVERYTHING = (
    Pass(folding.fold_oversized_call, reach=Reach.ALL),
    Pass(drop_old_reasoning, makes_room=True, reach=Reach.REASONING),
    _OLD_ATTACHMENTS,
    Pass(cut_old_outputs, makes_room=True),
    _FOLD,
    _CONVERSATION,
    Pass(cut_recent_outputs),
    Pass(trim_large_newest_step, reach=Reach.ALL),
    _FOLD_ALL,
    Pass(cut_long_messages, reach=Reach.SEEN),
    Pass(cut_first_message, reach=Reach.ALL),
    Pass(trim_newest_step, reach=Reach.ALL),
    _DROP_ALL,
    Pass(folding.drop_newest_step, reach=Reach.ALL),
)
_BY_UNIT: dict[Unit, Sequence[Pass]] = {
    **dict.fromkeys(ON_ONE_ITEM, (Pass(take_oversized_items),)),
    **dict.fromkeys((Unit.IMAGES, Unit.FILES), _ATTACHMENTS),
    **dict.fromkeys(ESTIMATED, _EVERYTHING),
    Unit.PAGES: [Pass(drop_longest_files)],
    Unit.ELEMENTS: [_FOLD, _CONVERSATION, _FOLD_ALL, _DROP_ALL],
    Unit.STALE_REASONING: [Pass(drop_all_reasoning)],
}


def _rounds(plan: Plan) -> Iterable[Sequence[Pass]]:
    """If the request fits after one round, the next does not begin."""
    yield [_IGNORED]
    if plan.limit.unit is Unit.BYTES and 2 * plan.size_of(plan.editable(*ATTACHMENTS)) > plan.size:
        yield _ATTACHMENTS
    yield _BY_UNIT[plan.limit.unit]


def _least_output(plan: Plan) -> int:
    """Less under a very small limit, since a few lines of each output beat folding some away."""
    return min(_OLD_OUTPUT_TOKENS, plan.tokens // 30)


def _seen_outputs(plan: Plan) -> list[int]:
    return [at for at in plan.editable(Part.OUTPUT, seen=True) if at not in plan.told]


def _said(plan: Plan) -> list[int]:
    """The messages after the opening that the model has seen, without its remarks between calls."""
    return [
        at
        for step in plan.steps
        for at in (plan.step(step) if step >= plan.opening else ())
        if at < plan.first_unseen
        and (plan.items[at].part in _MESSAGES or at in plan.told)
        and not (plan.items[at].part is Part.ASSISTANT and plan.uses_tools(step))
    ]


def _largest_first(plan: Plan, indices: Iterable[int]) -> list[int]:
    """So that as few as possible lose anything."""
    return sorted(indices, key=lambda at: -plan.size_of([at]))
