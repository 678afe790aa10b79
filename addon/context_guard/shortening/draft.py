"""What is to be sent of a history so far. Items go by their index in the request."""

from bisect import bisect_right
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self

from msgspec.structs import replace

from context_guard.core.items import ATTACHMENTS, Item, Part
from context_guard.core.limits import ON_ONE_ITEM, SIZE_OF, Limit
from context_guard.shortening.markers import MARKER_TOKENS
from context_guard.shortening.note import BYTES_PER_TOKEN, Note

DROP = 0
"""The item is left out, or a placeholder stands for it."""
UNLINK = -1
"""The item keeps its text, and loses its ties to something that has gone."""


class Cut(NamedTuple):
    keep: int
    """How many of its characters the item keeps, or DROP, or UNLINK."""
    page: int = 0
    """The tokens in a page of what was removed. 0 if the marker offers no handle."""


class Draft:
    def __init__(self) -> None:
        self.starts = [0]
        """Where each step begins, and then where the last one ends."""
        self.live: dict[int, Item] = {}
        """The items that have not been removed, each with the size that it now has."""
        self.cuts: dict[int, Cut] = {}
        self.note = Note()
        self.waiting: dict[str, int] = {}
        """The step of each call that has no answer yet, by its id."""
        self.tied: set[int] = set()
        """The steps that can only go together with the one before them."""
        self._sizes: dict[Limit, int] = {}

    def copy(self) -> Self:
        twin = copy(self)
        vars(twin).update({name: value.copy() for name, value in vars(self).items()})
        return twin

    @property
    def step(self) -> int:
        """The newest. Step 0 is what comes before the model's first reply."""
        return len(self.starts) - 2

    @property
    def end(self) -> int:
        return self.starts[-1]

    @property
    def is_edited(self) -> bool:
        return bool(self.cuts) or len(self.live) < self.end

    @property
    def items(self) -> Sequence[Item]:
        return *self.live.values(), *self.note.items

    def step_of(self, at: int) -> int:
        return bisect_right(self.starts, at) - 1

    def size(self, limit: Limit) -> int:
        if limit not in self._sizes:
            self._sizes[limit] = sum(weight(item, limit) for item in self.live.values())
        return self._sizes[limit] + sum(weight(item, limit) for item in self.note.items)

    def add_step(self, items: Sequence[Item], end: int) -> None:
        start = self.end
        self.starts.append(end)
        for at in range(start, end):
            self.live[at] = item = items[at]
            for limit in self._sizes:
                self._sizes[limit] += weight(item, limit)
            if item.call and item.part not in ATTACHMENTS:
                self._tie(item)

    def cut(self, at: int, original: Item, cut: Cut) -> None:
        self._resize(at, left_of(original, cut.keep))
        self.cuts[at] = cut

    def remove(self, at: int) -> None:
        self._resize(at, Item(0, Part.INSTRUCTIONS, 0, 0))
        del self.live[at]
        self.cuts.pop(at, None)

    def _resize(self, at: int, item: Item) -> None:
        for limit in self._sizes:
            self._sizes[limit] += weight(item, limit) - weight(self.live[at], limit)
        self.live[at] = item

    def _tie(self, item: Item) -> None:
        """A result can come a step or more after its call."""
        is_call = item.part is Part.CALL
        opened = self.waiting.get(item.caller) if is_call else self.waiting.pop(item.call, None)
        if opened is not None:
            self.tied.update(range(opened + 1, self.step + 1))
        if is_call or item.awaits:
            self.waiting[item.call] = self.step


def weight(item: Item, limit: Limit) -> int:
    """Under a limit on one item, that is how far it is above the limit."""
    size = SIZE_OF[limit.unit](item)
    return max(0, size - limit.size) if limit.unit in ON_ONE_ITEM else size


def room(limit: Limit) -> int:
    """What the weights may add up to."""
    return 0 if limit.unit in ON_ONE_ITEM else limit.size


def left_of(item: Item, keep: int) -> Item:
    """An estimate of what is left of an item, its marker included."""
    if keep == DROP:
        tokens = item.placeholder_tokens
        return Item(item.key, Part.SUMMARY, tokens, BYTES_PER_TOKEN * tokens, opens=item.opens)
    if keep == UNLINK or keep >= item.length:
        return item
    tokens = item.tokens * keep // item.length + MARKER_TOKENS
    size = item.bytes * keep // item.length + BYTES_PER_TOKEN * MARKER_TOKENS
    return replace(item, tokens=tokens, bytes=size, length=keep)
