"""What passed during a run, for the line at its end."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from context_guard.core.model import Kind
from context_guard.core.reasons import BEARER_HINT, Reason
from context_guard.core.thresholds import CUES, MENDED, Action
from context_guard.display import story
from context_guard.display.words import counted
from context_guard.store.ledger import Entry

_MOST_EXPLAINED, _MOST_LOSSES = 3, 5
_DEEDS = {
    "compacted": "had the agent compact",
    Action.PAUSE: "paused",
    "rescued": "rescued a request by shortening it",
    "mended": "mended a rejected history",
    Action.OVERFLOW: "stopped a request that could not fit",
}
_RESCUE_WOULD_HELP = (
    ". It ended on a request that was refused as too large, and `rescue` would have carried it on:"
    " set CTXGUARD_ACTION=rescue, or run: ctxguard config set action rescue"
)


@dataclass
class Tally:
    requests: int = 0
    peak: Entry | None = None
    deeds: Counter[str] = field(default_factory=Counter)
    last: Entry | None = None
    explained: list[Entry] = field(default_factory=list)
    """The latest rescues and recalls."""
    _cued: set[str] = field(default_factory=set)

    def count(self, entry: Entry) -> None:
        self.requests += 1
        if entry.kind == Kind.SIDE:
            return
        self.last = entry
        self.peak = max(self.peak or entry, entry, key=lambda e: e.reached)
        if entry.outcome == "ok" and entry.explained.losses:
            self.explained = [*self.explained[1 - _MOST_EXPLAINED :], entry]
        self.deeds[entry.action] += 1
        self.deeds["mended"] += entry.action == MENDED and entry.outcome == "ok"
        self.deeds["rescued"] += entry.is_rescue
        if entry.action in CUES:
            self._cued.add(entry.thread)
        elif entry.is_compaction and entry.thread in self._cued:
            self._cued.remove(entry.thread)
            self.deeds["compacted"] += 1

    @property
    def is_news(self) -> bool:
        """The guard stepped in, or could have if the user had let it."""
        return bool(self._cued or self._advice or any(self.deeds[deed] for deed in _DEEDS))

    @property
    def _advice(self) -> str:
        reason = self.last.reason if self.last else ""
        if reason.endswith(BEARER_HINT):
            return BEARER_HINT
        return _RESCUE_WOULD_HELP if reason == Reason.RESCUE_WOULD_HELP else ""

    def explanations(self) -> Iterator[str]:
        for told in story.events(self.explained):
            losses, more = told["losses"][:_MOST_LOSSES], len(told["losses"][_MOST_LOSSES:])
            rest = [f"`ctxguard show` lists {more} more"] if more else []
            yield f"{story.sentence(told)} ({'; '.join(losses + rest)})"

    def __str__(self) -> str:
        if not self.requests:
            return (
                "warning: no model traffic passed through the guard. "
                "If the model is on another host, name it with --host."
            )
        peak = self.peak
        use = f"peak {peak.reached if peak else 0:,} tokens"
        if peak and peak.window:
            use += f" ({peak.share:.0f}% of {peak.window:,})"
        done = [
            f"{words} {_times(self.deeds[deed])}"
            for deed, words in _DEEDS.items()
            if self.deeds[deed]
        ]
        if self._cued:
            done.append("asked for a compaction that did not come")
        deeds = ", ".join(done) or "did not step in"
        return f"{use} in {counted(self.requests, 'request')}; {deeds}{self._advice}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
