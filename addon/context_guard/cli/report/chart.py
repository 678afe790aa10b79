"""The geometry of one thread's chart, in percent of its width and height.

Requests are evenly spaced, so idle hours take no room.
"""

from collections.abc import Iterable
from itertools import accumulate, groupby
from typing import NamedTuple

from context_guard.cli.history import History
from context_guard.display import story
from context_guard.store.ledger import Entry

MOST_MARKS = 20
_MOST_COLUMNS = 120
_HEADROOM = 1.08


class Mark(NamedTuple):
    x: float
    y: float
    entry: Entry
    event: story.Event


class Line(NamedTuple):
    name: str
    tokens: float
    """At the right edge."""
    path: str


class Chart:
    def __init__(self, history: History) -> None:
        self._entries = entries = history.entries
        count = min(len(entries), _MOST_COLUMNS)
        bounds = [n * len(entries) // count for n in range(count + 1)]
        spans = (entries[bounds[n] : bounds[n + 1]] for n in range(count))
        self._columns = [max(span, key=lambda entry: entry.reached) for span in spans]
        self.most = max(max(entry.reached, entry.window or 0, 1) for entry in self._columns)

    def y(self, tokens: float) -> float:
        return round(max(0, 100 - 100 * tokens / (self.most * _HEADROOM)), 1)

    def bands(self) -> list[str]:
        """A polygon for each kind of content, stacked to the height of the meter. Topmost first."""
        stacks = [
            [e.reached * tokens / (e.by_kind.total or 1) for tokens in accumulate(e.by_kind)]
            for e in self._columns
        ]
        return [f"0,100 {self._outline(band)} 100,100" for band in zip(*stacks, strict=True)][::-1]

    def lines(self) -> list[Line]:
        heights: dict[str, list[float | None]] = {
            "window": [e.window for e in self._columns],
            "hard": [e.thresholds.hard_at(e.window) for e in self._columns],
            "soft": [e.thresholds.soft_at(e.window) for e in self._columns],
        }
        return [
            Line(name, last, self._outline(value or last for value in tokens))
            for name, tokens in heights.items()
            if (last := tokens[-1])
        ]

    def marks(self) -> list[Mark]:
        marks = [
            Mark(
                round(100 * (n + 0.5) / len(self._entries), 1), self.y(entry.reached), entry, event
            )
            for n, entry in enumerate(self._entries)
            if (event := story.event(entry))
        ]
        return marks[-MOST_MARKS:]

    def _outline(self, tokens: Iterable[float]) -> str:
        step, at, points = 100 / len(self._columns), 0, []
        for y, run in groupby(map(self.y, tokens)):
            start, at = at, at + len(list(run))
            points.append(f"{start * step:.1f},{y} {at * step:.1f},{y}")
        return " ".join(points)
