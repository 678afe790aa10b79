"""One round of shortening: what the passes know of a draft, and the edits that they can make."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property

from context_guard.core.items import Item, Part, Purpose, is_reply, start_of_turn
from context_guard.core.limits import IN_TOKENS, ON_ONE_ITEM, Limit, Reach
from context_guard.core.model import Kind, Request, Unit
from context_guard.shortening.draft import DROP, UNLINK, Cut, Draft, left_of, room, weight
from context_guard.shortening.markers import MARKER_TOKENS
from context_guard.shortening.note import BYTES_PER_TOKEN

_LONGEST_PAGE = 20_000
_ASSUMED_TOKENS = 100_000
_ROUND_CHARACTERS = 64
"""A cut is rounded to this, so that a few bytes more or less in a request seldom move it."""


class Plan:
    """Sizes are in the unit that the draft has too much of."""

    def __init__(self, draft: Draft, request: Request, limit: Limit, kind: Kind) -> None:
        self.draft, self.request, self.limit, self.kind = draft, request, limit, kind
        self.items, self.room = request.items, room(limit)
        self.changed: list[int] = []
        self.steps = [*dict.fromkeys(map(draft.step_of, draft.live))]
        """Those of which anything was left when the round began."""
        newest = reversed(range(draft.starts[-2], draft.end))
        self.first_unseen = next((at + 1 for at in newest if is_reply(self.items[at])), 0)
        """Where what follows the model's last reply begins."""
        self.exempt = 0
        """What does not count towards the room."""
        if limit.reach is Reach.BUDGET:  # Beside what cannot go, the model needs room to work.
            fixed = self.size_of({*self.step(0), *self.newest_typed} & draft.live.keys())
            if self.room - fixed < (least := (limit.stated or 0) // 4):
                self.room, self.exempt = least, fixed
        in_bytes = limit.size // BYTES_PER_TOKEN if limit.unit is Unit.BYTES else _ASSUMED_TOKENS
        self.tokens = self.room if limit.unit in IN_TOKENS else min(in_bytes, _ASSUMED_TOKENS)
        """What the limit comes to in tokens."""

    # What there is.

    @property
    def size(self) -> int:
        return self.draft.size(self.limit) - self.exempt

    def size_of(self, indices: Iterable[int]) -> int:
        return sum(weight(self.draft.live[at], self.limit) for at in indices)

    def step(self, number: int) -> list[int]:
        """What is left of it."""
        return [
            at for at in range(*self.draft.starts[number : number + 2]) if at in self.draft.live
        ]

    def has(self, step: int, *parts: Part) -> bool:
        """As the client sent it."""
        start, end = self.draft.starts[step : step + 2]
        return any(item.part in parts for item in self.items[start:end])

    def uses_tools(self, step: int) -> bool:
        return self.has(step, Part.CALL, Part.OUTPUT)

    def editable(self, *parts: Part, seen: bool | None = None) -> list[int]:
        """The items of those kinds that may be made smaller, oldest first."""
        return [
            at
            for at, item in self.draft.live.items()
            if self.items[at].part is item.part in parts
            and not item.uncuttable
            and seen in (None, at < self.first_unseen)
            and not (item.part is Part.USER and at in self.newest_typed)
        ]

    @cached_property
    def opening(self) -> int:
        """How many steps the task takes: the instructions, the first message, and any summary."""
        if self.draft.step < 1 or self.uses_tools(1):
            return 1
        return 2 if not self.has(0, Part.USER) or self.request.origin.opens_with_summary() else 1

    @cached_property
    def recent(self) -> int:
        """The first of the last few steps, which the model is likely to be working from."""
        first, spare = self.draft.step, self.room // 5
        while first > self.opening:
            spare -= min(self.size_of(self.step(first - 1)), self.room // 10)
            if spare < 0 or first - 1 <= self.draft.step_of(self.draft.note.last):
                break
            first -= 1
        return first

    @cached_property
    def turn(self) -> int:
        """The step that ends with the message which began this turn."""
        # The order to compact may itself be a user message, and starts no turn.
        end = self.first_unseen if self.kind is Kind.COMPACTION else self.draft.end
        earlier = [at for at in self.draft.live if at < end] or [0]
        return self.draft.step_of(earlier[start_of_turn([self.items[at] for at in earlier])])

    @cached_property
    def newest_typed(self) -> range:
        """The last message that a person typed. A history flattened to be summarised is none."""
        items, end = self.items, self.draft.end
        flattened = self.kind is Kind.COMPACTION and not self.first_unseen
        for at in () if flattened else reversed(self.draft.live):
            if items[at].part is Part.USER and self.is_typed(at):
                start = next((n for n in range(at, 0, -1) if items[n].opens), 0)
                return range(start, next((n for n in range(at + 1, end) if items[n].opens), end))
        return range(0)

    def is_typed(self, at: int) -> bool:
        return not self.request.origin.results_as_text and self.request.origin.typed_at(at)

    @cached_property
    def told(self) -> set[int]:
        """The tool traffic that counts as said: the newest plan, skills, and the user's words."""
        live, plans, told = self.draft.live, dict[str, int](), set[int]()
        for at, item in live.items():
            if item.purpose is Purpose.PLAN:
                plans[item.tool] = at
            elif item.purpose is Purpose.BRIEF or (item.part is Part.OUTPUT and self.is_typed(at)):
                told.add(at)
        told.update(plans.values())
        steps = {(self.draft.step_of(at), live[at].call) for at in told}
        return {at for step, call in steps for at in self.step(step) if live[at].call == call}

    @property
    def page(self) -> int:
        """The size of a page of removed text, in the estimator's tokens."""
        # What was taken for being too large by itself could not be sent back either.
        if not self.request.may_recall or self.limit.unit in (*ON_ONE_ITEM[:2], Unit.PAGES):
            return 0
        return int(min(self.tokens / 10 / self.request.scale, _LONGEST_PAGE))

    # What can be done.

    def until(self, target: int, candidates: Iterable[int]) -> Iterator[int]:
        """Each in turn, for as long as the draft is larger than the target."""
        for candidate in candidates:
            if self.size <= target:
                return
            yield candidate

    def keep(self, at: int, characters: int) -> None:
        offers_page = characters != UNLINK and self.items[at].part is not Part.REASONING
        self.draft.cut(at, self.items[at], Cut(characters, self.page if offers_page else 0))
        self.changed.append(at)

    def remove(self, indices: Iterable[int]) -> None:
        for at in indices:
            self.draft.remove(at)
            self.changed.append(at)

    def drop_reasoning(self, indices: Iterable[int]) -> None:
        for at in [at for at in indices if self.draft.live[at].part is Part.REASONING]:
            self.keep(at, DROP)

    def drop_until(self, target: int, indices: Iterable[int]) -> None:
        for at in self.until(target, indices):
            if self.size_of([at]) > self._size_if(self.items[at], DROP):
                self.keep(at, DROP)

    def cut_until(self, target: int, indices: Iterable[int], least_tokens: int) -> None:
        """Cuts each no further than the target needs."""
        for at in self.until(target, indices):
            item, size = self.items[at], self.size_of([at])
            # A cut that saves little would still take the very middle, and cost a marker.
            if self.draft.live[at].tokens > least_tokens + 2 * MARKER_TOKENS:
                least = max(2, item.length * least_tokens // item.tokens)
                characters = self._longest_cut(item, least, size - (self.size - target))
                if self._size_if(item, characters) < size:
                    self.keep(at, characters)

    def _longest_cut(self, item: Item, least: int, size: int) -> int:
        """The most characters that leave it no larger than `size`, but never under `least`."""
        lengths = range(least, item.length, _ROUND_CHARACTERS)
        small_enough = bisect_right(lengths, size, key=lambda n: self._size_if(item, n))
        return lengths[small_enough - 1] if small_enough else least

    def _size_if(self, item: Item, keep: int) -> int:
        return weight(left_of(item, keep), self.limit)
