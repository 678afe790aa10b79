"""The file's formats. A new file takes every step, so there is one way to reach each version."""

import json
import sqlite3
from collections.abc import Callable
from typing import Any

APPLICATION_ID = int.from_bytes(b"ctxg")


def _format_1(db: sqlite3.Connection) -> None:
    _run(
        db,
        f"""
        CREATE TABLE windows (
            host TEXT, model TEXT, long_context INTEGER, basis TEXT, thread TEXT,
            tokens INTEGER, at REAL, ceiling INTEGER,
            PRIMARY KEY (host, model, long_context, basis, thread)
        );
        CREATE TABLE threads (host TEXT, id TEXT, at REAL, state TEXT, PRIMARY KEY (host, id));
        CREATE TABLE ledger (
            at REAL, host TEXT, thread TEXT, client TEXT, model TEXT, kind TEXT,
            tokens INTEGER, tokens_after INTEGER, input_tokens INTEGER, output_tokens INTEGER,
            window INTEGER, window_source TEXT,
            instructions INTEGER, messages INTEGER, tool_output INTEGER, reasoning INTEGER,
            images INTEGER, soft_percent REAL, hard_percent REAL, level TEXT, action TEXT,
            outcome TEXT
        );
        CREATE INDEX threads_by_time ON threads (at);
        CREATE INDEX ledger_by_time ON ledger (at);
        PRAGMA application_id = {APPLICATION_ID}
        """,
    )


def _format_2(db: sqlite3.Connection) -> None:
    """Windows belong to accounts, the ledger says what was cut and why, and threads are flat."""
    _run(
        db,
        """
        ALTER TABLE windows RENAME TO windows_1;
        CREATE TABLE windows (
            host TEXT, model TEXT, long_context INTEGER, account TEXT, basis TEXT, thread TEXT,
            tokens INTEGER, at REAL, ceiling INTEGER,
            PRIMARY KEY (host, model, long_context, account, basis, thread)
        );
        INSERT INTO windows
            SELECT host, model, long_context, '', basis, thread, tokens, at, ceiling FROM windows_1;
        DROP TABLE windows_1;
        ALTER TABLE ledger ADD COLUMN shortened INTEGER DEFAULT 0;
        ALTER TABLE ledger ADD COLUMN reason TEXT DEFAULT '';
        CREATE TABLE salt (value BLOB)
        """,
    )
    _rewrite_threads(db, _thread_2)


def _thread_2(old: dict[str, dict[str, object]]) -> dict[str, object]:
    meter, policy = old["meter"], old["policy"]
    refused = meter["rejected"]
    return {
        **{key: old[key] for key in ("model", "generation", "level", "last_reply")},
        **{key: meter[key] for key in ("history", "estimate", "anchor", "as_of", "measured")},
        **{key: policy[key] for key in ("mark", "marked_under", "cues", "retries", "futile")},
        "phase": "shrunk" if policy["shrank"] else "answered" if policy["held"] else "sent",
        "ask": "ignored" if policy["cue_ignored"] else "cued" if policy["cue_pending"] else "none",
        "limits": {"tokens": [refused - 1, False, bool(old["fit_target"]), True, False]}
        if isinstance(refused, int) and refused
        else {},
    }


def _format_3(db: sqlite3.Connection) -> None:
    """Thresholds may be in tokens, and the commands look up single threads."""
    _run(
        db,
        """
        ALTER TABLE ledger ADD COLUMN soft_tokens INTEGER;
        ALTER TABLE ledger ADD COLUMN hard_tokens INTEGER;
        CREATE INDEX ledger_by_thread ON ledger (thread, at)
        """,
    )


def _format_4(db: sqlite3.Connection) -> None:
    """The ledger explains rescues. Lessons belong to an account, and changes name a place.

    Neither is known of the old ones until the thread's next request shows them.
    """
    db.execute("ALTER TABLE ledger ADD COLUMN details TEXT DEFAULT ''")
    _rewrite_threads(db, _thread_4)


def _thread_4(old: dict[str, Any]) -> dict[str, Any]:
    lessons = {"limits": old.pop("limits"), "by_content": old.pop("changes", [])}
    return old | {"lessons": {"": lessons}}


_STEPS = _format_1, _format_2, _format_3, _format_4
VERSION = len(_STEPS)


def migrate(db: sqlite3.Connection) -> None:
    """In one transaction, so that another guard sees the file wholly old or wholly new."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        for number, step in enumerate(_STEPS[version:], version + 1):
            step(db)
            db.execute(f"PRAGMA user_version = {number}")


def _rewrite_threads(db: sqlite3.Connection, rewrite: Callable[[Any], object]) -> None:
    for row, state in db.execute("SELECT rowid, state FROM threads").fetchall():
        new = json.dumps(rewrite(json.loads(state)))
        db.execute("UPDATE threads SET state = ? WHERE rowid = ?", (new, row))


def _run(db: sqlite3.Connection, script: str) -> None:
    for statement in script.split(";"):  # `executescript` would end the transaction.
        db.execute(statement)
