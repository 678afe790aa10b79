"""Choosing what goes on the page, and filling in its template."""

import re
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from context_guard.cli.history import History
from context_guard.cli.report import chart, tuning
from context_guard.cli.setup import Problem, Setup
from context_guard.core.items import KIND_LABELS
from context_guard.display import story, words
from context_guard.store import reading
from context_guard.store.reading import Summary

MOST_THREADS = 100
_MOST_ENTRIES = 100_000
"""Shared among the threads that are listed."""
_SECONDS = {"m": 60, "h": 3600, "d": 24 * 3600, "w": 7 * 24 * 3600}


class Listed(NamedTuple):
    summary: Summary
    history: History
    chart: chart.Chart


def render(setup: Setup, since: float, name: str | None) -> str:
    found: list[Summary] = []
    listed = []
    with setup.store() as database:
        if database:
            found = [*reading.summaries(database.connection, since, name)]
        threads = [summary for summary in found if summary.peak is not None]
        threads.sort(key=lambda summary: (summary.interventions > 0, summary.last_at), reverse=True)
        for summary in (chosen := threads[:MOST_THREADS]):
            assert database
            history = History.of(database, *summary[:2], since, _MOST_ENTRIES // len(chosen))
            listed.append(Listed(summary, history, chart.Chart(history)))
    if name and not threads:
        raise Problem(f"no thread matches {name!r}")
    return (
        _templates()
        .get_template("page.html")
        .render(
            now=time.time(),
            since=since,
            name=name,
            found=found,
            threads=len(threads),
            listed=listed,
            advice=tuning.advise([row.history for row in listed], setup.settings().settings),
            labels=KIND_LABELS,
        )
    )


def parse_since(text: str) -> float:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", text.strip().lower()):
        return time.time() - float(match[1]) * _SECONDS[match[2]]
    with suppress(ValueError):
        return datetime.fromisoformat(text.strip()).timestamp()
    raise Problem(
        f"--since {text!r} is not a span such as 90m, 12h or 7d, or a date such as 2026-01-31"
    )


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,.0f}".format,
        "clock": lambda at: story.clock(at)[:-3],
        "rounded": words.rounded,
        "abridged": story.abridged,
        "sentence": story.sentence,
    }
    return templates
