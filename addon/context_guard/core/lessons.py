"""The limits and the mends of one thread on one account and model, and how far each is believed.

A refusal makes a limit pending. It is kept once a smaller request has been accepted, and tested
when the thread outgrows it. It is lifted as soon as the backend accepts a request that is over it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from context_guard.core.attempts import Attempt
from context_guard.core.items import count_replies
from context_guard.core.limits import ESTIMATED, FITS, IN_TOKENS, Limit, Limits
from context_guard.core.mends import Mends
from context_guard.core.model import Request, Unit

TRUST_SECONDS = 600
"""How long a limit goes untested once it has been met a second time."""
_MOST_OF_A_UNIT = 4
_WITH_THE_REPLY = {*IN_TOKENS, Unit.OUTPUT}

Sizes = Callable[[Unit], int]
"""A request's size, as limits count it."""


class Budget(NamedTuple):
    tokens: int | None = None
    """The setting that the rest belongs to."""
    limits: Limits = ()
    rejected: bool = False
    """The backend took a request whole that it had rejected under the budget."""


@dataclass(slots=True)
class Lessons:
    limits: Limits = ()
    pending: Limits = ()
    trusted_until: dict[Unit, float] = field(default_factory=dict)
    accepted: dict[Unit, int] = field(default_factory=dict)
    """The largest request that the backend has taken."""
    premise: tuple[int, float] | None = None
    """The user's own window, and when they last had the guard forget. A change lifts the limits."""
    doubted: bool = False
    """The last request was shortened for a limit that was not believed."""
    edit_rejected: bool = False
    """The last request was shortened, and the backend found fault with it."""
    refused_at_reply: int | None = None
    """How many replies the request held whose refusal has just been passed on."""
    falls_back: bool = False
    """After a refusal the program got its reply elsewhere, so it needs its refusals."""
    budget: Budget = Budget()
    mends: Mends = ()
    left_to_client: str = ""
    """What the last error was about, if it was passed on for the client to deal with first."""
    came_back_empty: bool = False
    """A reply was empty, and it is not yet settled whether its size was the cause."""
    suspicion_failed: bool = False
    """Since the last accepted request, a shorter one has met the same error."""

    def on_request(self, request: Request, premise: tuple[int, float]) -> None:
        if self.premise not in (None, premise):
            self.forget()
            self.mends = ()
        self.premise = premise
        if self.refused_at_reply is not None:
            # A reply that the guard did not see can only have come from another model.
            self.falls_back |= count_replies(request.items) > self.refused_at_reply
            self.refused_at_reply = None

    def forget(self) -> None:
        self.limits, self.pending, self.trusted_until = (), (), {}

    def in_force(self, attempt: Attempt) -> Limits:
        kept = (limit for limit in self.limits if limit not in attempt.tested)
        return *kept, *replaced(self.pending, attempt.limits)

    def begin_test(self, outgrown: Iterable[Unit], now: float) -> Limits:
        """The limits to leave out of a request. A refusal costs one round trip, and no tokens."""
        units = {unit for unit in outgrown if now >= self.trusted_until.get(unit, 0)}
        units |= _WITH_THE_REPLY if units & _WITH_THE_REPLY else set()
        units -= {Unit.STALE_REASONING, *(limit.unit for limit in self.limits if limit.silent)}
        tested = () if self.pending else tuple(one for one in self.limits if one.unit in units)
        self.trusted_until |= {limit.unit: now + TRUST_SECONDS for limit in tested}
        return tested

    def is_new_size(self, sizes: Sizes, unit: Unit) -> bool:
        unit = unit if unit is Unit.BYTES else Unit.TOKENS
        return sizes(unit) > self.accepted.get(unit, 0)

    def on_accepted(self, met: Limits, sizes: Sizes, step: int, *, suspected: bool) -> bool:
        """`met` are the limits that it is the first to keep to. Says whether they are doubted."""
        doubtful = suspected or any(map(self._contradicts, met))
        self.doubted = doubtful and not self.doubted
        for limit in () if self.doubted else met:
            self._keep(limit)
        self.limits = tuple(
            limit._replace(since=min(limit.since, step))
            for limit in self.limits
            if limit.silent or limit.unit is Unit.STALE_REASONING or sizes(limit.unit) <= limit.size
        )
        self.pending, self.left_to_client = (), ""
        self.came_back_empty &= self.doubted
        self.edit_rejected = self.suspicion_failed = False
        for unit in Unit.TOKENS, Unit.BYTES:
            before = 0 if doubtful and not self.doubted else self.accepted.get(unit, 0)
            self.accepted[unit] = max(before, sizes(unit))
        return self.doubted

    def _contradicts(self, limit: Limit) -> bool:
        """The backend has taken more than this before, so it may only have had a bad moment."""
        accepted = self.accepted.get(Unit.TOKENS if limit.unit in IN_TOKENS else limit.unit, 0)
        return limit.unit in ESTIMATED and limit.size < FITS * accepted

    def _keep(self, new: Limit) -> None:
        """An earlier, higher limit stays, since the steps before the new one were sent under it."""
        same = [limit for limit in self.limits if limit.unit is new.unit]
        if new.unit is Unit.STALE_REASONING:
            self.limits = replaced(self.limits, (new,))
        elif all(new.size < limit.size for limit in same):
            others = (limit for limit in self.limits if limit.unit is not new.unit)
            self.limits = *others, *same[1 - _MOST_OF_A_UNIT :], new


def replaced(limits: Limits, newer: Limits) -> Limits:
    units = {limit.unit for limit in newer}
    return *(limit for limit in limits if limit.unit not in units), *newer
