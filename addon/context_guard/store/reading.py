"""What the commands ask of the ledger, which may have a million rows."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from context_guard.core.thread import Thread
from context_guard.store import lookup
from context_guard.store.ledger import Entry
from context_guard.store.thread_state import Snapshot


class Summary(NamedTuple):
    """One thread's rows, added up."""

    host: str
    thread: str
    last_at: float
    requests: int
    tokens_sent: int
    peak: int | None
    """None if all were side requests."""
    interventions: int
    compactions: int
    rescued: int
    """Requests that were answered only thanks to the guard."""
    helped: int
    """Requests that were turned down, and that the guard answered in the backend's place."""
    died: bool

    @property
    def saved(self) -> bool:
        return bool(self.rescued or self.helped) and not self.died


# These are the rules of `Entry` and `Overview`, for a million rows at a time.
_TURNED_DOWN = "outcome IN ('overflow', 'rejected')"
_DEAD_END = f"(action = 'overflow' OR action = 'forward' AND {_TURNED_DOWN})"
_SUMS = f"""
    host, thread, max(at), sum(kind != 'side'),
    sum(iif(outcome = 'held', 0, ifnull(nullif(input_tokens, 0), tokens))),
    max(iif(kind = 'side', NULL, max(tokens, tokens_after))),
    sum(action != 'forward'),
    sum(kind = 'compaction' AND outcome = 'ok'),
    sum(rescued AND outcome = 'ok' AND kind != 'side'),
    sum({_TURNED_DOWN} AND action != 'forward'),
    max(iif(kind != 'side' AND {_DEAD_END}, at, 0))
        > max(iif(kind != 'side' AND outcome = 'ok', at, 0))
"""


def summaries(db: sqlite3.Connection, since: float, name: str | None) -> Iterator[Summary]:
    # One scan and a sort are faster than visiting every row through an index.
    query = f"SELECT {_SUMS} FROM ledger NOT INDEXED WHERE at > :since"
    query += f" AND {lookup.NAMED if name else 'true'} GROUP BY thread, host"
    return map(Summary._make, db.execute(query, {"since": since, "name": name}))


def entries(
    db: sqlite3.Connection, host: str, thread: str, since: float, most: int = -1
) -> list[Entry]:
    """The latest of a thread's turns and compactions, oldest first."""
    rows = db.execute(
        "SELECT * FROM ledger WHERE thread = ? AND host = ? AND at > ? AND kind != 'side'"
        " ORDER BY at DESC, rowid DESC LIMIT ?",
        (thread, host, since, most),
    )
    return [*map(Entry._make, rows)][::-1]


def thread(db: sqlite3.Connection, host: str, id: str) -> Thread:
    row = db.execute("SELECT * FROM threads WHERE host = ? AND id = ?", (host, id)).fetchone()
    return Snapshot(*row).thread() if row else Thread(host, id)


def active(db: sqlite3.Connection, since: float) -> list[tuple[str, str]]:
    """The host and id of each thread, the most recent first."""
    query = "SELECT host, thread FROM ledger WHERE at > ? AND kind != 'side'"
    return db.execute(f"{query} GROUP BY +thread, host ORDER BY max(at) DESC", (since,)).fetchall()


def clients(db: sqlite3.Connection) -> dict[tuple[str, str], str]:
    """For each host and model, the client that used it last."""
    rows = db.execute("SELECT host, model, client, max(at) FROM ledger GROUP BY host, model")
    return {(host, model): client for host, model, client, _ in rows}
