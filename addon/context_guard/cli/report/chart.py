"""The geometry of one thread's chart, in percent of its width and height.

Requests are evenly spaced, so idle hours take no room.
"""

from collections.abc import Iterable
from itertools import accumulate, groupby
from typing import NamedTuple

from context_guard.cli.history import History
from context_guard.core.limits import IN_TOKENS
from context_guard.core.losses import Excess
from context_guard.core.thresholds import Mode
from context_guard.display import story
from context_guard.store.ledger import Entry

MOST_MARKS = 20
_MOST_COLUMNS = 120
_HEADROOM = 1.08
_MARK_WIDTH = 6.5
_LABELS = {"client": "the client sent", "upstream": "went upstream"}


class Mark(NamedTuple):
    x: float
    y: float
    entry: Entry
    event: story.Event
    drawn: bool = False


class Line(NamedTuple):
    name: str
    label: str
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
        walls = [*accumulate(map(_wall, entries), _better_known)]
        self._walls = [walls[end - 1] for end in bounds[1:]]
        self.most = max(max(e.reached, _from_client(e), e.window or 0, 1) for e in self._columns)

    def y(self, tokens: float) -> float:
        return round(max(0, 100 - 100 * tokens / (self.most * _HEADROOM)), 1)

    def bands(self) -> list[str]:
        """A polygon for each kind of content in what went upstream and its reply. Topmost first."""
        stacks = [[*accumulate(_held(entry))] for entry in self._columns]
        return [f"0,100 {self._outline(band)} 100,100" for band in zip(*stacks, strict=True)][::-1]

    def lines(self) -> list[Line]:
        heights: dict[str, list[float | None]] = {"window": [e.window for e in self._columns]}
        if self._entries[-1].mode != Mode.RESCUE:
            heights["hard"] = [e.thresholds.hard_at(e.window) for e in self._columns]
            heights["soft"] = [e.thresholds.soft_at(e.window) for e in self._columns]
        heights["budget"] = [e.budget for e in self._columns]
        heights["wall"] = [wall and (wall.limit or wall.size) for wall in self._walls]
        if any(entry.shortened for entry in self._entries):
            heights["client"] = [_from_client(entry) for entry in self._columns]
            heights["upstream"] = [entry.upstream for entry in self._columns]
        wall = self._walls[-1]
        labels = _LABELS | ({"wall": "wall below"} if wall and not wall.limit else {})
        return [
            Line(name, labels.get(name, name), last, self._outline(n or last for n in tokens))
            for name, tokens in heights.items()
            if (last := tokens[-1])
        ]

    def marks(self) -> list[Mark]:
        marks = [
            Mark(
                round(100 * (n + 0.5) / len(self._entries), 1), self.y(entry.upstream), entry, event
            )
            for n, entry in enumerate(self._entries)
            if (event := story.event(entry))
        ][-MOST_MARKS:]
        # Of those that would cover each other on a phone, only the first is drawn.
        drawn = -_MARK_WIDTH
        for n, mark in enumerate(marks):
            if mark.x - drawn >= _MARK_WIDTH:
                marks[n], drawn = mark._replace(drawn=True), mark.x
        return marks

    def _outline(self, tokens: Iterable[float]) -> str:
        step, at, points = 100 / len(self._columns), 0, []
        for y, run in groupby(map(self.y, tokens)):
            start, at = at, at + len(list(run))
            points.append(f"{start * step:.1f},{y} {at * step:.1f},{y}")
        return " ".join(points)


def _held(entry: Entry) -> list[float]:
    """The request's parts are estimates, scaled to its real size. The reply is the model's text."""
    parts = [tokens * entry.upstream / (entry.by_kind.total or 1) for tokens in entry.by_kind]
    if entry.outcome == "ok":
        parts[1] += max(
            0, entry.tokens_after - entry.upstream - (entry.shortened if entry.budget else 0)
        )
    return parts


def _from_client(entry: Entry) -> int:
    return entry.upstream + entry.shortened


def _wall(entry: Entry) -> Excess | None:
    """The backend's limit on tokens that this request met."""
    excess = entry.explained.excess
    return excess if excess and excess.on in IN_TOKENS and not excess.budget else None


def _better_known(before: Excess | None, new: Excess | None) -> Excess | None:
    """A limit that was not stated is below the smallest request that it has refused."""
    if before and new and not (before.limit or new.limit):
        return min(before, new, key=lambda excess: excess.size)
    return new or before
