"""The geometry of one thread's chart. Requests are evenly spaced, so idle hours take no room."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from context_guard.cli.history import History
from context_guard.core.model import Kind
from context_guard.core.rules import Action
from context_guard.store.ledger import Entry

WIDTH, HEIGHT = 820, 200
_TICKS = 5


class Point(NamedTuple):
    x: float
    y: float
    entry: Entry


class Line(NamedTuple):
    name: str
    label: str
    path: str
    y: float


@dataclass(frozen=True)
class Chart:
    history: History
    headroom: float = 1.05

    @property
    def top(self) -> float:
        return max(max(e.tokens, e.window or 0, 1) for e in self.history.entries) * self.headroom

    def bands(self) -> list[str]:
        """A polygon for each kind of content, stacked to the height of the meter. Topmost first."""
        top = self.top
        stacks = [
            [e.tokens * tokens / (e.makeup.total or 1) for tokens in accumulate(e.makeup)]
            for e in self.history.entries
        ]
        outlines = [self._outline(list(band), top) for band in zip(*stacks, strict=True)]
        return [f"0,{HEIGHT} {outline} {WIDTH},{HEIGHT}" for outline in reversed(outlines)]

    def lines(self) -> list[Line]:
        entries, last, top = self.history.entries, self.history.last, self.top
        if not last.window:
            return []
        shares = {
            "window": ("window", [100.0] * len(entries)),
            "hard": (f"hard {last.hard_percent:g}%", [e.hard_percent for e in entries]),
            "soft": (f"soft {last.soft_percent:g}%", [e.soft_percent for e in entries]),
        }
        lines = []
        for name, (label, percents) in shares.items():
            tokens = [
                (e.window or last.window) * p / 100 for e, p in zip(entries, percents, strict=True)
            ]
            lines.append(Line(name, label, self._outline(tokens, top), _y(tokens[-1], top)))
        return lines

    def events(self) -> list[Point]:
        return [p for p in self._points() if p.entry.action != Action.FORWARD or _ended(p.entry)]

    def ticks(self) -> list[Point]:
        points = self._points()
        return points[:: max(1, -(-len(points) // _TICKS))]

    def _points(self) -> list[Point]:
        entries, top = self.history.entries, self.top
        step = WIDTH / len(entries)
        return [
            Point(round((n + 0.5) * step, 1), _y(e.tokens, top), e) for n, e in enumerate(entries)
        ]

    def _outline(self, tokens: list[float], top: float) -> str:
        step = WIDTH / len(tokens)
        heights = enumerate(_y(value, top) for value in tokens)
        return " ".join(f"{n * step:.1f},{y} {(n + 1) * step:.1f},{y}" for n, y in heights)


def _y(tokens: float, top: float) -> float:
    return round(HEIGHT * (1 - tokens / top), 1)


def _ended(entry: Entry) -> bool:
    return entry.kind == Kind.COMPACTION or entry.outcome == "overflow"
