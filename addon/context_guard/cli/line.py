"""`ctxguard line`. It reads the store itself, and loads as little as it can."""

import json
import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from context_guard.core.thresholds import Thresholds
from context_guard.display.words import DEEDS, hidden_in, percent, rounded
from context_guard.settings import places
from context_guard.settings.errors import SettingsError
from context_guard.store import lookup

_STDIN_SECONDS = 0.2
_PREFIX = "ctx"


def ran_plainly(arguments: list[str]) -> bool:
    """Runs the command if the arguments are `[--confdir DIR] line [THREAD]`."""
    confdir = places.DEFAULT_CONFDIR
    if arguments[:1] == ["--confdir"] and len(arguments) > 2:
        confdir, arguments = Path(arguments[1]), arguments[2:]
    match arguments:
        case ["line"]:
            show(confdir.expanduser(), None)
        case ["line", thread] if not thread.startswith("-"):
            show(confdir.expanduser(), thread)
        case _:
            return False
    return True


def show(confdir: Path, name: str | None) -> None:
    try:
        text = _line(confdir, name)
    except (SettingsError, OSError, sqlite3.Error) as error:
        raise SystemExit(f"ctxguard: {error}") from None
    if text is None and name:
        raise SystemExit(f"ctxguard: no thread matches {name!r}")
    print(text or f"{_PREFIX} no request yet")


def _line(confdir: Path, name: str | None) -> str | None:
    session = None if name else _session_on_stdin()
    path = places.state_path(places.mitmproxy_texts(confdir), os.environ, confdir)
    if path is None or not path.exists() or not path.stat().st_size:
        return None
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
        thread = session or (
            lookup.named(db, name) if name else lookup.nearest(db, os.environ, Path.cwd())
        )
        last = thread and lookup.last_row(db, thread)
        return (
            _gauge(last, lookup.last_row(db, thread, stepped_in=True)) if thread and last else None
        )


def _gauge(last: lookup.Row, deed: lookup.Row | None) -> str:
    tokens, window = last["tokens_after"], last["window"]
    level = Thresholds.recorded_in(last).level(tokens, window)
    size = f"{rounded(tokens)}, window unknown"
    if window:
        size = f"{percent(tokens, window)} | {rounded(tokens)} of {rounded(window)}"
    done = f" | {DEEDS[deed['action']].short} {_ago(time.time() - deed['at'])}" if deed else ""
    hidden = f" | {rounded(hidden_in(last))} hidden" if hidden_in(last) else ""
    return f"{_PREFIX} {size} | {level}{hidden}{done}"


def _ago(seconds: float) -> str:
    units = (24 * 3600, "d"), (3600, "h"), (60, "m")
    return next((f"{seconds // n:.0f}{unit} ago" for n, unit in units if seconds >= n), "just now")


def _session_on_stdin() -> str | None:
    """Claude Code writes it at once. Other callers may leave an idle pipe there."""
    data = bytearray()

    def read() -> None:
        with suppress(OSError):
            while not os.isatty(0) and len(data) < 2**20 and (chunk := os.read(0, 2**16)):
                data.extend(chunk)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(_STDIN_SECONDS)
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(bytes(data))["session_id"])
    return None
