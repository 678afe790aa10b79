"""What the user has asked for (a `Mode` and its `Thresholds`), and what the guard can do."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple

RECORD_SHARE = 0.03
"""The share of the window that the record of typed messages may take in a summary."""


class Mode(StrEnum):
    AUTO = "auto"
    PAUSE = "pause"
    COMPACT = "compact"
    RESCUE = "rescue"
    WARN = "warn"


class Level(StrEnum):
    OK = "ok"
    SOFT = "soft"
    HARD = "hard"


class Action(StrEnum):
    FORWARD = "forward"
    PAUSE = "pause"
    """The guard answers in the model's place, with a notice that asks for a compaction."""
    COMPACT = "compact"
    """The guard sends the cue: the reply that makes this agent compact and carry on."""
    RETRY = "retry"
    """The client is made to send a request again, to be shortened or mended on the way."""
    REWORD = "reword"
    """A refusal is put in the wording that the client recovers from."""
    OVERFLOW = "overflow"
    """The guard gives up, with a notice that names the cause."""


CUES = Action.COMPACT, Action.REWORD
"""The answers that make a client compact."""


SHORTENED = "fit"
"""In the ledger, the action on a request that was shortened anew, and then forwarded."""
BUDGETED, MENDED = "budget", "mend"
"""The same for one that was shortened only for its budget, and for one that was mended."""


class Thresholds(NamedTuple):
    """The thresholds are percentages. Where one is also given in tokens, the lower applies."""

    soft: float
    hard: float
    repeat: float = 0
    mode: Mode = Mode.AUTO
    soft_tokens: int | None = None
    hard_tokens: int | None = None
    hard_is_chosen: bool = False
    """The user has set a hard threshold, and so wants compactions there."""
    budget: int | None = None

    @classmethod
    def recorded_in(cls, row: Mapping[str, Any]) -> "Thresholds":
        """The thresholds in a row of the ledger, of any format."""
        in_tokens = row.get("soft_tokens"), row.get("hard_tokens")
        return cls(row["soft_percent"], row["hard_percent"], 0, Mode.AUTO, *in_tokens)

    def pressure(self, tokens: int, window: int | None) -> float | None:
        """How full a thread is, on the scale on which `hard` is the stop.

        That is its share of the window, unless `hard_tokens` comes first.
        """
        by_window = 100 * tokens / window if window else None
        if not self.hard_tokens:
            return by_window
        return max(self.hard * (tokens / self.hard_tokens), by_window or 0)

    def level(self, tokens: int, window: int | None) -> Level:
        pressure = self.pressure(tokens, window)
        if pressure is not None and pressure >= self.hard:
            return Level.HARD
        soft = self.soft_at(window)
        return Level.SOFT if soft is not None and tokens >= soft else Level.OK

    def hard_at(self, window: int | None) -> float | None:
        """In tokens."""
        return _lower(self.hard_tokens, window and window * self.hard / 100)

    def soft_at(self, window: int | None) -> float | None:
        """Without `soft_tokens`, the advice keeps its usual distance from `hard_tokens`."""
        ahead = self.soft_tokens or (self.hard_tokens and self.hard_tokens * self.soft / self.hard)
        return _lower(ahead, window and window * self.soft / 100)

    def due(self, last_stop: float | None) -> float:
        """The percentage at which the next interruption comes."""
        return self.hard if last_stop is None else max(self.hard, last_stop + self.repeat)


def outlives_summary(typed: int, window: int) -> bool:
    """Whether a message that has just been typed is sure to be in the record whole."""
    return typed <= RECORD_SHARE * window / 2


def _lower(one: float | None, other: float | None) -> float | None:
    return other if one is None else one if other is None else min(one, other)
