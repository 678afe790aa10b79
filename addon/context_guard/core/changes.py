"""What the guard has taken out of a history, and where.

A change is filed under a place: a hash of an item and of all that comes before it. So it never
hits a later item with the same content, and it means the same whichever model reads the history.
A `Change` shortens the item at its place. A `Fold` replaces all the steps up to its place with one
note, which goes at the end of the first message.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from context_guard.core.items import Item, Part, is_reply

DROP = 0
"""The item is left out, or a placeholder stands for it."""
UNLINK = -1
"""The item keeps its text, and loses its ties to something that was dropped."""

MARKER_TOKENS = 85
STABLE = frozenset({Part.USER, Part.ASSISTANT, Part.CALL, Part.SUMMARY})
"""Clients clear old tool output, leave out reasoning and update their instructions. Only the parts
that they leave alone count as "what comes before", or every such edit would move every place."""

BYTES_PER_TOKEN = 5
_MULTIPLIER, _MODULUS = 0x9E3779B97F4A7C15, 2**64


class Change(NamedTuple):
    keep: int
    """How many of its characters the item keeps, or DROP, or UNLINK."""
    page: int = 0
    """The tokens in a page of what was removed. 0 if the marker offers no handle."""


class Fold(NamedTuple):
    host: int
    """The place of the message that gets the note. The fold begins at the reply after it."""
    spared: tuple[int, ...]
    """The places of the items within it that are sent all the same."""
    note_tokens: int
    """An estimate of the note's size."""
    quote_tokens: int
    """The most that the note may quote of the user's messages."""
    page: int


class Span(NamedTuple):
    """A fold as it falls on one request: indices of its items."""

    host: int
    covers: range
    spared: frozenset[int]
    last: int
    """The item under whose place the fold is filed."""
    fold: Fold


class Changes(NamedTuple):
    edits: Mapping[int, Change] = MappingProxyType({})
    folds: Mapping[int, Fold] = MappingProxyType({})

    def __bool__(self) -> bool:
        return bool(self.edits or self.folds)

    def at(self, places: Sequence[int]) -> "Changes":
        """Those that apply to a history. Of its folds, that is only the latest."""
        edits = {place: self.edits[place] for place in places if place in self.edits}
        folded = [place for place in places if place in self.folds] if self.folds else []
        folds = {place: self.folds[place] for place in folded[-1:]}
        return Changes(MappingProxyType(edits), MappingProxyType(folds))

    def span(self, items: Sequence[Item], places: Sequence[int]) -> Span | None:
        for place, fold in self.folds.items():
            host, last, spared = places.index(fold.host), places.index(place), set(fold.spared)
            start = next(at for at in range(host, len(items)) if is_reply(items[at]))
            covers = range(start, end_of_step(items, last))
            kept = frozenset(at for at in covers if places[at] in spared) if spared else frozenset()
            return Span(host, covers, kept, last, fold)
        return None


def places_of(items: Sequence[Item], start: int = 1) -> list[int]:
    places, before = [], start
    copies: dict[int, int] = {}
    for item in items:
        place = (before * _MULTIPLIER + item.key) % _MODULUS
        if item.part in STABLE:
            before = place
        else:  # One step may return the same output, or the same image, twice.
            copies[place] = earlier = copies.get(place, -1) + 1
            place = (place + earlier * _MULTIPLIER) % _MODULUS
        places.append(place)
    return places


def end_of_step(items: Sequence[Item], last: int) -> int:
    """Just past the outputs and the like that follow a stable item."""
    later = ((at, items[at]) for at in range(last + 1, len(items)))
    ends = (at for at, item in later if item.part in STABLE or (item.opens and is_reply(item)))
    return next(ends, len(items))


def unfolded(count: int, span: Span | None) -> Sequence[int]:
    """The indices of the items that a fold leaves."""
    if span is None:
        return range(count)
    return [*range(span.covers.start), *sorted(span.spared), *range(span.covers.stop, count)]


def as_sent(items: Sequence[Item], places: Sequence[int], changes: Changes) -> Sequence[Item]:
    if not changes:
        return items
    span, edits = changes.span(items, places), changes.edits
    sent = [
        changed(items[at], edits[places[at]].keep) if places[at] in edits else items[at]
        for at in unfolded(len(items), span)
    ]
    return [*sent[: span.host], note_for(span.fold), *sent[span.host :]] if span else sent


def note_for(fold: Fold) -> Item:
    return Item(fold.host, Part.INSTRUCTIONS, fold.note_tokens, BYTES_PER_TOKEN * fold.note_tokens)


def changed(item: Item, keep: int) -> Item:
    """An estimate of what is left of an item, its marker included."""
    if keep == DROP:
        tokens = item.placeholder_tokens
        return Item(item.key, Part.INSTRUCTIONS, tokens, BYTES_PER_TOKEN * tokens, opens=item.opens)
    if keep == UNLINK or keep >= item.length:
        return item
    tokens = item.tokens * keep // item.length + MARKER_TOKENS
    size = item.bytes * keep // item.length + BYTES_PER_TOKEN * MARKER_TOKENS
    return replace(item, tokens=tokens, bytes=size, length=keep)
