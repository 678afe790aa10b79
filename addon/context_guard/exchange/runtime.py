"""The guard together with its clock, its settings and its store."""

import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from context_guard.apis import wire
from context_guard.apis.catalog import read_catalog
from context_guard.core.guard import Guard
from context_guard.core.model import Kind
from context_guard.core.policy import Action
from context_guard.core.threads import Thread
from context_guard.exchange.log import logger
from context_guard.settings.model import Settings
from context_guard.settings.table import bundled_table
from context_guard.store.background import Store
from context_guard.store.ledger import Entry

_MOST_WARNINGS = 200


@dataclass
class Totals:
    """What has passed since the start."""

    requests: int = 0
    peak: Entry | None = None
    interventions: Counter[str] = field(default_factory=Counter)

    def count(self, entry: Entry) -> None:
        self.requests += 1
        if entry.action != Action.FORWARD:
            self.interventions[entry.action] += 1
        if entry.kind != Kind.SIDE:
            self.peak = max(self.peak or entry, entry, key=lambda e: (e.percent or 0, e.tokens))


class Runtime:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.store: Store | None = None
        self.totals = Totals()
        self.dry_run = False
        """Log every decision and carry out none."""
        self.guard = Guard(bundled_table(), settings.rules)
        self._warned: set[Hashable] = set()
        self.apply(settings)

    def apply(self, settings: Settings) -> None:
        self.settings = settings
        self.guard.rules = settings.rules
        self.guard.windows.overrides = settings.windows

    def catch_up(self) -> None:
        if self.store and (news := self.store.news()):
            self.guard.windows.apply(news.windows)
            for thread in news.threads.values():
                self.guard.threads.adopt(thread)

    def record(self, entry: Entry, thread: Thread) -> None:
        self.totals.count(entry)
        self._save([entry], [] if entry.kind == Kind.SIDE else [thread])

    def read_catalog(self, host: str, body: bytes) -> None:
        self.catch_up()
        self.guard.windows.on_catalog(host, read_catalog(wire.parse(body)), self.clock())
        self._save([], [])

    def warn_once(self, key: Hashable, text: str) -> None:
        if key not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(key)
            logger.warning(f"ctxguard: {text}")

    def _save(self, entries: list[Entry], threads: list[Thread]) -> None:
        windows = self.guard.windows.take_changes()
        if self.store:
            self.store.save(entries, threads, windows)
