"""The ways to shorten a request, from the least harmful to the most.

A pass works on the plan until `target` is gone, or until it has nothing left to take. No pass parts
a call from its output, or drops a message.
"""

from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from context_guard.core.changes import DROP, UNLINK, Changes
from context_guard.core.items import Part, start_of_turn
from context_guard.core.model import Kind, Unit
from context_guard.core.shortening.plan import Plan

# Every output is cut to one size before any is cut to the next, so the largest go first.
_CUT_SIZES = 8000, 2000, 500
_HARSH_CUT = 150


class Pass(NamedTuple):
    run: Callable[[Plan, int], None]
    gives_headroom: bool
    """It may take more than has to go. The harsher passes only make the request fit."""


def drop_old_reasoning(plan: Plan, target: int) -> None:
    # The order to compact may itself be a user message, and starts no turn.
    end = plan.unseen.start if plan.request.kind is Kind.COMPACTION else len(plan.items)
    earlier_turns = range(start_of_turn(plan.items[:end]))
    plan.drop_until(plan.of_kind(Part.REASONING, among=earlier_turns), target)


def drop_seen_images(plan: Plan, target: int) -> None:
    seen = range(plan.unseen.start) if plan.request.kind is Kind.TURN else None
    plan.drop_until(plan.of_kind(Part.IMAGE, among=seen), target)


def drop_images(plan: Plan, target: int) -> None:
    plan.drop_until(plan.of_kind(Part.IMAGE), target)


def cut_texts(plan: Plan, target: int) -> None:
    for size in _CUT_SIZES:
        plan.cut_until(_texts(plan), size, target)


def cut_texts_harshly(plan: Plan, target: int) -> None:
    plan.cut_until(_texts(plan), _HARSH_CUT, target)


def drop_old_steps(plan: Plan, target: int) -> None:
    for step in _old_steps(plan):
        if plan.removed < target:
            for at in step:
                plan.drop(at)


def cut_newest_output(plan: Plan, target: int) -> None:
    plan.cut_until(plan.of_kind(Part.OUTPUT)[-1:], _HARSH_CUT, target + plan.headroom)


OLD_REASONING = Pass(drop_old_reasoning, gives_headroom=True)
_IMAGES = Pass(drop_images, gives_headroom=True)
_FOR_TOKENS = (
    OLD_REASONING,
    Pass(drop_seen_images, gives_headroom=True),
    Pass(cut_texts, gives_headroom=True),
    Pass(cut_texts_harshly, gives_headroom=False),
    Pass(cut_newest_output, gives_headroom=False),
    Pass(drop_images, gives_headroom=False),
    Pass(drop_old_steps, gives_headroom=False),
)


def passes_for(unit: Unit) -> Sequence[Pass]:
    by_unit = {
        Unit.TOKENS: _FOR_TOKENS,
        Unit.BYTES: (_IMAGES, *_FOR_TOKENS),
        Unit.IMAGES: [_IMAGES],
    }
    return by_unit.get(unit, ())


def mend_links(plan: Plan, earlier: Changes) -> None:
    """Makes the further changes without which the backend would reject the ones chosen."""
    # Reasoning that was written after an earlier change agrees with it, unless it was refused.
    refused = plan.unit is Unit.STALE_REASONING
    settled, binds = {} if refused else earlier, refused or plan.request.binds_reasoning
    stale = orphaned = False
    for at, place in enumerate(plan.request.places):
        stale = stale or plan.changes.get(place) != settled.get(place)
        if plan.items[at].part is Part.REASONING:
            if stale and binds:
                plan.drop(at)
            orphaned = plan.changes.get(place) == DROP
        elif orphaned := orphaned and plan.is_reply(at):
            plan.changes.setdefault(place, UNLINK)


def _texts(plan: Plan) -> list[int]:
    """All that may lose its middle, but for the newest output."""
    texts = plan.of_kind(Part.OUTPUT)[:-1]
    if plan.request.kind is not Kind.COMPACTION:
        return texts
    if plan.unseen.start == 0:  # The client has flattened the history into one text.
        return sorted(plan.of_kind(Part.USER), key=lambda at: plan.items[at].tokens)[-1:]
    return sorted(texts + plan.of_kind(Part.CALL))


def _old_steps(plan: Plan) -> list[list[int]]:
    """A compaction's tool steps, but for the newest. What the model said in them stays."""
    runs = groupby(range(len(plan.items)), plan.is_reply)
    starts = [next(run) for is_reply, run in runs if is_reply]
    steps = [
        [
            at
            for at in range(*bounds)
            if plan.items[at].call or plan.items[at].part is Part.REASONING
        ]
        for bounds in pairwise(starts)
    ]
    return steps if plan.request.kind is Kind.COMPACTION else []
