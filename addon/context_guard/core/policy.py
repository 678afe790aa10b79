"""When to step in, and how.

A turn at the hard threshold is held back once: with a notice if a person has just typed, otherwise
with the cue that makes the client compact. Each interruption, and each shrink, leaves a mark, and
the next interruption is due `repeat_percent` above it. So sending again always carries on, and a
compaction that frees little cannot start a storm. Two that leave the thread as full as before end
the guard's attempts. Nothing but a turn is ever held back.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from context_guard.core.model import Kind, Request

MOST_CUES = 2
MOST_RETRIES = 3
# A compaction is futile if it leaves the thread at the hard threshold, and at least this full.
_FUTILE_FROM = 50
# With `repeat_percent: 0` a pause repeats at once. A compaction still waits for this much growth.
_STRICT_CUE_GAP = 10


class Mode(StrEnum):
    AUTO = "auto"
    PAUSE = "pause"
    COMPACT = "compact"
    WARN = "warn"


class Level(StrEnum):
    OK = "ok"
    SOFT = "soft"
    HARD = "hard"


class Action(StrEnum):
    FORWARD = "forward"
    PAUSE = "pause"
    COMPACT = "compact"
    OVERFLOW = "overflow"
    """The backend's rejection is replaced by a notice."""
    RETRY = "retry"
    """The rejection of a compaction is replaced by a failure that the client retries."""


class Decision(NamedTuple):
    action: Action
    reason: str


@dataclass(frozen=True, slots=True)
class Rules:
    soft: float
    hard: float
    repeat: float
    mode: Mode

    def level(self, percent: float | None) -> Level:
        if percent is None or percent < self.soft:
            return Level.OK
        return Level.SOFT if percent < self.hard else Level.HARD

    def due(self, mark: float | None) -> float:
        return self.hard if mark is None else max(self.hard, mark + self.repeat)


@dataclass(slots=True)
class Policy:
    """What the policy remembers of one thread."""

    mark: float | None = None
    marked_under: tuple[str, float] | None = None
    """The model and hard threshold that `mark` belongs to."""
    shrank: bool = False
    held: bool = False
    """The thread's last request was kept from the backend."""
    cues: int = 0
    """Cues to compact since the last successful turn."""
    cue_pending: bool = False
    cue_ignored: bool = False
    retries: int = 0
    futile: int = 0
    """Futile compactions in a row. Turns may succeed between them, and still get nowhere."""

    @property
    def beyond_compaction(self) -> bool:
        return self.futile >= MOST_CUES

    def on_request(
        self,
        request: Request,
        percent: float | None,
        rules: Rules,
        *,
        evidence: bool,
        answerable: bool,
    ) -> Decision:
        just_held, self.held = self.held, False
        if request.origin.kind is Kind.COMPACTION:
            self.cue_pending = False
            return _forward("a compaction is never held back")
        self._begin_turn(request, percent, rules)

        if percent is None:
            return _forward("the model's window is unknown")
        if percent < rules.hard:
            return _forward("below the hard threshold")
        if rules.mode is Mode.WARN:
            return _forward("the action is warn")
        if not evidence:
            return _forward("the backend has not yet reported this thread's usage")
        if percent < rules.due(self.mark):
            return _forward(f"the next interruption is due at {rules.due(self.mark):.0f}%")
        if just_held and rules.repeat:
            return _forward("the request before this one was held back")
        if self.beyond_compaction and not request.origin.attended:
            return _forward("compacting frees too little, and the task may yet finish")
        if not answerable:
            return _forward("another reply is in flight on this connection")

        decision = self._interruption(request, percent, rules)
        self.held, self.mark = True, percent
        return decision

    def on_overflow(
        self, request: Request, rules: Rules, *, curable: bool, answerable: bool
    ) -> Decision:
        """`curable` is false if a compaction, or a smaller one, is known not to help."""
        origin = request.origin
        if origin.kind is Kind.TURN:
            self.mark = 100
        if rules.mode is Mode.WARN:
            return _forward("overflow, and the action is warn")
        if origin.abilities.recovers_alone:
            return _forward("overflow, from which the client recovers by itself")
        if not answerable:
            return _forward("overflow, in a reply that cannot be rewritten")
        if origin.kind is Kind.COMPACTION:
            if origin.abilities.resends_compaction and curable and self.retries < MOST_RETRIES:
                self.retries += 1
                return Decision(Action.RETRY, "the compaction overflowed; a smaller one may fit")
            return _forward("the compaction overflowed and cannot be made smaller")
        if not curable:
            return Decision(Action.OVERFLOW, "the last message alone is larger than the window")
        if obstacle := self._obstacle_to_cue(request, rules):
            return Decision(Action.OVERFLOW, obstacle)
        return self._cue("the backend rejected the turn as too long")

    def on_success(self) -> None:
        self.cues = 0

    def on_shrink(self) -> None:
        self.shrank, self.cue_pending, self.retries = True, False, 0

    def _begin_turn(self, request: Request, percent: float | None, rules: Rules) -> None:
        self.cue_ignored |= self.cue_pending
        self.cue_pending, self.retries = False, 0
        under = request.content.model, rules.hard
        if self.shrank:
            futile = percent is not None and percent >= max(rules.hard, _FUTILE_FROM)
            self.mark, self.futile = percent, self.futile + 1 if futile else 0
        elif under != self.marked_under:
            self.mark, self.futile = None, 0
        elif self.mark is not None and percent is not None:
            self.mark = min(self.mark, percent)  # The window may have grown since.
        self.shrank, self.marked_under = False, under

    def _interruption(self, request: Request, percent: float, rules: Rules) -> Decision:
        if obstacle := self._obstacle_to_cue(request, rules):
            return Decision(Action.PAUSE, obstacle)
        if rules.mode is Mode.AUTO and request.origin.attended and request.content.newest_message:
            return Decision(Action.PAUSE, "a person has just typed a message")
        if not rules.repeat and self.mark is not None and percent < self.mark + _STRICT_CUE_GAP:
            return Decision(Action.PAUSE, "the thread has barely grown since it was last stopped")
        return self._cue("the hard threshold was reached")

    def _obstacle_to_cue(self, request: Request, rules: Rules) -> str | None:
        if rules.mode is Mode.PAUSE:
            return "the action is pause"
        if not request.origin.abilities.compacts_on_cue:
            return "this client cannot be made to compact"
        if self.cue_ignored:
            return "the client did not compact when it was asked to"
        if self.cues >= MOST_CUES or self.beyond_compaction:
            return f"compacting {MOST_CUES} times did not make room"
        return None

    def _cue(self, reason: str) -> Decision:
        self.cues += 1
        self.cue_pending = True
        return Decision(Action.COMPACT, reason)


def _forward(reason: str) -> Decision:
    return Decision(Action.FORWARD, reason)
