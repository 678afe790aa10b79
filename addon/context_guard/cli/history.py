"""The ledger, thread by thread."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from context_guard.core.model import Kind
from context_guard.store.ledger import Entry


@dataclass(frozen=True)
class History:
    entries: list[Entry]
    """One thread's turns and compactions, oldest first."""

    @property
    def last(self) -> Entry:
        return self.entries[-1]

    def steps(self) -> list[tuple[Entry, int]]:
        """Each turn that directly followed another, with the tokens that it added."""
        return [
            (after, max(0, _growth(before, after)))
            for before, after in pairwise(self.entries)
            if before.kind == after.kind == Kind.TURN and before.model == after.model
        ]


def histories(ledger: list[Entry]) -> list[History]:
    """The most recently active first."""
    threads = defaultdict(list)
    for entry in ledger:
        if entry.kind != Kind.SIDE:
            threads[entry.host, entry.thread].append(entry)
    return sorted(map(History, threads.values()), key=lambda history: -history.last.at)


def _growth(before: Entry, after: Entry) -> int:
    # A pinned meter reads as full whatever the request's size, so then compare the estimates.
    pinned = any(entry.tokens == entry.window for entry in (before, after))
    return after.makeup.total - before.makeup.total if pinned else after.tokens - before.tokens
