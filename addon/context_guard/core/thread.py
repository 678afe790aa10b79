"""One conversation, and all that the guard remembers of it between requests.

The guard tells a thread what happened (a turn arrived, was accepted, was refused, or the history
shrank), and the thread updates its own meter, progress and lessons.
"""

import math
from dataclasses import dataclass, field

from context_guard.core.changes import Changes
from context_guard.core.items import Part, TokensByKind, count_replies
from context_guard.core.lessons import Attempt, Lessons
from context_guard.core.limits import IN_TOKENS, Limit, Limits, size_of
from context_guard.core.meter import Anchor, Meter
from context_guard.core.model import Kind, Labels, Refusal, Reply, Request, Sender, Unit, Usage
from context_guard.core.progress import Progress
from context_guard.core.thresholds import Action, Level
from context_guard.core.tools import TokensByTool
from context_guard.core.truncation import Plateau
from context_guard.core.verdict import Stored, Verdict
from context_guard.core.windows import EVERYONE

_TICK = 1e-4
_MOST_ACCOUNTS = 20
_LARGE_COMPACTION = 50_000
_MOST_DROPS = 2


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
    labels: Labels = Labels()
    by_tool: TokensByTool = TokensByTool()
    meter: Meter = field(default_factory=Meter)
    progress: Progress = field(default_factory=Progress)
    plateau: Plateau | None = None
    lessons: dict[str, Lessons] = field(default_factory=dict)
    """By account."""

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

    def lessons_of(self, account: str) -> Lessons:
        """Earlier releases stored lessons under no account. The first to come back gets those."""
        known = self.lessons.pop(account, None) or self.lessons.pop(EVERYONE, None)
        self.lessons[account] = known or Lessons()
        if len(self.lessons) > _MOST_ACCOUNTS:
            del self.lessons[next(iter(self.lessons))]
        return self.lessons[account]

    def on_turn(self, request: Request, history: TokensByKind, estimate: int | None) -> None:
        """`estimate` is the turn's size before any change, if that is known."""
        before, generation = self.generation, request.origin.generation
        compacted = before is not None and generation is not None and generation > before
        if compacted or (estimate is not None and self.meter.fell_to(estimate)):
            self.on_shrink(history, self.seen_at)
        if request.model != self.model:
            self._forget_limits()  # What one model refused, another may take.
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
        before, self.level, self.by_tool = self.level, verdict.level, verdict.by_tool
        return before is Level.OK and self.level is not Level.OK

    def on_request_decided(self, verdict: Verdict) -> None:
        action = verdict.decision.action
        self.progress.on_request_decided(action, verdict.pressure)
        self.owes_recall &= action is not Action.RETRY

    def on_accepted(
        self, verdict: Verdict, reply: Reply, history: TokensByKind, anchor: Anchor | None
    ) -> None:
        self.meter.settle(history, anchor, verdict.at)
        self.progress.on_accepted(reply.calls)
        self.last_reply, self.awaiting, self.by_tool = reply.id, 0, verdict.by_tool
        lessons = self.lessons_of(verdict.request.account)
        lessons.close_attempt(verdict.request)
        lessons.outgrew_window |= verdict.sent_tokens > (verdict.window_tokens or math.inf)
        if verdict.newly_shortened:
            lessons.needed_above = {**lessons.needed_above, **_sizes_at_limits(verdict)}
        if verdict.newly_shortened or (lessons.changes and not verdict.changes):
            lessons.keep_changes(verdict.request, verdict.changes)
        self.owes_recall = reply.asks_recall and lessons.was_shortened
        # A limit that was only inferred may have been a fluke, so the thread may try it again.
        lessons.limits = {
            unit: Limit(limit.size, stated=True, pending=False)
            for unit, limit in {**lessons.limits, **verdict.limits}.items()
            if limit.stated and verdict.size_in(unit) <= limit.size
        }

    def on_truncated(self, account: str, window: int | None) -> None:
        """The server silently cut the request, so the meter must follow the history instead."""
        self.meter.anchor = self.plateau.anchor if self.plateau else None
        if window:
            self.lessons_of(account).learn(Unit.TOKENS, Limit(window, stated=True, pending=False))

    def on_refused(self, verdict: Verdict, refusal: Refusal, limits: Limits) -> None:
        lessons = self.lessons_of(verdict.request.account)
        lessons.limits = {**lessons.limits, **limits}
        # The refusal worth keeping is the one that the client would have had without the guard.
        if refusal.unit is not Unit.STALE_REASONING and not verdict.attempt.tries:
            lessons.last_refusal = refusal
        if refusal.tokens == verdict.sent_tokens and verdict.request.kind is Kind.TURN:
            self.meter.anchor = Anchor(Usage(verdict.sent_tokens, 0), verdict.estimate)

    def on_refusal_decided(self, verdict: Verdict) -> None:
        request, action = verdict.request, verdict.decision.action
        self.progress.on_refusal_decided(action, verdict.pressure)
        lessons = self.lessons_of(request.account)
        if action is Action.RETRY:
            scale = verdict.sent_tokens / max(verdict.estimate, 1)
            limits = {**verdict.limits, **lessons.limits}
            lessons.expect_again(request, Attempt(verdict.attempt.tries + 1, limits, scale))
        else:
            lessons.close_attempt(request)
        if action is Action.FORWARD and verdict.sender is not Sender.AGENT:
            lessons.refused_at_reply = count_replies(request.items)

    def on_edit_rejected(self, request: Request) -> Refusal | None:
        """Takes the changes back, and returns the refusal that led to them if that is at hand."""
        lessons = self.lessons_of(request.account)
        lessons.keep_changes(request, Changes())
        lessons.text_only_recall = True
        if lessons.last_refusal is None:
            lessons.expect_again(request, Attempt(unedited=True))
        return lessons.last_refusal

    def on_dropped(self, verdict: Verdict) -> None:
        """Some backends drop a large compaction instead of refusing it. That teaches no window."""
        if verdict.request.kind is Kind.COMPACTION and verdict.sent_tokens >= _LARGE_COMPACTION:
            self.progress.drops += 1
            if self.progress.drops >= _MOST_DROPS:
                limit = Limit(verdict.sent_tokens - 1, again=True, compactions_only=True)
                self.lessons_of(verdict.request.account).learn(Unit.TOKENS, limit)

    def on_shrink(self, history: TokensByKind, now: float) -> None:
        self.meter.restart(history, now)
        self.progress.on_shrink()
        self._forget_limits()
        self.last_reply = ""

    def _forget_limits(self) -> None:
        self.plateau = None
        for lessons in self.lessons.values():
            lessons.limits = {}


def _sizes_at_limits(verdict: Verdict) -> dict[Unit, int]:
    """What a request's items may add up to under each limit, given what else the request holds."""
    # The items hold estimates, and the backend may count more.
    scale = dict.fromkeys(IN_TOKENS, min(1, verdict.estimate / max(verdict.sent_tokens, 1)))
    return {
        unit: round((limit.size - verdict.size_in(unit)) * scale.get(unit, 1))
        + size_of(verdict.sent, unit)
        for unit, limit in verdict.limits.items()
        if unit not in (Unit.STALE_REASONING, Unit.OUTPUT, Unit.TOOLS)
    }
