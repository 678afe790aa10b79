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

from context_guard.cli.history import History, histories
from context_guard.cli.setup import Setup, console
from context_guard.core.rules import Level, Mode, Rules
from context_guard.core.threads import IDLE_SECONDS
from context_guard.proxy.view import bar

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


def show(setup: Setup, *, watch: bool, as_json: bool) -> None:
    def gauges() -> list[Gauge]:
        return [gauge(history) for history in histories(setup.ledger(time.time() - IDLE_SECONDS))]

    with suppress(KeyboardInterrupt):
        if as_json:
            while True:
                print(json.dumps([gauge._asdict() for gauge in gauges()]), flush=True)
                if not watch:
                    return
                time.sleep(1)
        elif watch:
            with Live(console=console, auto_refresh=False) as live:
                while True:
                    live.update(_table(gauges()), refresh=True)
                    time.sleep(1)
        else:
            console.print(_table(gauges()))


def gauge(history: History) -> Gauge:
    last = history.last
    tokens, window = last.tokens_after, last.window
    percent = 100 * tokens / window if window else None
    pace = fmean([growth for _, growth in history.steps()[-_RECENT_STEPS:]] or [0])
    room = max(0, window * last.hard_percent / 100 - tokens) if window else None
    return Gauge(
        last.thread,
        last.host,
        last.client,
        last.model,
        tokens,
        window,
        last.window_source,
        None if percent is None else round(percent, 1),
        Rules(last.soft_percent, last.hard_percent, 0, Mode.AUTO).level(percent),
        0 if room == 0 else int(room // pace) if room and pace else None,
        last.at,
    )


def _table(gauges: list[Gauge]) -> RenderableType:
    if not gauges:
        return Text("No thread has been active in the last 6 hours.")
    table = Table(
        Column("Thread", overflow="fold"),
        Column("Model", overflow="fold"),
        Column("Context", no_wrap=True),
        Column("Window", justify="right", no_wrap=True),
        Column("Turns\nleft", justify="right"),
        box=None,
    )
    for row in gauges:
        full = "" if row.percent is None else f"{bar(row.percent / 100, 14)} {row.percent:.0f}%"
        minutes = max(0, time.time() - row.last_seen) // 60
        table.add_row(
            # Codex's ids begin with the time, so it is the end that tells them apart.
            Text.assemble(f"{row.client} {row.thread[-8:]}\n", (f"{minutes:.0f} min ago", "dim")),
            Text.assemble(f"{row.model}\n", (row.host, "dim")),
            Text(f"{full}\n{row.tokens:,} tokens, {row.level}".strip(), _COLOURS[row.level]),
            Text(f"{row.window:,}\n{row.window_source}" if row.window else "unknown"),
            "?" if row.turns_left is None else str(row.turns_left),
        )
    return table
