"""The changes to one request while they are being chosen."""

from collections.abc import Iterable

from context_guard.core.changes import DROP, MARKER_TOKENS, UNLINK, Changes, changed
from context_guard.core.items import FROM_THE_MODEL, Item, Part
from context_guard.core.limits import size_of
from context_guard.core.model import Request, Unit


class Plan:
    """Items go by their index in the request. Sizes are in the unit that it has too much of."""

    def __init__(self, request: Request, unit: Unit, earlier: Changes) -> None:
        self.request, self.items, self.unit = request, request.items, unit
        self.changes = dict(earlier)
        self.removed = self.headroom = 0
        replies = (at for at in reversed(range(len(self.items))) if self.is_reply(at))
        self.unseen = range(next(replies, -1) + 1, len(self.items))
        """What follows the model's last reply."""

    def is_reply(self, at: int) -> bool:
        return self.items[at].part in FROM_THE_MODEL

    def of_kind(self, *parts: Part, among: Iterable[int] | None = None) -> list[int]:
        """Those that can be made smaller."""
        indices = range(len(self.items)) if among is None else among
        return [i for i in indices if self.items[i].part in parts and not self.items[i].uncuttable]

    def now(self, at: int) -> Item:
        return changed(self.items[at], self.changes.get(self.request.places[at], UNLINK))

    def gain(self, at: int, keep: int) -> int:
        after = changed(self.items[at], keep)
        return max(0, size_of(self.now(at), self.unit) - size_of(after, self.unit))

    def length_at(self, at: int, tokens: int) -> int:
        """How many characters an item keeps if it is cut to that many tokens."""
        item = self.items[at]
        return max(1, item.length * (tokens - MARKER_TOKENS) // max(item.tokens, 1))

    def drop(self, at: int) -> None:
        self.removed += self.gain(at, DROP)
        self.changes[self.request.places[at]] = DROP

    def drop_until(self, indices: Iterable[int], target: int) -> None:
        for at in indices:
            if self.removed >= target:
                return
            self.drop(at)

    def cut_until(self, indices: Iterable[int], least_tokens: int, target: int) -> None:
        for at in indices:
            if self.removed >= target:
                return
            item, now = self.items[at], self.now(at)
            if now.tokens > least_tokens:
                share_left = 1 - (target - self.removed) / size_of(now, self.unit)
                keep = self.length_at(at, max(least_tokens, int(share_left * now.tokens) - 2))
                if keep < item.length and (gain := self.gain(at, keep)):
                    self.removed += gain
                    self.changes[self.request.places[at]] = keep
