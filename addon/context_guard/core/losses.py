"""What a shortened request lost, and why, in names and numbers that a person can follow."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from context_guard.core.items import Item
from context_guard.core.limits import NEWEST, Limits

RECALLS = "recalled", "found", "not found", "not recalled"


class Excess(NamedTuple):
    """A limit that a request was over."""

    on: str
    limit: int | None
    """None if the backend did not state it."""
    size: int
    budget: bool = False
    """The limit is the user's own."""


class Lacks(NamedTuple):
    """All that is missing from a request, whenever it went."""

    steps: int = 0
    """How many the request has in all."""
    folded: int = 0
    cut: int = 0
    """Outputs."""
    attachments: int = 0
    messages: int = 0
    """Those that are gone, or cut."""


class Loss(NamedTuple):
    what: str
    """cut, dropped, folded, lowered or mended; or how a recall went, as in `RECALLS`."""
    kind: str
    """The name of the item's `Part` in lower case, or "steps", "reply" or a `Defect`."""
    tool: str
    first_step: int
    """The model's replies are numbered from 1. What comes before the first is step 0."""
    last_step: int
    tokens: int
    of_tokens: int
    item: int = 0
    """Its index in the request."""


class Shortened(NamedTuple):
    step: int
    """The number of the request's newest step."""
    standing: Sequence[Item]
    """The items that are left if it only repeats the choices of its earlier steps."""
    outgrown: Limits
    """The limits that those items are over."""
    sent: Sequence[Item]
    losses: Sequence[Loss]
    """What is standing, and is not sent."""
    fits: bool
    lacks: Lacks = Lacks()

    @classmethod
    def whole(cls, items: Sequence[Item]) -> Self:
        return cls(NEWEST, items, (), items, (), fits=True)
