"""What a refusal says about the size of a thread's next requests."""

from collections.abc import Mapping
from typing import NamedTuple

from context_guard.core.items import Item, Part
from context_guard.core.model import Unit

FITS = 0.9
"""Sizes are estimates, so only this share of a limit is taken to fit."""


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


def size_of(item: Item, unit: Unit) -> int:
    if unit is Unit.TOKENS:
        return item.tokens
    if unit is Unit.BYTES:
        return item.bytes
    return item.part is (Part.IMAGE if unit is Unit.IMAGES else Part.REASONING)
