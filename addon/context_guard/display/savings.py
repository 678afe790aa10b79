"""What a budget saved, or would save, as estimated from the ledger alone.

Billed input is in uncached tokens: a read from the prompt cache counts a tenth, and a write a
quarter more. The thread that did not happen is regrown from the steps of the one that did.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from context_guard.clients import client_named
from context_guard.core.thresholds import BUDGETED, Action
from context_guard.display.words import rounded
from context_guard.store.ledger import Entry

CACHE_READ, CACHE_WRITE = 0.1, 1.25
METHOD = (
    "This estimates billed input, with a cache read at 0.1 and a write at 1.25, from the "
    "provider's cached usage where it gave any. Files that the model read again are not counted."
)
CANDIDATES = 100_000, 150_000, 200_000

_SUMMARY_TOKENS = 5000
_SHRUNK = 0.8


class Bills(NamedTuple):
    budgeted: float
    unbudgeted: float

    @property
    def gain(self) -> float:
        return 1 - self.budgeted / self.unbudgeted if self.unbudgeted else 0

    def __str__(self) -> str:
        figures = f"{rounded(self.budgeted)} billed, against {rounded(self.unbudgeted)} with none"
        if self.gain < 0:
            return f"cost about {-self.gain:.0%} more: {figures}"
        return f"saved about {self.gain:.0%}: {figures}"


class _Request(NamedTuple):
    whole: int
    """As the client sent it."""
    fixed: int
    """Its instructions and tools, which stay in the cache whatever is shortened."""
    billed: float
    cold: bool
    """The provider's cache had lapsed."""


def saved(entries: Sequence[Entry]) -> Bills | None:
    """None unless a budget has shortened the thread. With none, its agent would have compacted."""
    if not any(entry.action == BUDGETED for entry in entries):
        return None
    requests, last = [*_requests(entries)], entries[-1]
    most = client_named(last.client).own_threshold(last.model, last.window)
    alone = _regrown(requests, most, lambda fixed: fixed + _SUMMARY_TOKENS, summarises=True)
    return Bills(sum(request.billed for request in requests), alone)


def would_save(entries: Sequence[Entry]) -> dict[int, Bills]:
    """For each of a few budgets. Empty if the thread had one."""
    if any(entry.budget for entry in entries):
        return {}
    requests = [*_requests(entries)]
    billed = sum(request.billed for request in requests)

    def under(budget: int) -> float:
        if all(entry.upstream <= budget for entry in entries):
            return billed
        return _regrown(requests, budget, lambda fixed: (fixed + budget) / 2, summarises=False)

    return {budget: Bills(under(budget), billed) for budget in CANDIDATES}


def _requests(entries: Sequence[Entry]) -> Iterator[_Request]:
    before, cold = 0, True
    for entry in (entry for entry in entries if entry.outcome == "ok"):
        size = entry.upstream
        fixed = entry.instructions * size // max(entry.by_kind.total, 1)
        repeats = entry.action == Action.FORWARD and size > _SHRUNK * before
        cached = entry.cached_tokens
        if cached is None:
            cached, cold = min(before, size if repeats else fixed), not before
        elif repeats:
            cold = 2 * cached <= before
        yield _Request(size + entry.shortened, fixed, _price(size, cached), cold)
        before = size


def _regrown(
    requests: Sequence[_Request], most: float, floor: Callable[[int], float], *, summarises: bool
) -> float:
    """The bill if the thread falls to its floor whenever it passes `most`."""
    bill, size, before = 0.0, 0.0, 0
    for whole, fixed, _, cold in requests:
        cached, size = size, max(fixed, size + whole - before)
        if whole < _SHRUNK * before:  # It really was compacted here.
            cached, size = fixed, whole
        if size > most and size > floor(fixed):
            bill += _price(size, cached) if summarises else 0
            cached, size = fixed, floor(fixed)
        bill, before = bill + _price(size, 0 if cold else min(cached, size)), whole
    return bill


def _price(size: float, cached: float) -> float:
    return CACHE_READ * cached + CACHE_WRITE * (size - cached)
