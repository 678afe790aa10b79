"""What the user has asked for, and what the guard can do."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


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
    COMPACT = "compact"
    RETRY = "retry"
    """The client is made to send a refused request again, to be shortened on the way."""
    REWORD = "reword"
    """A refusal is put in the wording that the client recovers from."""
    OVERFLOW = "overflow"
    """The guard gives up, with a notice that names the cause."""


CUES = Action.COMPACT, Action.REWORD
"""The answers that make a client compact."""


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
