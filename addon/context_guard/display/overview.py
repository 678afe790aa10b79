"""The one account of a thread, from which every view draws. It leads with the present."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Self

from context_guard.core.losses import RECALLS, Lacks
from context_guard.core.model import Kind
from context_guard.core.reasons import BEARER_HINT, Reason
from context_guard.core.thresholds import BUDGETED, CUES, MENDED, SHORTENED, Action
from context_guard.display import rescues, story
from context_guard.display.words import counted, hidden_in, rounded
from context_guard.store.ledger import Entry

_USE_RESCUE = "`rescue` would have carried it on: run `ctxguard config set action rescue`"
_REMEDIES: dict[str, str] = {
    Reason.RESCUE_WOULD_HELP: _USE_RESCUE,
    Reason.OWN_WAY_OUT: _USE_RESCUE,
    Reason.REFUSED_UNDER_WARN: "any `action` but `warn` would step in",
    Reason.NOT_MENDED: "set `mend: true`, and any `action` but `warn`",
    Reason.TOO_MANY_TOOLS: "turn off some tools or MCP servers",
    Reason.TOOLS_TOO_LARGE: "turn off some tools or MCP servers",
    Reason.MESSAGE_TOO_LARGE: "put the long text in a file",
}


class Overview:
    """Takes a thread's entries in their order."""

    def __init__(self, most_events: int | None = None) -> None:
        self.requests = self.rescued = self.recalls = self.mends = 0
        self.deeds: Counter[str] = Counter()
        """By the ledger's action. A shortening counts once it has been accepted."""
        self.compactions_asked_for = 0
        self.awaits_compaction = False
        self.events: deque[story.Event] = deque(maxlen=most_events)
        self.last: Entry | None = None
        self.peak: Entry | None = None
        self.death: Entry | None = None
        """The dead end that it has met since its last answer."""

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Self:
        overview = cls()
        for entry in entries:
            overview.add(entry)
        return overview

    def add(self, entry: Entry) -> None:
        if entry.kind == Kind.SIDE:
            return
        answered = entry.outcome == "ok"
        self.requests, self.last = self.requests + 1, entry
        self.peak = max(self.peak or entry, entry, key=lambda one: one.reached)
        self.death = entry if entry.is_dead_end else None if answered else self.death
        if answered and entry.rescued:
            self.rescued += 1
        if answered or entry.action in (Action.PAUSE, Action.OVERFLOW):
            self.deeds[entry.action] += 1
        if entry.action in CUES:
            self.awaits_compaction = True
        elif entry.is_compaction and self.awaits_compaction:
            self.awaits_compaction = False
            self.compactions_asked_for += 1
        if event := story.event(entry):
            self.events.append(event)
            changes = [loss.what for loss in entry.explained.losses]
            self.recalls += sum(change in RECALLS for change in changes)
            self.mends += int("mended" in changes)

    @property
    def hidden(self) -> int:
        return hidden_in(self.last._asdict()) if self.last else 0

    def present(self) -> str:
        """What the client last sent, what the model got, and what is missing from that."""
        if not (self.last and self.hidden):
            return "The model has all that the client sent."
        got, lacks = self.last.upstream, [*_lacking(self.last.explained.lacks)]
        lacks += [counted(self.recalls, "recall")] if self.recalls else []
        sizes = (
            f"The client sent {rounded(got + self.hidden)} tokens, and the model got {rounded(got)}"
        )
        return f"{sizes}. {rounded(self.hidden)} hidden{': ' if lacks else ''}{', '.join(lacks)}."

    def done(self) -> str:
        """Empty if the guard has done nothing for it."""
        counts = {
            "had the agent compact": self.compactions_asked_for,
            "paused": self.deeds[Action.PAUSE],
            "rescued a request by shortening it": self.deeds[SHORTENED],
            "mended a rejected history": self.mends,
            "shortened it to its budget": self.deeds[BUDGETED],
            "stopped a request that could not fit": self.deeds[Action.OVERFLOW],
        }
        deeds = [f"{words} {_times(count)}" for words, count in counts.items() if count]
        deeds += ["asked for a compaction that did not come"] if self.awaits_compaction else []
        return ", ".join(deeds)

    def thanks(self) -> str:
        if not self.rescued:
            return ""
        verb = "was" if self.rescued == 1 else "were"
        return f"{counted(self.rescued, 'request')} {verb} answered only thanks to the guard."

    def ending(self) -> str:
        """Empty unless it has died: why, and what would help."""
        if not self.death:
            return ""
        entry, excess = self.death, self.death.explained.excess
        cause = rescues.over(excess) if excess else entry.reason
        remedy = _REMEDIES.get(entry.reason, "compact it, or start a new session")
        if entry.reason.endswith(BEARER_HINT):
            remedy = BEARER_HINT.removeprefix("; ")
        return f"It ended on a request that was turned down: {cause}. Remedy: {remedy}."

    def lines(self) -> list[str]:
        done = self.done() and f"The guard {self.done()}."
        present = "" if self.death and not self.hidden else self.present()
        return [*filter(None, (self.ending(), present, done, self.thanks()))]

    def news(self) -> str:
        """One line on its latest shortening or mend, for a client's own screen."""
        last = self.events[-1]
        if self.last and self.last.action == MENDED:
            return f"The backend rejected this history, so the guard {'; '.join(last['losses'])}."
        return f"Shortened, since {last['why']}. {self.present()} `ctxguard show` has more."


def _lacking(lacks: Lacks) -> Iterator[str]:
    if lacks.folded:
        yield f"{lacks.folded:,} of {counted(lacks.steps, 'step')} folded"
    if lacks.cut:
        yield f"{counted(lacks.cut, 'output')} cut"
    if lacks.attachments:
        yield f"{counted(lacks.attachments, 'attachment')} dropped"
    if lacks.messages:
        yield f"{counted(lacks.messages, 'message')} cut or gone"
    elif lacks.steps:
        yield "every message kept"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
