"""Finding the thread that a person means. These queries suit every format, with no migration."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any

RUN_VARIABLE = "CONTEXT_GUARD_RUN"
"""Set by `ctxguard run`. It is no setting, and so stays clear of their prefix."""

Row = dict[str, Any]

_FOLDER, _LABEL, _RUN, _PARENT, _AGENT = (
    f"coalesce(json_extract(state, '$.labels.{key}'), json_extract(state, '$.{key}'), '')"
    for key in ("folder", "label", "run", "parent", "agent")
)
_PLACED = f":name IN ({_LABEL}, {_FOLDER}) OR substr({_FOLDER}, -length(:name) - 1) = '/' || :name"
_PART_OF_ID = ":name IN (substr(thread, 1, length(:name)), substr(thread, -length(:name)))"
NAMED = f"({_PART_OF_ID} OR thread IN (SELECT id FROM threads WHERE {_PLACED}))"
"""The ledger's rows for a `:name`: an id, its start or end, a label or a folder."""

_MOST_SEARCHED = 2000


def named(db: sqlite3.Connection, name: str) -> str | None:
    return (
        _latest_in_ledger(db, "thread = :name", name)
        or _latest_main(db, _PLACED, name)
        or _latest_in_ledger(db, _PART_OF_ID, name)
    )


def nearest(db: sqlite3.Connection, environ: Mapping[str, str], folder: Path) -> str | None:
    """The latest of this run; outside a run, of this folder or one above, or else of none known."""
    if run := environ.get(RUN_VARIABLE):
        return _latest_main(db, f"{_RUN} = :name", run)
    within = f"{_FOLDER} != '' AND instr(:name || '/', {_FOLDER} || '/') = 1"
    return _latest_main(db, within, str(folder), f"length({_FOLDER}) DESC") or _latest_main(
        db, f"{_FOLDER} = :name", ""
    )


def latest_of_agent(db: sqlite3.Connection, command: str) -> str | None:
    return _latest_main(db, f"{_AGENT} = :name", command)


def latest(db: sqlite3.Connection) -> str | None:
    return _latest_in_ledger(db, "true", "")


def last_row(db: sqlite3.Connection, thread: str, *, stepped_in: bool = False) -> Row | None:
    rows = db.execute(
        "SELECT * FROM ledger WHERE thread = ? AND kind != 'side'"
        " AND (action != 'forward' OR NOT ?) ORDER BY at DESC LIMIT 1",
        (thread, stepped_in),
    )
    return next(
        (dict(zip((c[0] for c in rows.description), row, strict=True)) for row in rows), None
    )


def _latest_in_ledger(db: sqlite3.Connection, condition: str, name: str) -> str | None:
    query = f"SELECT thread FROM ledger WHERE kind != 'side' AND {condition} ORDER BY at DESC"
    return _first(db, query, name)


def _latest_main(
    db: sqlite3.Connection, condition: str, name: str, best: str = "NULL"
) -> str | None:
    recent = f"SELECT * FROM threads ORDER BY at DESC LIMIT {_MOST_SEARCHED}"
    query = f"SELECT id FROM ({recent}) WHERE ({condition}) AND {_PARENT} = ''"
    return _first(db, f"{query} ORDER BY {best}, at DESC", name)


def _first(db: sqlite3.Connection, query: str, name: str) -> str | None:
    row = db.execute(f"{query} LIMIT 1", {"name": name}).fetchone()
    return str(row[0]) if row else None
