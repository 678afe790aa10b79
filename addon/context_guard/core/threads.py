"""The threads being watched, and how a request finds its own.

A known agent names its thread. A chained request names the reply that it continues. Any other
request belongs to the thread whose last request it begins with, or whose summary it quotes.
"""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from context_guard.core.items import Part
from context_guard.core.model import Kind, Request
from context_guard.core.thread import Thread
from context_guard.core.verdict import Stored
from context_guard.core.windows import EVERYONE

IDLE_SECONDS = 6 * 3600
MOST_THREADS = 2000
_MOST_REPLIES = 4000
_PRUNE_EVERY = 60
# Clients clear old tool output, with the images in it, and leave reasoning out.
_CLEARED = Part.OUTPUT, Part.REASONING, Part.HOSTED, Part.IMAGE


class Threads:
    def __init__(self) -> None:
        self._threads: OrderedDict[tuple[str, str], Thread] = OrderedDict()
        self._replies: OrderedDict[tuple[str, str], Stored] = OrderedDict()
        self._by_hash: dict[tuple[str, int], Thread] = {}
        self._pruned_at = 0.0

    def __len__(self) -> int:
        return len(self._threads)

    def thread_for(self, request: Request, now: float) -> Thread:
        """A side request gets a copy with the thread's limits, so the real one stays as it is."""
        self._prune(now)
        stored = self.stored_for(request)
        id = request.origin.thread or (stored.thread_id if stored else request.parent) or ""
        if request.kind is not Kind.SIDE:
            return self.named(request.host, id) if id else self._traced(request, now)
        real = self._threads.get((request.host, id)) or Thread(request.host, id)
        lessons = {key: replace(own, pending=()) for key, own in real.lessons.items()}
        return Thread(request.host, id, was_shortened=real.was_shortened, lessons=lessons)

    def named(self, host: str, id: str) -> Thread:
        thread = self._threads.get((host, id)) or Thread(host, id)
        self._keep(thread)
        return thread

    def stored_for(self, request: Request) -> Stored | None:
        return self._replies.get((request.host, request.parent or ""))

    def remember_reply(self, host: str, id: str, stored: Stored) -> None:
        if id:
            self._replies[host, id] = stored
            if len(self._replies) > _MOST_REPLIES:
                self._replies.popitem(last=False)

    def expect_summary(self, thread: Thread, request: Request, line_hash: int) -> None:
        self._unindex(thread)
        thread.summary_line_hash = _seed(request) + line_hash
        self._keep(thread)

    def adopt(self, thread: Thread) -> None:
        """Take over a thread from the store, unless this guard has seen it since."""
        known = self._threads.get((thread.host, thread.id))
        if known is None or known.seen_at < thread.seen_at:
            if known:
                self._unindex(known)
            self._keep(thread)
            self.remember_reply(thread.host, thread.last_reply, thread.stored)

    def _traced(self, request: Request, now: float) -> Thread:
        """The thread whose last request, or summary, this one holds. Failing that, a new one."""
        seed, *prefixes = _prefix_hashes(request)
        compacts = request.kind is Kind.COMPACTION
        thread = (
            self._holding(request, reversed(prefixes))
            or self._holding(request, (-prefix for prefix in reversed(prefixes) if compacts))
            or self._holding(request, (seed + n for n in request.origin.opening_line_hashes()))
            or self._holding(request, [seed] if _may_be_trimmed(request) else [])
        )
        if thread is None:
            id = xxh3_64_hexdigest(f"{request.account} {prefixes[-1]} {now}".encode())
            thread = Thread(request.host, id)
        self._unindex(thread)
        thread.owner, thread.hint_hash = request.account, seed if request.origin.hint else 0
        # The turn after a compaction that failed does not hold that compaction.
        detour = thread.history_hash and (compacts or request.origin.may_be_compaction)
        if not detour and thread.history_hash != prefixes[-1]:
            thread.history_hash, thread.previous_history_hash = prefixes[-1], -thread.history_hash
        if not request.origin.habits:  # A script may quote one summary in many threads.
            thread.summary_line_hash = 0
        self._keep(thread)
        return thread

    def _holding(self, request: Request, hashes: Iterable[int]) -> Thread | None:
        # Threads that an earlier release stored have no owner yet.
        keys = ((owner, hash) for hash in hashes for owner in (request.account, EVERYONE))
        return next(filter(None, map(self._by_hash.get, keys)), None)

    def _keep(self, thread: Thread) -> None:
        key = thread.host, thread.id
        self._threads[key] = thread
        self._threads.move_to_end(key)
        self._by_hash.update(dict.fromkeys(_index_keys(thread), thread))
        if len(self._threads) > MOST_THREADS:
            self._unindex(self._threads.popitem(last=False)[1])

    def _unindex(self, thread: Thread) -> None:
        for key in _index_keys(thread):
            if self._by_hash.get(key) is thread:
                del self._by_hash[key]

    def _prune(self, now: float) -> None:
        if abs(now - self._pruned_at) >= _PRUNE_EVERY:
            self._pruned_at = now
            for key in [k for k, t in self._threads.items() if now - t.seen_at > IDLE_SECONDS]:
                self._unindex(self._threads.pop(key))


def _index_keys(thread: Thread) -> list[tuple[str, int]]:
    hashes = thread.history_hash, thread.previous_history_hash, thread.summary_line_hash
    return [(thread.owner, hash) for hash in (*hashes, thread.hint_hash) if hash]


def _may_be_trimmed(request: Request) -> bool:
    """An agent may leave the oldest messages out of a compaction. Its cache key still tells."""
    return request.origin.rescued and request.origin.may_be_compaction


def _seed(request: Request) -> int:
    return xxh3_64_intdigest(
        f"{request.host} {request.origin.client} {request.origin.hint}".encode()
    )


def _prefix_hashes(request: Request) -> list[int]:
    """The seed, and then a hash of each prefix of the request, from the empty one on."""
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
