"""What a thread's refusals say about its next request, and how far that is to be shortened."""

import math
from typing import NamedTuple

from context_guard.core.model import Kind, Unit
from context_guard.core.shorten import Goal, Licence
from context_guard.core.windows import Window

# The share of a limit to aim for: at first, and after a shortened request was refused too.
_SHARES = {Kind.TURN: (0.7, 0.5), Kind.COMPACTION: (0.85, 0.6)}
_TRIM_FROM_PERCENT = 90
_FITS = 0.9
"""Sizes are estimates, so only this share of a limit is taken to fit."""


class Limit(NamedTuple):
    """The most that may fit: as the backend stated, or else just under what it refused."""

    size: int
    stated: bool = False
    again: bool = False
    """What it refused had been shortened already."""
    pending: bool = True
    """No turn has been accepted since."""
    compactions_only: bool = False


class Sizes(NamedTuple):
    """How large a request is, in each unit."""

    tokens: int
    estimate: int
    """The same tokens, by the sum of its items."""
    bytes: int
    images: int
    image_bytes: int

    def of(self, unit: Unit) -> int:
        return {Unit.TOKENS: self.tokens, Unit.BYTES: self.bytes, Unit.IMAGES: self.images}.get(
            unit, 1
        )

    @property
    def mostly_images(self) -> bool:
        return 2 * self.image_bytes > self.bytes

    def excess_over(self, unit: Unit, target: float) -> int:
        """In the terms of the items, whose tokens are estimates."""
        excess = self.of(unit) - int(target)
        return -(-excess * self.estimate // max(self.tokens, 1)) if unit is Unit.TOKENS else excess


def next_goal(
    kind: Kind, unit: Unit, sizes: Sizes, limit: Limit | None, window: Window | None
) -> Goal | None:
    window = window if unit is Unit.TOKENS else None
    if limit and sizes.of(unit) > limit.size:
        allowed = licence(kind)
    elif window and kind is Kind.COMPACTION and window.percent(sizes.tokens) > _TRIM_FROM_PERCENT:
        # A published window may be wrong, so only a refusal justifies losing text.
        too_large = window.enforced and sizes.tokens > window.tokens
        allowed = licence(kind) if too_large else Licence.OLD_REASONING
    else:
        return None

    most: float = min(limit.size if limit else math.inf, window.tokens if window else math.inf)
    if unit is Unit.TOKENS and sizes.mostly_images and sizes.tokens > 2 * sizes.estimate:
        unit, most = Unit.BYTES, sizes.bytes * most / sizes.tokens  # Images are billed as text.
    again = bool(limit and limit.again)
    share = _SHARES[kind][again]
    least = unit is Unit.IMAGES and most >= 1  # The newest image stays if any may.
    wanted = sizes.excess_over(unit, max(share * most, least))
    needed = wanted if again else sizes.excess_over(unit, max(_FITS * most, least))
    return Goal(unit, needed, allowed, wanted - needed) if wanted > 0 else None


def licence(kind: Kind) -> Licence:
    return Licence.TURN if kind is Kind.TURN else Licence.COMPACTION
