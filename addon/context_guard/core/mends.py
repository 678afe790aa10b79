"""What can be wrong with one item of a history, so that a backend rejects all of it."""

from enum import StrEnum
from typing import NamedTuple


class Defect(StrEnum):
    """They are mended in this order. The values are shown to people, and kept in the store."""

    SURROGATE = "half a character"
    BROKEN_IMAGE = "a broken image"
    NEW_IMAGE = "a rejected image"
    ANY_IMAGE = "images"
    REASONING = "rejected reasoning"
    ARGUMENTS = "broken arguments"
    BLANK = "blank text"
    PAIRING = "an unpaired call or result"
    IDS = "a bad id"
    NO_REASONING = "missing reasoning"
    NO_SIGNATURE = "a missing signature"
    SUMMARY = "an unreadable summary"
    """It holds the whole past, so it is named and never dropped."""


OF_IMAGES = frozenset({Defect.BROKEN_IMAGE, Defect.NEW_IMAGE, Defect.ANY_IMAGE})
OF_STRUCTURE = Defect.SURROGATE, Defect.ARGUMENTS, Defect.BLANK, Defect.PAIRING
"""Mending these loses nothing, so evidence of one is enough to mend all that are there."""


class Mend(NamedTuple):
    defect: Defect
    marks: frozenset[int] = frozenset()
    """Where a mend loses something, the items that were there at the time. New ones pass."""


Mends = tuple[Mend, ...]
