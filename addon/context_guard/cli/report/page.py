"""Choosing what goes on the page, and filling in its template."""

import re
import time
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from context_guard.cli.history import History
from context_guard.cli.report import chart, tuning
from context_guard.cli.setup import Problem, Setup
from context_guard.core.items import KIND_LABELS
from context_guard.core.thresholds import Mode
from context_guard.display import savings, story, words
from context_guard.display.savings import Bills
from context_guard.store import reading
from context_guard.store.reading import Summary

MOST_THREADS = 100
_MOST_ENTRIES = 100_000
"""Shared among the threads that are listed."""
_WORTH_HAVING = 0.2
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
        threads.sort(key=lambda one: (one.died, one.interventions > 0, one.last_at), reverse=True)
        for summary in (chosen := threads[:MOST_THREADS]):
            assert database
            history = History.of(database, *summary[:2], since, _MOST_ENTRIES // len(chosen))
            listed.append(Listed(summary, history, chart.Chart(history)))
    if name and not threads:
        raise Problem(f"no thread matches {name!r}")
    histories = [row.history for row in listed]
    acting = [history for history in histories if history.last.mode != Mode.RESCUE]
    template = _templates().get_template("page.html")
    return template.render(
        now=time.time(),
        since=since,
        name=name,
        found=found,
        threads=threads,
        listed=listed,
        saved=_total([history.saved for history in histories if history.saved]),
        budgets=_budgets_worth_having(histories),
        method=savings.METHOD,
        advice=tuning.advise(acting, setup.settings().settings),
        labels=KIND_LABELS,
        columns=story.COLUMNS,
    )


def _total(bills: list[Bills]) -> Bills | None:
    return Bills(*map(sum, zip(*bills, strict=True))) if bills else None


def _budgets_worth_having(histories: list[History]) -> list[tuple[int, Bills]]:
    """The best first. None at all unless that one would gain a fifth."""
    estimates = [*filter(None, (savings.would_save(history.entries) for history in histories))]
    totals = ((n, _total([own[n] for own in estimates])) for n in savings.CANDIDATES)
    ranked = sorted(((n, bills) for n, bills in totals if bills), key=lambda one: -one[1].gain)
    return ranked if ranked and ranked[0][1].gain >= _WORTH_HAVING else []


def _with_code(text: str) -> Markup:
    """Backticks mark code. All else stays text."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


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
        "figures": story.figures,
        "with_code": _with_code,
    }
    return templates
