"""Opening the file, and the guard's queries. Blocking, so the proxy uses it from a thread."""

import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from context_guard.core.thread import Thread
from context_guard.core.threads import MOST_THREADS
from context_guard.core.windows import Basis, Fact, Facts, Scope
from context_guard.store.formats import APPLICATION_ID, VERSION, migrate
from context_guard.store.ledger import Entry
from context_guard.store.thread_state import Snapshot

KEEP_SECONDS = 30 * 24 * 3600

_BUSY_SECONDS = 2


class Unusable(sqlite3.DatabaseError):
    """The file is not one that this release may write to."""


class Database:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        if not read_only and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite gives its -wal and -shm files the mode of this one.
            os.close(os.open(path, os.O_CREAT, 0o600))
        uri = f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rw'}"
        self.connection = sqlite3.connect(uri, _BUSY_SECONDS, uri=True, check_same_thread=False)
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
        self.connection.close()

    def check(self) -> None:
        if self._pragma("quick_check(1)") != "ok":
            raise Unusable("it is corrupt")

    def salt(self, if_none: bytes) -> bytes:
        if not self.connection.execute("SELECT * FROM salt").fetchone():
            with self.connection as db:
                db.execute("INSERT INTO salt VALUES (?)", (if_none,))
        return bytes(self.connection.execute("SELECT * FROM salt ORDER BY rowid").fetchone()[0])

    def others_writes(self) -> int:
        """A number that changes whenever another process has written."""
        return int(self._pragma("data_version"))

    def write(self, entries: Iterable[Entry], threads: Iterable[Snapshot], windows: Facts) -> None:
        with self.connection as db:
            db.executemany(f"INSERT INTO ledger VALUES ({_slots(len(Entry._fields))})", entries)
            db.executemany(
                "INSERT INTO threads VALUES (?, ?, ?, ?) ON CONFLICT (host, id) DO UPDATE"
                " SET at = excluded.at, state = excluded.state WHERE excluded.at >= at",
                threads,
            )
            for (scope, slot), fact in windows.items():
                key = *scope, *slot
                if fact:
                    db.execute(f"REPLACE INTO windows VALUES ({_slots(9)})", (*key, *fact))
                else:
                    columns = "host, model, long_context, account, basis, thread"
                    db.execute(f"DELETE FROM windows WHERE ({columns}) = ({_slots(6)})", key)

    def expire(self, now: float) -> None:
        with self.connection as db:
            for table in ("ledger", "threads", "windows"):
                db.execute(f"DELETE FROM {table} WHERE at < ?", (now - KEEP_SECONDS,))

    def windows(self) -> Facts:
        return {
            (Scope(host, model, bool(long_context), account), (Basis(basis), thread)): Fact(*fact)
            for host, model, long_context, account, basis, thread, *fact in self.connection.execute(
                "SELECT * FROM windows ORDER BY at"
            )
        }

    def threads(self, since: float) -> list[Thread]:
        query = "SELECT * FROM threads WHERE at > ? ORDER BY at DESC LIMIT ?"
        rows = self.connection.execute(query, (since, MOST_THREADS)).fetchall()
        return [Snapshot(*row).thread() for row in reversed(rows)]

    def ledger(self, since: float) -> list[Entry]:
        rows = self.connection.execute(
            "SELECT * FROM ledger WHERE at > ? ORDER BY at, rowid", (since,)
        )
        return [Entry(*row) for row in rows]

    def _prepare(self, *, read_only: bool) -> None:
        # One statement, so that another proxy creating the file is seen wholly or not at all.
        application, version, tables = self.connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and tables:
            raise Unusable("it is another program's database")
        if version > VERSION:
            raise Unusable(
                f"it is in format {version}, from a newer ctxguard; this one reads {VERSION}"
            )
        if read_only:
            if version < VERSION:  # Only a guard migrates the file. A command reads a copy.
                copy = sqlite3.connect(":memory:")
                self.connection.backup(copy)
                self.connection.close()
                self.connection = copy
                migrate(copy)
            return
        self.check()
        self._pragma("journal_mode = WAL")
        self.connection.execute("PRAGMA synchronous = NORMAL")
        if version < VERSION:
            migrate(self.connection)

    def _pragma(self, text: str) -> str:
        return str(self.connection.execute(f"PRAGMA {text}").fetchone()[0])


def _slots(count: int) -> str:
    return ", ".join("?" * count)
