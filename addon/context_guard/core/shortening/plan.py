"""The changes to one request while they are being chosen."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from context_guard.core.changes import (
    DROP,
    MARKER_TOKENS,
    UNLINK,
    Change,
    Changes,
    Fold,
    changed,
    note_for,
    unfolded,
)
from context_guard.core.items import Item, Part, is_reply
from context_guard.core.limits import ON_ONE_ITEM, SIZE_OF
from context_guard.core.model import Kind, Request, Unit

_LONGEST_PAGE = 20_000


class Pass(NamedTuple):
    run: Callable[["Plan", int], None]
    """Works on the plan until that much is gone, or until it has nothing left to take."""
    gives_headroom: bool = False
    """It may take more than has to go. The harsher passes only make the request fit."""
    settles: bool = False
    """If the request fits after it, no later pass is asked for headroom."""


class Goal(NamedTuple):
    unit: Unit
    excess: int
    """How much has to go for the request to fit, with a margin for error."""
    passes: Sequence[Pass]
    headroom: int = 0
    """How much more should go, so that the next requests fit too and the prompt cache holds."""
    over: int = 0
    """How far the request is above the limit itself."""
    most: int = 0
    most_tokens: int = 0
    """What the limit comes to in tokens, if it is on something else."""


class Plan:
    """Items go by their index in the request. Sizes are in the unit that it has too much of."""

    def __init__(self, request: Request, goal: Goal, earlier: Changes) -> None:
        self.request, self.items, self.goal = request, request.items, goal
        self.removed = 0
        self.size_of = SIZE_OF[goal.unit]
        self._edits, self._folds = dict(earlier.edits), dict(earlier.folds)
        self.span = earlier.span(self.items, request.places)
        self.live = unfolded(len(self.items), self.span)
        """The items that no fold has taken."""
        replies = (at for at in reversed(range(len(self.items))) if is_reply(self.items[at]))
        self.first_unseen = next(replies, -1) + 1
        """Where what follows the model's last reply begins."""

    @property
    def changes(self) -> Changes:
        places = (self.request.places[at] for at in self.live)
        edits = {place: self._edits[place] for place in places if place in self._edits}
        return Changes(MappingProxyType(edits), MappingProxyType(self._folds))

    @cached_property
    def room(self) -> int:
        """What the items may add up to: the limit, less the instructions and tools."""
        return self.size() + self.removed - self.goal.over

    @cached_property
    def newest_typed(self) -> Sequence[int]:
        """A history that the client flattened to be summarised is no message of the user's."""
        flattened = self.request.kind is Kind.COMPACTION and not self.first_unseen
        return () if flattened else self.request.origin.newest_typed()

    @property
    def page(self) -> int:
        """The size of a page of removed text, in the estimator's tokens."""
        # What was taken for being too large by itself could not be sent back either.
        offered = self.request.may_recall and self.goal.unit not in (*ON_ONE_ITEM[:2], Unit.PAGES)
        return int(min(self.goal.most_tokens / 10 / self.request.scale, _LONGEST_PAGE)) * offered

    def editable(self, *parts: Part, seen: bool | None = None) -> list[int]:
        """The items of those kinds that may be made smaller, oldest first."""
        items, typed = self.items, self.newest_typed if Part.USER in parts else ()
        return [
            at
            for at in self.live
            if items[at].part in parts
            and not items[at].uncuttable
            and seen in (None, at < self.first_unseen)
            and not (at in typed and items[at].part is Part.USER)
        ]

    def change_at(self, at: int) -> Change | None:
        return self._edits.get(self.request.places[at])

    def now(self, at: int) -> Item:
        change = self.change_at(at)
        return changed(self.items[at], change.keep) if change else self.items[at]

    def size(self, indices: Iterable[int] | None = None) -> int:
        """Of those items as they would now be sent. By default, of all."""
        note = self.size_of(note_for(self.span.fold)) if indices is None and self.span else 0
        chosen = self.live if indices is None else indices
        return note + sum(self.size_of(self.now(at)) for at in chosen)

    def keep(self, at: int, characters: int) -> None:
        self.removed += self.size([at]) - self.size_of(changed(self.items[at], characters))
        offers_page = characters != UNLINK and self.items[at].part is not Part.REASONING
        self._edits[self.request.places[at]] = Change(characters, self.page * offers_page)

    def drop_until(self, indices: Iterable[int], target: int) -> None:
        for at in indices:
            if self.removed >= target:
                return
            if self.size([at]) > self.size_of(changed(self.items[at], DROP)):
                self.keep(at, DROP)

    def cut_until(self, indices: Iterable[int], least_tokens: int, target: int) -> None:
        for at in indices:
            if self.removed >= target:
                return
            item, now = self.items[at], self.now(at)
            if now.tokens > least_tokens and (size := self.size_of(now)):
                least = max(2, item.length * (least_tokens - MARKER_TOKENS) // item.tokens)
                characters = self._longest_cut(item, least, size - (target - self.removed))
                if self.size_of(changed(item, characters)) < size:
                    self.keep(at, characters)

    def _longest_cut(self, item: Item, least: int, size: int) -> int:
        """The most characters that leave it no larger than `size`, but never under `least`."""
        if self.size_of(changed(item, least)) >= size:
            return least
        lengths = range(least, item.length)
        return least + bisect_right(lengths, size, key=lambda n: self.size_of(changed(item, n))) - 1

    def fold(self, last: int, fold: Fold, *, least_gain: int = 1) -> None:
        """Folds up to the step of that item, unless the note would cost as much as it saves."""
        before, folds = (self.size(), self.span, self.live), {self.request.places[last]: fold}
        self.span = Changes(folds=folds).span(self.items, self.request.places)
        self.live = unfolded(len(self.items), self.span)
        if (gain := before[0] - self.size()) >= least_gain:
            self.removed, self._folds = self.removed + gain, folds
        else:
            _, self.span, self.live = before
