"""The file's format, and every query on it. Blocking, so the proxy uses it from a thread."""

import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from context_guard.core.threads import MOST_THREADS, Thread
from context_guard.core.windows import Basis, Changes, Fact, Scope
from context_guard.store.ledger import Entry

VERSION = 1
KEEP_SECONDS = 30 * 24 * 3600

_APPLICATION_ID = int.from_bytes(b"ctxg")
_BUSY_SECONDS = 2
_THREAD = TypeAdapter(Thread)
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS windows (
        host TEXT, model TEXT, long_context INTEGER, basis TEXT, thread TEXT,
        tokens INTEGER, at REAL, ceiling INTEGER,
        PRIMARY KEY (host, model, long_context, basis, thread)
    );
    CREATE TABLE IF NOT EXISTS threads (
        host TEXT, id TEXT, at REAL, state TEXT,
        PRIMARY KEY (host, id)
    );
    CREATE TABLE IF NOT EXISTS ledger (
        at REAL, host TEXT, thread TEXT, client TEXT, model TEXT, kind TEXT,
        tokens INTEGER, tokens_after INTEGER, input_tokens INTEGER, output_tokens INTEGER,
        window INTEGER, window_source TEXT,
        instructions INTEGER, messages INTEGER, tool_output INTEGER, reasoning INTEGER,
        images INTEGER, soft_percent REAL, hard_percent REAL, level TEXT, action TEXT, outcome TEXT
    );
    CREATE INDEX IF NOT EXISTS threads_by_time ON threads (at);
    CREATE INDEX IF NOT EXISTS ledger_by_time ON ledger (at);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
"""


class Unusable(sqlite3.DatabaseError):
    """The file is not one that this release may write to."""


class Database:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        if not read_only and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite gives its -wal and -shm files the mode of this one.
            os.close(os.open(path, os.O_CREAT, 0o600))
        uri = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rw'}"
        self._db = sqlite3.connect(uri, _BUSY_SECONDS, uri=True, check_same_thread=False)
        try:
            self._prepare(read_only=read_only)
        except sqlite3.Error:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def check(self) -> None:
        if self._pragma("quick_check(1)") != "ok":
            raise Unusable("it is corrupt")

    def others_writes(self) -> int:
        """A number that changes whenever another process has written."""
        return int(self._pragma("data_version"))

    def write(self, entries: Iterable[Entry], threads: Iterable[Thread], windows: Changes) -> None:
        with self._db as db:
            db.executemany(f"INSERT INTO ledger VALUES ({_slots(len(Entry._fields))})", entries)
            db.executemany(
                "INSERT INTO threads VALUES (?, ?, ?, ?) ON CONFLICT (host, id) DO UPDATE"
                " SET at = excluded.at, state = excluded.state WHERE excluded.at >= at",
                ((t.host, t.id, t.seen_at, _THREAD.dump_json(t).decode()) for t in threads),
            )
            for (scope, slot), fact in windows.items():
                key = *scope, *slot
                if fact:
                    db.execute(f"REPLACE INTO windows VALUES ({_slots(8)})", (*key, *fact))
                else:
                    columns = "host, model, long_context, basis, thread"
                    db.execute(f"DELETE FROM windows WHERE ({columns}) = ({_slots(5)})", key)

    def expire(self, now: float) -> None:
        with self._db as db:
            for table in ("ledger", "threads", "windows"):
                db.execute(f"DELETE FROM {table} WHERE at < ?", (now - KEEP_SECONDS,))

    def windows(self) -> Changes:
        return {
            (Scope(host, model, bool(long_context)), (Basis(basis), thread)): Fact(*fact)
            for host, model, long_context, basis, thread, *fact in self._db.execute(
                "SELECT * FROM windows ORDER BY at"
            )
        }

    def threads(self, since: float) -> list[Thread]:
        query = "SELECT state FROM threads WHERE at > ? ORDER BY at DESC LIMIT ?"
        rows = self._db.execute(query, (since, MOST_THREADS)).fetchall()
        return [_THREAD.validate_json(state) for (state,) in reversed(rows)]

    def ledger(self, since: float) -> list[Entry]:
        rows = self._db.execute("SELECT * FROM ledger WHERE at > ? ORDER BY at, rowid", (since,))
        return [Entry(*row) for row in rows]

    def _prepare(self, *, read_only: bool) -> None:
        # One statement, so that another proxy creating the file is seen wholly or not at all.
        application, version, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != _APPLICATION_ID and tables:
            raise Unusable("it is another program's database")
        if version > VERSION:
            raise Unusable(
                f"it is in format {version}, from a newer ctxguard; this one reads {VERSION}"
            )
        if read_only:
            return
        self.check()
        self._pragma("journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        if not tables:
            self._db.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")

    def _pragma(self, text: str) -> str:
        return str(self._db.execute(f"PRAGMA {text}").fetchone()[0])


def _slots(count: int) -> str:
    return ", ".join("?" * count)
