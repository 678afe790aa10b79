"""The threads being watched, and the chains of replies that their requests continue."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from context_guard.core.meter import Meter
from context_guard.core.model import Makeup, Request
from context_guard.core.policy import Level, Policy

IDLE_SECONDS = 6 * 3600
MOST_THREADS = 2000
_MOST_LINKS = 4000
_PRUNE_EVERY = 60


@dataclass(slots=True)
class Thread:
    """Stored as JSON under these field names: add fields with defaults, and rename none."""

    host: str
    id: str
    seen_at: float = 0.0
    model: str = ""
    generation: int | None = None
    level: Level = Level.OK
    last_reply: str = ""
    fit_target: int | None = None
    """Set once a fitted compaction has been rejected too."""
    meter: Meter = field(default_factory=Meter)
    policy: Policy = field(default_factory=Policy)


class Link(NamedTuple):
    """What the backend holds under a reply's id."""

    thread: str
    items: Makeup
    uncertain: bool


class Threads:
    def __init__(self) -> None:
        self._threads: OrderedDict[tuple[str, str], Thread] = OrderedDict()
        self._links: OrderedDict[tuple[str, str], Link] = OrderedDict()
        self._pruned_at = 0.0

    def __len__(self) -> int:
        return len(self._threads)

    def find(self, host: str, id: str) -> Thread | None:
        return self._threads.get((host, id))

    def touch(self, host: str, id: str, now: float) -> Thread:
        self._prune(now)
        thread = self.find(host, id) or Thread(host, id)
        thread.seen_at = now
        self._keep(thread)
        return thread

    def adopt(self, thread: Thread) -> None:
        """Take over a stored thread, unless this guard has seen it since."""
        known = self.find(thread.host, thread.id)
        if known is None or known.seen_at < thread.seen_at:
            self._keep(thread)
            self.link(thread.host, thread.last_reply, Link(thread.id, thread.meter.history, True))

    def link(self, host: str, reply: str, link: Link) -> None:
        if reply:
            self._links[host, reply] = link
            if len(self._links) > _MOST_LINKS:
                self._links.popitem(last=False)

    def parent_of(self, request: Request) -> Link | None:
        return self._links.get((request.host, request.content.parent or ""))

    def _keep(self, thread: Thread) -> None:
        key = thread.host, thread.id
        self._threads[key] = thread
        self._threads.move_to_end(key)
        if len(self._threads) > MOST_THREADS:
            self._threads.popitem(last=False)

    def _prune(self, now: float) -> None:
        if now - self._pruned_at >= _PRUNE_EVERY:
            self._pruned_at = now
            for key in [k for k, t in self._threads.items() if now - t.seen_at > IDLE_SECONDS]:
                del self._threads[key]
