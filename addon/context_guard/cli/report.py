"""`ctxguard report`: one HTML page, with no script and nothing to fetch."""

import time

from jinja2 import Environment, PackageLoader, StrictUndefined

from context_guard.cli import chart, tuning
from context_guard.cli.history import histories
from context_guard.core.items import MAKEUP_LABELS
from context_guard.core.rules import Rules
from context_guard.store.ledger import Entry


def render(ledger: list[Entry], rules: Rules, now: float) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = "{:,.0f}".format
    templates.filters["clock"] = lambda at: time.strftime("%b %d %H:%M", time.localtime(at))
    threads = histories(ledger)
    return templates.get_template("report.html").render(
        now=now,
        requests=len(ledger),
        charts=[chart.Chart(history) for history in threads],
        width=chart.WIDTH,
        height=chart.HEIGHT,
        labels=MAKEUP_LABELS,
        rules=rules,
        jump=tuning.largest_jump(threads),
        trials=tuning.trials(threads, rules),
    )
