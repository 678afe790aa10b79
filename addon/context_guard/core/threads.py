"""The threads being watched, and how a request that names none finds its own."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from context_guard.core.contents import Contents
from context_guard.core.items import Makeup, Part
from context_guard.core.lessons import Lessons
from context_guard.core.meter import Meter
from context_guard.core.model import Kind, Place, Request
from context_guard.core.progress import Progress
from context_guard.core.rules import Level
from context_guard.core.truncation import Plateau
from context_guard.core.windows import EVERYONE

IDLE_SECONDS = 6 * 3600
MOST_THREADS = 2000
_MOST_LINKS = 4000
_MOST_ACCOUNTS = 20
_PRUNE_EVERY = 60
_TICK = 1e-4
# Clients clear old tool output, with the images in it, and leave reasoning out.
_CLEARED = Part.OUTPUT, Part.REASONING, Part.HOSTED, Part.IMAGE


@dataclass(slots=True)
class Thread:
    host: str
    id: str
    seen_at: float = 0.0
    model: str = ""
    generation: int | None = None
    level: Level = Level.OK
    had_tools: bool = False
    last_reply: str = ""
    awaiting: int = field(default=0, compare=False)
    """The key of the last turn's newest user message, until the model has answered that turn."""
    trace: int = 0
    """For a thread that no id names: a hash of its last request."""
    trace_before: int = field(default=0, compare=False)
    """Of the one before, negated. Only a compaction, which may lack the last step, seeks it."""
    quote: int = 0
    """For such a thread, a hash of a line of what may have been its summary."""
    owner: str = EVERYONE
    """For such a thread, the only account whose requests can continue it."""
    lessons: dict[str, Lessons] = field(default_factory=dict)
    """By account."""
    plateau: Plateau | None = None
    place: Place = Place()
    contents: Contents = Contents()
    meter: Meter = field(default_factory=Meter)
    progress: Progress = field(default_factory=Progress)

    @property
    def traces(self) -> list[tuple[str, int]]:
        return [(self.owner, hash) for hash in (self.trace, self.trace_before, self.quote) if hash]

    def lessons_of(self, account: str) -> Lessons:
        """Earlier releases stored lessons under no account. The first to come back gets those."""
        known = self.lessons.pop(account, None) or self.lessons.pop(EVERYONE, None)
        self.lessons[account] = known or Lessons()
        if len(self.lessons) > _MOST_ACCOUNTS:
            del self.lessons[next(iter(self.lessons))]
        return self.lessons[account]

    def forget_limits(self) -> None:
        self.plateau = None
        for lessons in self.lessons.values():
            lessons.limits = {}

    def touch(self, now: float) -> float:
        """The time, as one that never steps back for this thread."""
        self.seen_at = max(now, self.seen_at + _TICK)
        return self.seen_at


class Link(NamedTuple):
    """What the backend holds under a reply's id."""

    thread: str
    makeup: Makeup
    uncertain: bool
    contents: Contents
    removed: int = 0
    """The tokens that the guard took out of that history."""
    first_reply: bool = False


class Threads:
    def __init__(self) -> None:
        self._threads: OrderedDict[tuple[str, str], Thread] = OrderedDict()
        self._links: OrderedDict[tuple[str, str], Link] = OrderedDict()
        self._traced: dict[tuple[str, int], Thread] = {}
        self._pruned_at = 0.0

    def __len__(self) -> int:
        return len(self._threads)

    def find(self, host: str, id: str) -> Thread | None:
        return self._threads.get((host, id))

    def named(self, host: str, id: str, now: float) -> Thread:
        self._prune(now)
        thread = self.find(host, id) or Thread(host, id)
        self._keep(thread)
        return thread

    def traced(self, request: Request, now: float) -> Thread:
        """The thread whose last request, or summary, this one holds. Failing that, a new one."""
        self._prune(now)
        traces = _traces(request)
        compacts = request.kind is Kind.COMPACTION
        thread = (
            self._holding(request, reversed(traces[1:]))
            or self._holding(request, (-trace for trace in reversed(traces[1:]) if compacts))
            or self._holding(request, (traces[0] + quote for quote in request.origin.quotes()))
        )
        if thread is None:
            id = xxh3_64_hexdigest(f"{request.account} {traces[-1]} {now}".encode())
            thread = Thread(request.host, id)
        self._untrace(thread)
        thread.owner = request.account
        # The turn after a compaction that failed does not hold that compaction.
        aside = thread.trace and (compacts or request.origin.may_be_compaction)
        if not aside and thread.trace != traces[-1]:
            thread.trace, thread.trace_before = traces[-1], -thread.trace
        if not request.origin.habits:  # A script may quote one summary in many threads.
            thread.quote = 0
        self._keep(thread)
        return thread

    def expect_summary(self, thread: Thread, request: Request, quote: int) -> None:
        self._untrace(thread)
        thread.quote = _seed(request) + quote
        self._keep(thread)

    def adopt(self, thread: Thread) -> None:
        """Take over a stored thread, unless this guard has seen it since."""
        known = self.find(thread.host, thread.id)
        if known is None or known.seen_at < thread.seen_at:
            if known:
                self._untrace(known)
            self._keep(thread)
            link = Link(thread.id, thread.meter.history, True, thread.contents)
            self.link(thread.host, thread.last_reply, link)

    def link(self, host: str, reply: str, link: Link) -> None:
        if reply:
            self._links[host, reply] = link
            if len(self._links) > _MOST_LINKS:
                self._links.popitem(last=False)

    def parent_of(self, request: Request) -> Link | None:
        return self._links.get((request.host, request.parent or ""))

    def _holding(self, request: Request, traces: Iterable[int]) -> Thread | None:
        keys = ((owner, trace) for trace in traces for owner in (request.account, EVERYONE))
        return next(filter(None, map(self._traced.get, keys)), None)

    def _keep(self, thread: Thread) -> None:
        key = thread.host, thread.id
        self._threads[key] = thread
        self._threads.move_to_end(key)
        self._traced.update((trace, thread) for trace in thread.traces)
        if len(self._threads) > MOST_THREADS:
            self._untrace(self._threads.popitem(last=False)[1])

    def _untrace(self, thread: Thread) -> None:
        for trace in thread.traces:
            if self._traced.get(trace) is thread:
                del self._traced[trace]

    def _prune(self, now: float) -> None:
        if abs(now - self._pruned_at) >= _PRUNE_EVERY:
            self._pruned_at = now
            for key in [k for k, t in self._threads.items() if now - t.seen_at > IDLE_SECONDS]:
                self._untrace(self._threads.pop(key))


def _seed(request: Request) -> int:
    return xxh3_64_intdigest(
        f"{request.host} {request.origin.client} {request.origin.hint}".encode()
    )


def _traces(request: Request) -> list[int]:
    """A hash of each prefix of the request, from the empty one on."""
    # An agent may compact under other instructions. A script may keep its document in them.
    ignored = (*_CLEARED, Part.INSTRUCTIONS) if request.origin.habits else _CLEARED
    stated = (item for item in request.preamble if item.part is Part.INSTRUCTIONS)
    start = _seed(request) + 1 + sum(item.key for item in stated if item.part not in ignored)
    keys = [
        item.key
        for item in request.items
        if item.part not in ignored or (item.part is Part.IMAGE and not item.call)
    ]
    return [_seed(request), *accumulate(keys, initial=start)]
