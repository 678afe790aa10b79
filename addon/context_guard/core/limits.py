"""What a refusal says about the size of a thread's next requests, and how each size is counted."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from context_guard.core.items import ATTACHMENTS, Item, Part
from context_guard.core.model import Unit

FITS = 0.9
"""Sizes are estimates, so only this share of a limit is taken to fit."""

IN_TOKENS = Unit.TOKENS, Unit.RATE
ON_ONE_ITEM = Unit.IMAGE_BYTES, Unit.IMAGE_PIXELS, Unit.STRING
ESTIMATED = *IN_TOKENS, Unit.BYTES
"""The guard can count every other unit exactly."""

SIZE_OF: Mapping[Unit, Callable[[Item], int]] = {
    Unit.IMAGE_BYTES: lambda item: item.bytes * (item.part is Part.IMAGE),
    Unit.IMAGE_PIXELS: lambda item: item.extent * (item.part is Part.IMAGE),
    Unit.STRING: attrgetter("length"),
    Unit.PAGES: lambda item: item.extent * (item.part is Part.FILE),
    Unit.IMAGES: lambda item: item.part is Part.IMAGE,
    Unit.FILES: lambda item: item.part in ATTACHMENTS,
    Unit.ELEMENTS: attrgetter("opens"),
    Unit.BYTES: attrgetter("bytes"),
    Unit.RATE: attrgetter("tokens"),
    Unit.TOKENS: attrgetter("tokens"),
    Unit.OUTPUT: attrgetter("tokens"),
    Unit.TOOLS: lambda item: item.part is Part.DEFINITION,
    Unit.STALE_REASONING: lambda item: item.part is Part.REASONING,
}


class Limit(NamedTuple):
    """The most that may fit: as the backend stated, or else just under what it refused."""

    size: int
    stated: bool = False
    again: bool = False
    """The request that was refused had been shortened already."""
    pending: bool = True
    """No turn has been accepted since."""
    compactions_only: bool = False


Limits = Mapping[Unit, Limit]


def size_of(items: Iterable[Item], unit: Unit) -> int:
    sizes = map(SIZE_OF[unit], items)
    return max(sizes, default=0) if unit in ON_ONE_ITEM else sum(sizes)


def least_output(total: int, asked: int) -> int:
    """Where a limit counts the reply too, the guard leaves the reply a tenth of it."""
    return min(asked, total // 10)
