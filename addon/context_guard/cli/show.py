"""`ctxguard show`."""

import json
import os
from pathlib import Path

from context_guard.cli.history import History
from context_guard.cli.setup import Problem, Setup, console
from context_guard.cli.status import gauge
from context_guard.clients.notices import how_to_set_window
from context_guard.display import savings, story
from context_guard.display.words import bar, counted, percent, threshold
from context_guard.store import lookup


def show(setup: Setup, name: str | None, *, as_json: bool) -> None:
    history = _find(setup, name)
    now, last, makeup = gauge(history), history.last, history.last_turn.by_kind
    peak = max(entry.reached for entry in history.entries)
    if as_json:
        more = {"peak": peak, "requests": len(history.entries), "makeup": makeup._asdict()}
        print(json.dumps({**now._asdict(), **more, **history.story}))
        return
    context = f"{now.tokens:,} tokens, window unknown. {how_to_set_window(now.model)}"
    if now.window:
        full = f"{bar(now.tokens / now.window, 20)} {percent(now.tokens, now.window)}"
        context = f"{full}  {now.tokens:,} of {now.window:,} ({now.window_source})"
    facts = {
        "Thread": now.thread,
        "Subagent of": now.parent,
        "Label": now.label,
        "Folder": now.folder,
        "Model": f"{now.model} on {now.host}, for {now.client}",
        "Context": context,
        "Level": f"{now.level} (hard at {threshold(last.hard_percent, last.hard_tokens)})",
        "Peak": f"{peak:,} tokens in {counted(len(history.entries), 'request')}",
    }
    lines = [f"{title:12}{text}" for title, text in facts.items() if text]
    lines += ["", *history.overview.lines()]
    lines += [f"Its budget {history.saved}. {savings.METHOD}"] if history.saved else []
    console.print("\n".join([*lines, "", *story.as_text(makeup, history.story)]), soft_wrap=True)


def _find(setup: Setup, name: str | None) -> History:
    with setup.store() as database:
        if database:
            db = database.connection
            if name:
                thread = lookup.named(db, name)
            else:
                thread = lookup.nearest(db, os.environ, Path.cwd()) or lookup.latest(db)
            if thread and (last := lookup.last_row(db, thread)):
                return History.of(database, last["host"], thread)
    raise Problem(f"no thread matches {name!r}" if name else "no request has been recorded yet")
