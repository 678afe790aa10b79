"""Keeps the file and the guard in step from a thread, so that no stream ever waits for the disk."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Generic, TypeVar

from context_guard.core.thread import Thread
from context_guard.core.threads import IDLE_SECONDS, MOST_THREADS
from context_guard.core.windows import Facts
from context_guard.store.database import Database
from context_guard.store.ledger import Entry
from context_guard.store.thread_state import Snapshot

logger = logging.getLogger(__name__)

_SYNC_SECONDS = 1
_EXPIRE_SECONDS = 3600
_MOST_WAITING = 10_000
# Another proxy's row carries the time of the request, and reaches the file a little later.
_OTHERS_LAG_SECONDS = 30

State = TypeVar("State", Thread, Snapshot)


class Batch(Generic[State]):
    """Changes on their way to the file, or from it. Bounded, since either end may be stuck."""

    def __init__(self) -> None:
        self.entries: deque[Entry] = deque(maxlen=_MOST_WAITING)
        self.threads: dict[tuple[str, str], State] = {}
        self.windows: Facts = {}
        self.salt = b""

    def __bool__(self) -> bool:
        return bool(self.entries or self.threads or self.windows or self.salt)

    def add(self, entries: Iterable[Entry], threads: Iterable[State], windows: Facts) -> None:
        self.entries.extend(entries)
        self.threads.update(((thread.host, thread.id), thread) for thread in threads)
        self.windows.update(windows)
        while len(self.threads) > MOST_THREADS:
            del self.threads[next(iter(self.threads))]
        while len(self.windows) > _MOST_WAITING:
            del self.windows[next(iter(self.windows))]


class Store:
    def __init__(self, path: Path, salt: bytes, *, threads_since: float = 0) -> None:
        self.path, self._salt = path, salt
        self._inode = 0
        self._lock = threading.Lock()
        self._outgoing, self._unwritten = Batch[Snapshot](), Batch[Snapshot]()
        self._incoming = Batch[Thread]()
        self._database: Database | None = None
        self._windows_on_file: Facts = {}
        self._others_writes: int | None = None
        self._threads_since = max(threads_since, time.time() - IDLE_SECONDS)
        self._expired_at = 0.0
        self._warned = False
        self._stopping, self._wanted = threading.Event(), threading.Event()
        self._worker = threading.Thread(target=self._run, name="ctxguard store", daemon=True)
        self._loaded = threading.Event()
        self._worker.start()

    def wait_until_loaded(self) -> None:
        self._loaded.wait()

    def save(self, entries: Iterable[Entry], threads: Iterable[Thread], windows: Facts) -> None:
        snapshots = [*map(Snapshot.of, threads)]
        with self._lock:
            self._outgoing.add(entries, snapshots, windows)
            if self._outgoing.threads:
                self._wanted.set()

    def news(self) -> Batch[Thread] | None:
        """What was on file at the start, and what other processes have written since."""
        if not self._incoming:
            return None
        with self._lock:
            news, self._incoming = self._incoming, Batch()
        return news

    def close(self) -> None:
        self._stopping.set()
        self._wanted.set()
        self._worker.join()

    def _run(self) -> None:
        usable = self._try_sync()
        self._loaded.set()
        while usable:
            # A turn after a lull is written at once, since a status line is about to ask for it.
            wanted = self._wanted.wait(_SYNC_SECONDS)
            self._wanted.clear()
            stopping = self._stopping.is_set()
            usable = self._try_sync() and not stopping
            if usable and wanted and self._stopping.wait(_SYNC_SECONDS):
                self._wanted.set()
        if self._database:
            self._database.close()

    def _try_sync(self) -> bool:
        """False if the file must not be touched again. A lock or a full disk may pass."""
        try:
            self._sync()
        except Exception as error:
            if not self._warned:
                self._warned = True
                logger.warning(
                    f"ctxguard: cannot use {self.path}: {error}. "
                    "It is left as it is, and the guard goes on from memory."
                )
            return isinstance(error, sqlite3.OperationalError | OSError)
        return True

    def _sync(self) -> None:
        database, now = self._open(), time.time()
        if (writes := database.others_writes()) != self._others_writes:
            self._read(database, now)
            self._others_writes = writes

        with self._lock:
            batch, self._outgoing = self._outgoing, Batch()
        self._unwritten.add(batch.entries, batch.threads.values(), batch.windows)
        if batch := self._unwritten:
            database.write(batch.entries, batch.threads.values(), batch.windows)
            self._windows_on_file = {
                key: fact for key, fact in (self._windows_on_file | batch.windows).items() if fact
            }
            self._unwritten = Batch()

        if now - self._expired_at > _EXPIRE_SECONDS:
            database.expire(now)
            self._expired_at = now

    def _open(self) -> Database:
        if self._database and not (self.path.exists() and self.path.stat().st_ino == self._inode):
            logger.warning(f"ctxguard: {self.path} was deleted or replaced. Going on in a new one.")
            self._database.close()
            self._database = self._others_writes = None
            self._unwritten.windows = self._windows_on_file | self._unwritten.windows
            self._windows_on_file = {}
        if self._database is None:
            database = Database(self.path)
            self._salt = database.salt(if_none=self._salt)
            self._database, self._inode = database, self.path.stat().st_ino
            with self._lock:
                self._incoming.salt = self._salt
        return self._database

    def _read(self, database: Database, now: float) -> None:
        before, windows = self._windows_on_file, database.windows()
        changed = {k: windows.get(k) for k in before | windows if before.get(k) != windows.get(k)}
        threads = database.threads(self._threads_since)
        with self._lock:
            self._incoming.add((), threads, changed)
        self._windows_on_file = windows
        self._threads_since = max(self._threads_since, now - _OTHERS_LAG_SECONDS)
