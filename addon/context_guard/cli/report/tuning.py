"""What the ledger says about other hard thresholds."""

import math
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from context_guard.cli.history import History
from context_guard.clients import client_named
from context_guard.core.model import Kind
from context_guard.core.thresholds import Thresholds
from context_guard.core.window_table import override_for
from context_guard.core.windows import Source
from context_guard.display.words import threshold
from context_guard.settings.model import Settings
from context_guard.settings.table import bundled_table
from context_guard.store.ledger import Entry

_CANDIDATES = 50, 60, 65, 69, 75, 80, 85, 90, 95
_OUTLIER_PERCENT = 50


class Step(NamedTuple):
    percent: float
    tokens: int
    entry: Entry


class Ceiling(NamedTuple):
    """For one client on one model."""

    step: Step
    """The largest."""
    own: int
    """Where the client compacts by itself."""
    in_force: str

    @property
    def highest(self) -> int:
        """A request just under this threshold, plus the step, still fits the window."""
        return min(self.own, max(0, math.floor(100 - self.step.percent)))


class Regrowth(NamedTuple):
    hard: float
    interruptions: int
    overshoots: int
    """Interruptions that came when the step had already passed the window."""


class Advice(NamedTuple):
    ceilings: list[Ceiling]
    """The lowest first."""
    largest: Step
    outlier: Step | None
    latest: Entry
    in_force: str
    trials: list[Regrowth]


class _Sized(NamedTuple):
    history: History
    window: int
    steps: list[Step]


def advise(histories: list[History], settings: Settings) -> Advice | None:
    threads = [thread for thread in _sized(histories, settings) if thread.steps]
    huge = [step for thread in threads for step in thread.steps if step.percent > _OUTLIER_PERCENT]
    outlier = huge[0] if len(huge) == 1 else None
    groups = defaultdict(list)
    for thread in threads:
        if steps := [step for step in thread.steps if step.tokens and step is not outlier]:
            last = thread.history.last
            groups[last.client, last.model].append(thread._replace(steps=steps))
    if not groups:
        return None
    ceilings = sorted(map(_ceiling, groups.values()), key=lambda ceiling: ceiling.highest)
    latest, own = threads[-1].history.last, min(ceiling.own for ceiling in ceilings)
    candidates = sorted({*(hard for hard in _CANDIDATES if hard <= own), latest.hard_percent})
    trials = _trials(threads, [Thresholds(0, hard, settings.repeat_percent) for hard in candidates])
    largest = max((ceiling.step for ceiling in ceilings), key=lambda step: step.percent)
    return Advice(ceilings, largest, outlier, latest, _in_force(latest), trials)


def _sized(histories: list[History], settings: Settings) -> list[_Sized]:
    """Oldest first, each with the best window known now, which a later thread may have found."""
    by_age = sorted(histories, key=lambda history: history.last.at)
    latest = {(h.last.host, h.last.model): h.last for h in by_age}
    threads = []
    for history in by_age:
        last = history.last
        newer = latest[last.host, last.model]
        corrected = newer.window_source not in (Source.ESTIMATE, None) and newer.window
        if window := override_for(last.model, settings.windows) or corrected or last.window:
            steps = [
                Step(100 * n / window, n, e) for e, n in history.steps if e.model == last.model
            ]
            threads.append(_Sized(history, window, steps))
    return threads


def _ceiling(threads: list[_Sized]) -> Ceiling:
    last, window = threads[-1].history.last, threads[-1].window
    client = client_named(last.client)
    # A client goes by the window that it believes in, which need not be the one in force.
    figures = bundled_table().find(last.model, client.name, last.host)
    listed = figures and (figures.ceiling if window == figures.ceiling else figures.window)
    own = math.floor(min(100, round(100 * client.own_threshold(last.model, listed) / window, 6)))
    step = max((step for thread in threads for step in thread.steps), key=lambda s: s.percent)
    return Ceiling(step, own, _in_force(last))


def _in_force(entry: Entry) -> str:
    return threshold(entry.hard_percent, entry.hard_tokens)


def _trials(threads: list[_Sized], candidates: list[Thresholds]) -> list[Regrowth]:
    floors = [_floor(thread) for thread in threads]
    trials = []
    for rules in candidates:
        peaks = [
            p for t, floor in zip(threads, floors, strict=True) for p in _peaks(t, floor, rules)
        ]
        trials.append(Regrowth(rules.hard, len(peaks), sum(peak > 100 for peak in peaks)))
    return trials


def _peaks(thread: _Sized, floor: float, rules: Thresholds) -> list[float]:
    """Grow a thread by its recorded steps, compacting it whenever the guard would step in."""
    peaks, percent, due = [], 100 * thread.history.entries[0].tokens / thread.window, rules.hard
    rules = rules._replace(hard_tokens=thread.history.last.hard_tokens)

    def pressure(percent: float) -> float:
        return rules.pressure(round(percent * thread.window / 100), thread.window) or 0

    for step in thread.steps:
        percent += step.percent
        if pressure(percent) >= due:
            peaks.append(percent)
            percent, due = floor, rules.due(pressure(floor))
    return peaks


def _floor(thread: _Sized) -> float:
    """Where a compaction leaves this thread: as last recorded, or else at its instructions."""
    pairs = pairwise(thread.history.entries)
    after = [
        turn.tokens for before, turn in pairs if before.is_compaction and turn.kind == Kind.TURN
    ]
    return 100 * (after[-1] if after else thread.history.last.instructions) / thread.window
