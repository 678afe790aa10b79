"""Going through a history as it grew, and shortening it at each step that passed a limit."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from context_guard.apis.memo import Memo
from context_guard.core.items import Item, step_ends
from context_guard.core.limits import NEWEST, Limit, Limits, Reach
from context_guard.core.losses import Shortened
from context_guard.core.model import Kind, Request, Unit
from context_guard.shortening import notices, passes
from context_guard.shortening.draft import Draft, room
from context_guard.shortening.losses import lacks, losses
from context_guard.shortening.plan import Plan

_REMEMBERED_ITEMS = 40_000
_UNSETTLED_STEPS = 3
"""Clients move their cache marks through the newest steps, which changes the size of those."""
_ORDER = {unit: place for place, unit in enumerate(Unit)}


class _Checkpoint(NamedTuple):
    items: Sequence[Item]
    draft: Draft


class Walker:
    def __init__(self) -> None:
        self._checkpoints: Memo[Hashable, _Checkpoint] = Memo(
            _REMEMBERED_ITEMS, lambda checkpoint: len(checkpoint.items)
        )

    def walk(self, request: Request, limits: Limits) -> tuple[Shortened, Draft]:
        limits = tuple(sorted(limits, key=lambda limit: (_ORDER[limit.unit], limit.size)))
        draft = standing = self._up_to_newest_step(request, limits)
        outgrown = tuple(limit for limit in limits if _is_over(standing, limit))
        for limit in () if request.kind is Kind.SIDE else outgrown:
            if _is_over(draft, limit):
                shorter = _shortened(draft.copy(), request, limit, limits, request.kind)
                # A turn that would be refused all the same keeps its text.
                goes_anyway = request.kind is Kind.COMPACTION or limit.reach is Reach.BUDGET
                if goes_anyway or not _is_over(shorter, limit):
                    draft = shorter
        fits = not any(
            _is_over(draft, limit) for limit in outgrown if limit.reach is not Reach.BUDGET
        )
        before = standing.items if standing.is_edited else request.items
        lost = () if draft is standing else tuple(losses(request.items, standing, draft))
        sent = draft.items if lost else before
        return Shortened(
            draft.step, before, outgrown, sent, lost, fits, lacks(request.items, draft)
        ), draft

    def _up_to_newest_step(self, request: Request, limits: Limits) -> Draft:
        items, limits = request.items, tuple(limit for limit in limits if limit.since != NEWEST)
        key = _key(request, limits)
        self._checkpoints.make_room()
        known = self._checkpoints.get(key)
        resumes = known and items[: len(known.items)] == known.items
        draft = known.draft.copy() if known and resumes else Draft()
        *ends, last = step_ends(items, draft.end)
        for to_come, end in zip(reversed(range(len(ends))), ends, strict=True):
            draft.add_step(items, end)
            notices.undo_pause(draft, items)
            for limit in limits:
                if limit.since <= draft.step and _is_over(draft, limit):
                    _shortened(draft, request, limit, limits, Kind.TURN)
            if to_come == _UNSETTLED_STEPS - 1:
                # The item after the draft's last shows that the step really ends there.
                self._checkpoints.put(key, _Checkpoint(items[: end + 1], draft.copy()))
        draft.add_step(items, last)
        notices.undo_pause(draft, items)
        return draft


def _key(request: Request, limits: Limits) -> Hashable:
    """All that a draft depends on besides its items. The first keeps threads apart."""
    origin = request.origin
    reasoning = request.binds_reasoning, request.opens_turn_with_reasoning
    sender = origin.client, origin.results_as_text, request.may_recall, request.parent
    return limits, reasoning, sender, request.scale, *request.items[:1]


def _is_over(draft: Draft, limit: Limit) -> bool:
    # Reasoning that was written after the refusal is bound to what the guard has sent since.
    past = limit.unit is Unit.STALE_REASONING and limit.since < draft.step
    return not past and draft.size(limit) > room(limit)


def _shortened(draft: Draft, request: Request, limit: Limit, limits: Limits, kind: Kind) -> Draft:
    refused = any(one.unit is Unit.STALE_REASONING for one in limits)
    passes.run(Plan(draft, request, limit, kind), binds=request.binds_reasoning or refused)
    return draft
