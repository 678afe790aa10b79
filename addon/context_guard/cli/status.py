"""`ctxguard status`."""

import json
import time
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from rich.console import RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from context_guard.cli.history import History
from context_guard.cli.setup import Setup, console
from context_guard.core.threads import IDLE_SECONDS
from context_guard.core.thresholds import Level
from context_guard.display.words import bar, percent, rounded
from context_guard.store import reading

_RECENT_STEPS = 10
_COLOURS = {Level.OK: "green", Level.SOFT: "yellow", Level.HARD: "red"}


class Gauge(NamedTuple):
    """The fields are the keys of `--json`."""

    thread: str
    host: str
    client: str
    model: str
    tokens: int
    window: int | None
    window_source: str | None
    percent: float | None
    level: Level
    turns_left: int | None
    last_seen: float
    folder: str | None
    label: str | None
    parent: str | None
    hidden: int


def show(setup: Setup, *, watch: bool, as_json: bool) -> None:
    with suppress(KeyboardInterrupt):
        if as_json:
            while True:
                print(
                    json.dumps([gauge(history)._asdict() for history in _active(setup)]), flush=True
                )
                if not watch:
                    return
                time.sleep(1)
        elif watch:
            with Live(console=console, auto_refresh=False) as live:
                while True:
                    live.update(_table(_active(setup)), refresh=True)
                    time.sleep(1)
        else:
            console.print(_table(_active(setup)))


def gauge(history: History) -> Gauge:
    last = history.last
    tokens, window = last.tokens_after, last.window
    pace = fmean([growth for _, growth in history.steps[-_RECENT_STEPS:] if growth] or [0])
    room = None if (hard := last.thresholds.hard_at(window)) is None else max(0, hard - tokens)
    place = history.thread.labels
    return Gauge(
        last.thread,
        last.host,
        last.client,
        last.model,
        tokens,
        window,
        last.window_source,
        round(100 * tokens / window, 1) if window else None,
        last.thresholds.level(tokens, window),
        0 if room == 0 else int(room // pace) if room and pace else None,
        last.at,
        place.folder or None,
        place.label or None,
        place.parent or None,
        history.overview.hidden,
    )


def _active(setup: Setup) -> list[History]:
    since = time.time() - IDLE_SECONDS
    with setup.store() as database:
        if database is None:
            return []
        threads = reading.active(database.connection, since)
        return [History.of(database, *thread, since, 2 * _RECENT_STEPS) for thread in threads]


def _by_family(histories: list[History]) -> list[tuple[bool, History]]:
    """Subagents under the thread that started it all, and the most recently active family first."""
    parents = {history.thread.id: history.thread.labels.parent for history in histories}
    families: dict[str, list[tuple[bool, History]]] = {}
    for history in histories:
        line = [history.thread.id]
        while (parent := parents[line[-1]]) in parents and parent not in line:
            line.append(parent)
        families.setdefault(line[-1], []).append((len(line) > 1, history))
    return [row for family in families.values() for row in sorted(family, key=lambda row: row[0])]


def _table(histories: list[History]) -> RenderableType:
    if not histories:
        return Text("No thread has been active in the last 6 hours.")
    table = Table(
        Column("Thread", overflow="fold"),
        Column("Model", overflow="fold"),
        Column("Context", no_wrap=True),
        Column("Window", justify="right", no_wrap=True),
        Column("Turns\nleft", justify="right"),
        box=None,
    )
    for is_subagent, history in _by_family(histories):
        row, short = gauge(history), history.short_id
        title, indent = ("└ subagent", "  ") if is_subagent else (history.name or row.client, "")
        full = (
            f"{bar(row.tokens / row.window, 14)} {percent(row.tokens, row.window)}"
            if row.window
            else ""
        )
        hidden = f"\n{rounded(row.hidden)} hidden" if row.hidden else ""
        colour = _COLOURS[row.level] if row.window or row.level is not Level.OK else ""
        minutes = max(0, time.time() - row.last_seen) // 60
        table.add_row(
            Text.assemble(f"{title}\n", (f"{indent}{short} {minutes:.0f}m ago", "dim")),
            Text.assemble(f"{row.model}\n", (row.client, "dim")),
            Text(f"{full}\n{row.tokens:,} tokens, {row.level}{hidden}".strip(), colour),
            Text(f"{row.window:,}\n{row.window_source}" if row.window else "unknown"),
            "?" if row.turns_left is None else str(row.turns_left),
        )
    return table
