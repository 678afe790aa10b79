"""What the ledger says about other hard thresholds."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from context_guard.cli.history import History
from context_guard.core.model import Kind
from context_guard.core.rules import Rules
from context_guard.store.ledger import Entry

_CANDIDATES = 50, 60, 65, 69, 75, 80, 85, 90, 95


class Jump(NamedTuple):
    entry: Entry
    tokens: int
    percent: float

    @property
    def highest_hard(self) -> int:
        """A request just under this threshold, plus the jump, still fits the window."""
        return max(0, math.floor(100 - self.percent))


class Trial(NamedTuple):
    hard: float
    interruptions: int
    overshoots: int
    """Interruptions that came when the step had already passed the window."""


def largest_jump(histories: list[History]) -> Jump | None:
    return max(
        (jump for h in histories for jump in _jumps(h)), key=lambda j: j.percent, default=None
    )


def trials(histories: list[History], rules: Rules) -> list[Trial]:
    threads = [(_floor(h), _start(h), [jump.percent for jump in _jumps(h)]) for h in histories]
    results = []
    for hard in sorted({*_CANDIDATES, rules.hard}):
        peaks = [peak for thread in threads for peak in _peaks(*thread, replace(rules, hard=hard))]
        results.append(Trial(hard, len(peaks), sum(peak > 100 for peak in peaks)))
    return results


def _peaks(floor: float, start: float, growth: list[float], rules: Rules) -> list[float]:
    """Grow a thread by its recorded steps, compacting it whenever the guard would step in."""
    peaks, percent, mark = [], start, None
    for step in growth:
        percent += step
        if percent >= rules.due(mark):
            peaks.append(percent)
            percent = mark = floor
    return peaks


def _jumps(history: History) -> list[Jump]:
    return [Jump(e, added, 100 * added / e.window) for e, added in history.steps() if e.window]


def _start(history: History) -> float:
    return history.entries[0].percent or 0


def _floor(history: History) -> float:
    """Where a compaction leaves this thread: as last recorded, or else at its instructions."""
    for before, after in reversed(list(pairwise(history.entries))):
        if before.kind == Kind.COMPACTION and after.kind == Kind.TURN and before.outcome == "ok":
            return after.percent or 0
    last = history.last
    return 100 * last.instructions / last.window if last.window else 0
