"""What the policy remembers of a thread: two small state machines, and a few counts.

Each interruption, and each compaction, records how full the thread was, and the next interruption
is due `repeat_percent` above that. So sending again carries on, and a compaction that frees little
cannot start a storm.
"""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from context_guard.core.thresholds import CUES, Action, Thresholds


class Phase(StrEnum):
    """What happened to the thread last."""

    SENT = auto()
    ANSWERED = auto()
    """The guard answered a request, in the backend's place or over its refusal."""
    RESENT = auto()
    """The request after such an answer has gone upstream."""
    SHRUNK = auto()


class Ask(StrEnum):
    """Whether the guard has asked for a compaction since the thread last shrank."""

    NONE = auto()
    ASKED = auto()
    CUED = auto()
    """The client's next request should be the compaction."""
    IGNORED = auto()


class Trigger(Enum):
    TURN = auto()
    COMPACTION = auto()
    NOTICE = auto()
    CUE = auto()
    SHRINK = auto()


# A trigger that is not listed leaves the state as it is.
_ASK = {
    Ask.NONE: {Trigger.NOTICE: Ask.ASKED, Trigger.CUE: Ask.CUED},
    Ask.ASKED: {Trigger.CUE: Ask.CUED, Trigger.SHRINK: Ask.NONE},
    Ask.CUED: {Trigger.TURN: Ask.IGNORED, Trigger.COMPACTION: Ask.ASKED, Trigger.SHRINK: Ask.NONE},
    Ask.IGNORED: {Trigger.SHRINK: Ask.NONE},
}
_TRIGGERS = {
    Action.PAUSE: Trigger.NOTICE,
    Action.OVERFLOW: Trigger.NOTICE,
    Action.REWORD: Trigger.NOTICE,
    Action.COMPACT: Trigger.CUE,
}
# A compaction is futile if it leaves the thread at the hard threshold, and at least this full.
_FUTILE_FROM = 50
_FREES_NOTHING = 0.95
MOST_REPEATS = 4
MOST_IDLE = 30


@dataclass(slots=True)
class Progress:
    phase: Phase = Phase.SENT
    ask: Ask = Ask.NONE
    last_stop_percent: float | None = None
    """How full the thread was when it was last stopped, or when it last shrank."""
    measured_against: tuple[str, float] | None = None
    """The model and hard threshold that this percentage refers to."""
    cues: int = 0
    """Cues and reworded refusals since the last accepted turn."""
    drops: int = 0
    """Compactions in a row that the backend dropped."""
    dropped: int = 0
    """The estimated size of the last of those."""
    futile: int = 0
    """Futile compactions in a row. Turns may succeed between them, and still get nowhere."""
    turns: int | None = None
    """Accepted since the thread last shrank. None if it never has."""
    compacted_from: int = 0
    """The size of the last compaction request."""
    idle: int = 0
    """Compactions in a row that came a turn apart and freed nothing."""
    repeats: int = 0
    """Replies in a row with the same calls, each of which took a compaction or a rescue."""
    calls: int = 0
    """A hash of the last reply's tool calls."""

    @property
    def loops(self) -> bool:
        return self.repeats >= MOST_REPEATS or self.idle >= MOST_IDLE

    def on_turn(
        self, model: str, pressure: float | None, size: int, thresholds: Thresholds
    ) -> None:
        self._move(Trigger.TURN)
        scale = f"{model} {thresholds.hard_tokens or ''}".rstrip(), thresholds.hard
        if self.phase is Phase.SHRUNK:
            futile = pressure is not None and pressure >= max(thresholds.hard, _FUTILE_FROM)
            self.last_stop_percent, self.futile = pressure, self.futile + 1 if futile else 0
            self.idle = self.idle + 1 if 0 < _FREES_NOTHING * self.compacted_from <= size else 0
        elif scale != self.measured_against:
            self.last_stop_percent, self.futile = None, 0
        elif self.last_stop_percent is not None and pressure is not None:
            # The window may have grown since.
            self.last_stop_percent = min(self.last_stop_percent, pressure)
        self.measured_against = scale

    def on_compaction(self, size: int) -> None:
        self._move(Trigger.COMPACTION)
        self.compacted_from = size

    def on_request_decided(self, action: Action, pressure: float | None) -> None:
        if action is not Action.FORWARD:
            self._answer(action, pressure)
        else:
            self.phase = Phase.RESENT if self.phase is Phase.ANSWERED else Phase.SENT

    def on_refusal_decided(self, action: Action, pressure: float | None) -> None:
        if action is not Action.FORWARD:
            self._answer(action, pressure)
        else:
            self.last_stop_percent = pressure

    def on_accepted(self, calls: int, *, rescued: bool = False) -> None:
        in_a_loop = self.turns == 0 and calls
        repeated = calls and calls == self.calls and (in_a_loop or rescued)
        self.repeats = self.repeats + 1 if repeated else 0
        self.idle = self.idle if in_a_loop else 0
        self.turns = None if self.turns is None else self.turns + 1
        self.cues, self.calls = 0, calls

    def on_shrink(self) -> None:
        self._move(Trigger.SHRINK)
        self.phase, self.turns, self.drops = Phase.SHRUNK, 0, 0

    def _answer(self, action: Action, pressure: float | None) -> None:
        self.phase, self.last_stop_percent = Phase.ANSWERED, pressure
        if action in CUES:
            self.cues += 1
        if action is Action.OVERFLOW:
            self.idle = self.repeats = 0  # Whoever reads the notice may choose to carry on.
        if action in _TRIGGERS:
            self._move(_TRIGGERS[action])

    def _move(self, trigger: Trigger) -> None:
        self.ask = _ASK[self.ask].get(trigger, self.ask)
