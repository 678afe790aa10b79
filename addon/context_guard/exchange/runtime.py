"""The guard together with its clock, its settings, its memory and its store."""

import asyncio
import secrets
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

from context_guard.apis import wire
from context_guard.apis.base import Api, Head
from context_guard.apis.bodies import Bodies
from context_guard.apis.body import Body
from context_guard.apis.catalog import read_catalog
from context_guard.clients.program import Program
from context_guard.core.guard import Guard
from context_guard.core.model import Kind, Labels, Reply
from context_guard.core.reasons import Reason
from context_guard.core.thread import Thread
from context_guard.core.threads import MOST_THREADS
from context_guard.core.verdict import Verdict
from context_guard.core.windows import EVERYONE, Scope
from context_guard.display.overview import Overview
from context_guard.exchange import accounts, log
from context_guard.exchange.keeper import Keeper
from context_guard.settings.model import Settings
from context_guard.settings.table import bundled_table
from context_guard.shortening import Shortener
from context_guard.store.background import Store
from context_guard.store.ledger import Entry

Result = TypeVar("Result")

_MOST_WARNINGS = 200
_MOST_EVENTS = 20
# One, so that the event loop competes with no more than that for the interpreter.
_WORKER = ThreadPoolExecutor(1, "ctxguard worker")


async def in_worker_if_large(size: int, work: Callable[[], Result]) -> Result:
    """Work on a large body is done in a thread, so that other streams keep moving."""
    return work() if size < wire.LARGE_BYTES else await in_worker(work)


async def in_worker(work: Callable[[], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(_WORKER, work)


class Runtime:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.store: Store | None = None
        self.on_entry: Callable[[Entry], None] = lambda _: None
        self.on_warning: Callable[[str], None] = lambda _: None
        """Told of what the user should know, even with the log out of sight."""
        self.on_compacted: Callable[[Thread], None] = lambda _: None
        """Told of each compaction that the guard asked for."""
        self.uncued: set[Program] = set()
        """Agents whose own settings forbid them to compact by themselves."""
        self.program: Program | None = None
        """The agent that `ctxguard run` started, if it knows that one."""
        self.labels = Labels()
        """Where `ctxguard run` was started, if it was."""
        self.dry_run = False
        """Log every decision and carry out none."""
        self.shortener = Shortener()
        self.guard = Guard(bundled_table(), settings.thresholds_for, self.shortener.preview)
        self.keeper = Keeper()
        self.salt = secrets.token_bytes(16)
        """For hashing API keys. A store has its own, which then takes over."""
        self.bodies = Bodies()
        self._overviews: dict[tuple[str, str], Overview] = {}
        self._warned: set[Hashable] = set()
        self.apply(settings)

    def apply(self, settings: Settings) -> None:
        self.settings = settings
        self.guard.thresholds_for = lru_cache(settings.thresholds_for)
        self.guard.windows.overrides = settings.windows

    async def read(self, api: Api, head: Head, data: bytes) -> Body:
        return await in_worker_if_large(len(data), lambda: self.bodies.read(api, head, data))

    def catch_up(self) -> None:
        if self.store and (news := self.store.news()):
            self.salt = news.salt or self.salt
            self.guard.windows.apply(news.windows)
            for thread in news.threads.values():
                self.guard.threads.adopt(thread)

    def account_of(self, head: Head) -> str:
        return accounts.account_of(head, self.salt)

    def on_reply(self, verdict: Verdict, reply: Reply) -> None:
        request, believed, now = verdict.request, verdict.window, self.clock()
        if truncated := self.guard.on_reply(verdict, reply, now):
            text = log.truncated(request, truncated.window)
            if self.warn_once(("truncated", request.host, request.model), text):
                self.on_warning(text)
        if request.kind is Kind.COMPACTION and verdict.asked_for and request.origin.habits:
            self.on_compacted(self.guard.thread_of(verdict))
        if reply.context and believed and reply.context.input > believed.tokens:
            window = self.guard.windows.resolve(request, verdict.thread_id, now)
            if window != believed:
                text = log.wrong_window(request.model, reply.context.input, window)
                self.warn_once(("wrong", Scope.of(request)), text)

    def on_rejection(self, verdict: Verdict) -> None:
        reason = verdict.decision.reason
        log.rejected(verdict, verdict.rejection.message if verdict.rejection else "")
        if reason in (Reason.SEALED_SUMMARY, Reason.SIGNED):
            self.on_warning(f"a request was rejected: {reason}.")

    def check_budget(self, verdict: Verdict) -> None:
        problem = log.budget_problem(verdict)
        if problem and self.warn_once(problem, problem):
            self.on_warning(problem)

    def overview_of(self, thread: Thread) -> Overview:
        """Since this guard started."""
        return self._overviews.get((thread.host, thread.id)) or Overview()

    def record(self, entry: Entry, thread: Thread) -> None:
        self.on_entry(entry)
        key = thread.host, thread.id
        self._overviews[key] = overview = self._overviews.pop(key, None) or Overview(_MOST_EVENTS)
        overview.add(entry)
        if len(self._overviews) > MOST_THREADS:
            del self._overviews[next(iter(self._overviews))]
        self._save([entry], [] if entry.kind == Kind.SIDE else [thread])

    def read_catalog(self, head: Head, body: bytes) -> None:
        self.catch_up()
        account = self.account_of(head) if accounts.credential(head) else EVERYONE
        models = read_catalog(wire.parse(body), bundled_table())
        self.guard.windows.on_catalog(head.host, account, models, self.clock())
        self._save([], [])

    def warn_once(self, key: Hashable, text: str) -> bool:
        if is_news := key not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(key)
            log.logger.warning(f"ctxguard: {text}")
        return is_news

    def _save(self, entries: list[Entry], threads: list[Thread]) -> None:
        windows = self.guard.windows.take_news()
        if self.store:
            self.store.save(entries, threads, windows)
