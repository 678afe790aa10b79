"""A limit that a thread has met, and how the size of a request is counted against it."""

from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum, auto
from operator import attrgetter
from typing import NamedTuple

from context_guard.core.items import ATTACHMENTS, Item, Part
from context_guard.core.model import Unit

FITS = 0.9
"""Sizes are estimates, so only this share of a limit is taken to fit."""
NEWEST = 10**9
"""Stands for the last step of any history."""

IN_TOKENS = Unit.TOKENS, Unit.RATE
ON_ONE_ITEM = Unit.IMAGE_BYTES, Unit.IMAGE_PIXELS, Unit.STRING
ESTIMATED = *IN_TOKENS, Unit.BYTES
"""The guard can count every other unit exactly."""

SIZE_OF: Mapping[Unit, Callable[[Item], int]] = {
    Unit.IMAGE_BYTES: lambda item: item.bytes if item.part is Part.IMAGE else 0,
    Unit.IMAGE_PIXELS: lambda item: item.extent if item.part is Part.IMAGE else 0,
    Unit.STRING: attrgetter("length"),
    Unit.PAGES: lambda item: item.extent if item.part is Part.FILE else 0,
    Unit.IMAGES: lambda item: item.part is Part.IMAGE,
    Unit.FILES: lambda item: item.part in ATTACHMENTS,
    Unit.ELEMENTS: attrgetter("opens"),
    Unit.BYTES: attrgetter("bytes"),
    Unit.RATE: attrgetter("tokens"),
    Unit.TOKENS: attrgetter("tokens"),
    Unit.STALE_REASONING: lambda item: item.part is Part.REASONING,
}


class Reach(IntEnum):
    """What a request may lose for the sake of a limit."""

    REASONING = auto()
    BUDGET = auto()
    """Tool traffic that the model has seen, and what was said only above a third of the room."""
    SEEN = auto()
    """Only what the backend has accepted before."""
    ALL = auto()


class Limit(NamedTuple):
    unit: Unit
    size: int
    """The most that may fit: as the backend stated, or else just under what it refused. Tokens of
    input are the estimator's, so that the same history is always shortened in the same way."""
    since: int = NEWEST
    """The step at which the thread met it. Earlier requests went as they were."""
    fits: float = 1
    """The share of it that surely fits."""
    reach: Reach = Reach.ALL
    stated: int | None = None
    """The backend's own figure."""
    silent: bool = False
    """The server cuts what is over it and says nothing, so it cannot be tested."""


Limits = tuple[Limit, ...]


def size_of(items: Iterable[Item], unit: Unit) -> int:
    sizes = map(SIZE_OF[unit], items)
    return max(sizes, default=0) if unit in ON_ONE_ITEM else sum(sizes)


def least_output(total: int, asked: int) -> int:
    """Where a limit counts the reply too, the guard leaves the reply a tenth of it."""
    return min(asked, total // 10)
