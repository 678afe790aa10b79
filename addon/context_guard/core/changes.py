"""What the guard has taken out of a history, and where.

A change is filed under a place: a hash of an item and of all that comes before it. So it never
hits a later item with the same content, and it means the same whichever model reads the history.
Since a place pins the whole history up to its item, it can equally mark the end of a range.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from context_guard.core.items import Item, Part

Changes = Mapping[int, int]
"""By place, how many of its characters an item keeps."""

DROP = 0
"""The item is left out, or a placeholder stands for it."""
UNLINK = -1
"""The item keeps its text, and loses its ties to something that was dropped."""

MARKER_TOKENS, _MARKER_BYTES = 75, 300
_MULTIPLIER, _MODULUS = 0x9E3779B97F4A7C15, 2**64
# Clients clear old tool output, leave out reasoning and update their instructions. Only the parts
# that they leave alone count as "what comes before", or every such edit would move every place.
_STABLE = frozenset({Part.USER, Part.ASSISTANT, Part.CALL, Part.SUMMARY})


def places_of(items: Sequence[Item], start: int = 1) -> list[int]:
    places, before = [], start
    copies: dict[int, int] = {}
    for item in items:
        place = (before * _MULTIPLIER + item.key) % _MODULUS
        if item.part in _STABLE:
            before = place
        else:  # One step may return the same output, or the same image, twice.
            copies[place] = earlier = copies.get(place, -1) + 1
            place = (place + earlier * _MULTIPLIER) % _MODULUS
        places.append(place)
    return places


def as_sent(items: Sequence[Item], places: Sequence[int], changes: Changes) -> Sequence[Item]:
    if not changes:
        return items
    pairs = zip(items, places, strict=True)
    return [changed(item, changes[place]) if place in changes else item for item, place in pairs]


def changed(item: Item, keep: int) -> Item:
    """An estimate of what is left of an item, its marker included."""
    if keep == DROP:
        tokens = item.placeholder_tokens
        return Item(item.key, Part.INSTRUCTIONS, tokens, 5 * tokens)
    if keep == UNLINK or keep >= item.length:
        return item
    tokens = item.tokens * keep // item.length + MARKER_TOKENS
    size = item.bytes * keep // item.length + _MARKER_BYTES
    return Item(item.key, item.part, tokens, size, keep, item.call, item.tool)


def losses(items: Sequence[Item], places: Sequence[int], changes: Changes) -> str:
    counts = Counter(
        f"{item.part.name.lower()} {'dropped' if changes[place] == DROP else 'cut'}"
        for item, place in zip(items, places, strict=True)
        if changes.get(place, UNLINK) != UNLINK
    )
    return ", ".join(f"{loss}: {count}" for loss, count in counts.items())
