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


def _format_5(db: sqlite3.Connection) -> None:
    """The ledger has what a budget needs. Threads mirror their classes, and hold no cuts."""
    _run(
        db,
        """
        ALTER TABLE ledger ADD COLUMN cached_tokens INTEGER;
        ALTER TABLE ledger ADD COLUMN budget INTEGER;
        ALTER TABLE ledger ADD COLUMN mode TEXT DEFAULT '';
        ALTER TABLE ledger ADD COLUMN rescued INTEGER DEFAULT 0;
        UPDATE ledger SET rescued = 1 WHERE shortened > 0
        """,
    )
    _rewrite_threads(db, _thread_5)


def _thread_5(old: dict[str, Any]) -> dict[str, Any]:
    def some(*keys: str) -> dict[str, Any]:
        return {key: old[key] for key in keys if key in old}

    anchor, lessons = old["anchor"] and [*old["anchor"], old.get("anchor_reply", 0)], old["lessons"]
    stop = {"last_stop_percent": old["mark"], "measured_against": old["marked_under"]}
    signs = "was_shortened", "by_content"
    return some(
        "model", "generation", "level", "last_reply", "had_tools", "owes_recall", "owner"
    ) | {
        "history_hash": int(old.get("trace", "0"), 16),
        "summary_line_hash": int(old.get("quote", "0"), 16),
        "was_shortened": any(own.get(sign) for own in lessons.values() for sign in signs),
        "text_only_recall": any(own.get("text_only_recall") for own in lessons.values()),
        "labels": some("folder", "label", "run", "parent"),
        "by_tool": some("definitions", "outputs", "largest"),
        "meter": some("history", "estimate", "as_of", "measured") | {"anchor": anchor},
        "progress": some("phase", "ask", "cues", "futile", "turns") | stop,
        "lessons": {
            f"{account} {old['model']}": _lessons_5(own, old) for account, own in lessons.items()
        },
    }


def _lessons_5(old: dict[str, Any], thread: dict[str, Any]) -> dict[str, Any]:
    """A limit that no refusal stated was forgotten once the cuts that it led to had been made."""
    sizes = old.get("needed_above", {})
    if old.get("by_content") and not sizes:
        sizes = {"tokens": thread["estimate"] - 1}
    limits = {unit: [unit, size, 10**9, 0.85] for unit, size in sizes.items()}
    pending = []
    for unit, (size, stated, _, is_pending, for_compactions) in old["limits"].items():
        share = (
            1 if unit not in ("tokens", "tokens per minute", "bytes") else 0.95 if stated else 0.85
        )
        limit = [unit, size, 10**9, share, 4, size if stated else None]
        if for_compactions or unit in ("tools", "stale reasoning"):
            continue
        if is_pending:
            pending.append(limit)
        else:
            limits[unit] = limit
    own = {key: old[key] for key in ("refused_at_reply", "falls_back") if key in old}
    return own | {"limits": [*limits.values()], "pending": pending}


_STEPS = _format_1, _format_2, _format_3, _format_4, _format_5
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
