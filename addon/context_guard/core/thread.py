"""One conversation, and all that the guard remembers of it between requests.

The guard tells a thread what happened (a turn arrived, was accepted, was refused, or the history
shrank), and the thread updates its own meter, progress and lessons.
"""

from dataclasses import dataclass, field

from context_guard.core.items import Part, TokensByKind, count_replies
from context_guard.core.lessons import Budget, Lessons
from context_guard.core.meter import Anchor, Meter
from context_guard.core.model import Kind, Labels, Reply, Request, Sender
from context_guard.core.progress import Progress
from context_guard.core.thresholds import Action, Level
from context_guard.core.tools import TokensByTool
from context_guard.core.truncation import Plateau
from context_guard.core.verdict import Stored, Verdict
from context_guard.core.windows import EVERYONE

_TICK = 1e-4
_MOST_LESSONS = 20
_LARGE_COMPACTION = 50_000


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
    owes_recall: bool = False
    """The model's last reply asked for removed text."""
    was_shortened: bool = False
    """Handles count from then on, also once the history is whole again."""
    text_only_recall: bool = False
    """The backend has rejected a request in which a tool's output held a recalled image."""
    labels: Labels = Labels()
    by_tool: TokensByTool = TokensByTool()
    meter: Meter = field(default_factory=Meter)
    progress: Progress = field(default_factory=Progress)
    plateau: Plateau | None = None
    lessons: dict[str, Lessons] = field(default_factory=dict)
    """By account and model, since any other may have other limits."""

    # A thread that no id names is found again by these. `threads.py` says how.
    owner: str = EVERYONE
    """The only account whose requests can continue it."""
    history_hash: int = 0
    """Hash of its last request."""
    previous_history_hash: int = field(default=0, compare=False)
    """Hash of the second-to-last request, negated so that only compactions match it: they may omit
    the last step."""
    summary_line_hash: int = 0
    """Hash of one line of a reply that may have been its summary."""
    hint_hash: int = 0
    """Hash of its cache key."""

    @property
    def stored(self) -> Stored:
        """What a chain most likely holds, if the guard did not see the reply that it continues."""
        history, by_tool = self.meter.history, self.by_tool
        return Stored(
            thread_id=self.id, by_kind=history, by_tool=by_tool, uncertain=True, guessed=True
        )

    def touch(self, now: float) -> float:
        """The time, as one that never steps back for this thread."""
        self.seen_at = max(now, self.seen_at + _TICK)
        return self.seen_at

    def lessons_of(self, request: Request) -> Lessons:
        """Earlier releases stored lessons under no account. The first to come back gets those."""
        own, unowned = (f"{account} {request.model}" for account in (request.account, EVERYONE))
        known = self.lessons.pop(own, None) or self.lessons.pop(unowned, None)
        self.lessons[own] = known or Lessons()
        if len(self.lessons) > _MOST_LESSONS:
            del self.lessons[next(iter(self.lessons))]
        return self.lessons[own]

    def on_turn(self, request: Request, history: TokensByKind, estimate: int | None) -> None:
        """`estimate` is the turn's size before any change, if that is known."""
        before, generation = self.generation, request.origin.generation
        if before is not None and generation is not None and generation > before:
            self.on_compacted(history, self.seen_at)
        elif estimate is not None and self.meter.fell_to(estimate):
            self._on_shrink(history, self.seen_at)
        if request.model != self.model:
            self._start_afresh()
        self.model, self.generation = request.model, generation
        self.meter.estimate = estimate or self.meter.estimate
        self.had_tools |= request.has_tools
        newest = next((item for item in reversed(request.items) if item.part is Part.USER), None)
        self.awaiting = newest.key if newest and request.origin.typed else 0

    def on_measured(self, verdict: Verdict) -> bool:
        """Returns whether this request took the thread past the soft threshold."""
        if verdict.request.kind is Kind.COMPACTION:
            self.progress.on_compaction(verdict.sent_tokens)
            return False
        self.progress.on_turn(self.model, verdict.pressure, verdict.sent_tokens, verdict.thresholds)
        if self.meter.anchor and not verdict.hidden:
            self.meter.unshortened = verdict.sent_tokens, verdict.estimate
        before, self.level, self.by_tool = self.level, verdict.level, verdict.by_tool
        return before is Level.OK and self.level is not Level.OK

    def on_request_decided(self, verdict: Verdict) -> None:
        action = verdict.decision.action
        if action is Action.RETRY:  # Asking for a chain's whole history interrupts nobody.
            self.owes_recall = False
        else:
            self.progress.on_request_decided(action, verdict.pressure)

    def on_accepted(
        self, verdict: Verdict, reply: Reply, history: TokensByKind, anchor: Anchor | None
    ) -> None:
        self.meter.settle(history, anchor, verdict.at)
        # A program's own compaction looks like a turn with no calls, and does not end a loop.
        if verdict.sender is Sender.AGENT:
            self.progress.on_accepted(reply.calls)
        elif reply.calls or not verdict.may_be_compaction:
            self.progress.on_accepted(reply.calls, rescued=verdict.newly_shortened)
        self.last_reply, self.awaiting, self.by_tool = reply.id, 0, verdict.by_tool
        self.was_shortened |= verdict.sent is not verdict.request.items
        self.owes_recall = reply.asks_recall and self.was_shortened

    def on_refusal_decided(self, verdict: Verdict) -> None:
        request, action = verdict.request, verdict.decision.action
        self.progress.on_refusal_decided(action, verdict.pressure)
        if action is Action.FORWARD and verdict.sender is not Sender.AGENT:
            self.lessons_of(request).refused_at_reply = count_replies(request.items)

    def on_dropped(self, verdict: Verdict) -> None:
        """Some backends drop a large compaction instead of refusing it. That teaches no window."""
        if verdict.request.kind is Kind.COMPACTION and verdict.sent_tokens >= _LARGE_COMPACTION:
            self.progress.drops, self.progress.dropped = self.progress.drops + 1, verdict.estimate

    def on_compacted(self, history: TokensByKind, now: float) -> None:
        """The limits go, so that the agent compacts again next time and is not shortened."""
        self._on_shrink(history, now)
        for lessons in self.lessons.values():
            lessons.forget()
            lessons.budget = Budget()

    def _on_shrink(self, history: TokensByKind, now: float) -> None:
        self.meter.restart(history, now)
        self.progress.on_shrink()
        self._start_afresh()
        self.last_reply = ""

    def _start_afresh(self) -> None:
        """The request that was last refused is no longer the one to go by."""
        self.plateau = None
        for lessons in self.lessons.values():
            lessons.pending = ()
