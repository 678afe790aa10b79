"""Options edited while the guard runs. mitmweb sends each keystroke as an edit of its own."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any

from context_guard.core.thresholds import Mode
from context_guard.settings.errors import SettingsError
from context_guard.settings.model import FEWEST_LIVE_TOKENS, IN_TOKENS, Settings, validated
from context_guard.settings.sources import OPTIONS

SETTLE_SECONDS = 3
_EAGERNESS = {Mode.WARN: 0, Mode.RESCUE: 1, Mode.AUTO: 2, Mode.PAUSE: 3, Mode.COMPACT: 3}


class LiveOptions:
    """Holds back each edit that could do harm if it is only the start of a value."""

    def __init__(self, on_settled: Callable[[], None]) -> None:
        self.in_force: dict[str, Any] = {}
        self._on_settled = on_settled
        self._before: dict[str, tuple[Any, float]] = {}
        """What was in force before the typing began, and when the last key was pressed."""
        self._waiting: dict[str, tuple[Any, asyncio.TimerHandle]] = {}

    def offer(self, edited: dict[str, Any], current: Settings) -> None:
        """Raises if one is out of range."""
        values = {
            OPTIONS[option]: validated(OPTIONS[option], value, f"option {option}")
            for option, value in edited.items()
        }
        waiting = {OPTIONS[option]: value for option, (value, _) in self._waiting.items()}
        wanted = current.model_copy(update=waiting | values)
        for name in values:
            _check_range(name, wanted)
        for option, value in edited.items():
            name = OPTIONS[option]
            if _is_safe(name, getattr(current, name), values[name]):
                self._before[option] = self._value_before(option), time.monotonic()
                self.in_force[option] = value
            else:
                timer = asyncio.get_running_loop().call_later(
                    SETTLE_SECONDS, self._settle, option, value
                )
                self._waiting[option] = values[name], timer

    def withdraw(self, option: str) -> None:
        if waiting := self._waiting.pop(option, None):
            waiting[1].cancel()

    def undo(self, option: str) -> None:
        """A bad keystroke shows that those just before it were only the start of a value."""
        before = self._value_before(option)
        self.in_force.pop(option, None)
        self.in_force |= {} if before is None else {option: before}

    def _value_before(self, option: str) -> Any:
        value, at = self._before.pop(option, (None, -math.inf))
        return value if time.monotonic() - at < SETTLE_SECONDS else self.in_force.get(option)

    def _settle(self, option: str, value: Any) -> None:
        del self._waiting[option]
        self.in_force[option] = value
        self._on_settled()


def _check_range(name: str, wanted: Settings) -> None:
    value = getattr(wanted, name)
    if name == "models":
        for own in value.values():
            for key in own:
                _check_range(key, wanted.model_copy(update=own))
    elif name in wanted.ranges:
        low, high = wanted.ranges[name]
        if not low <= value <= high:
            raise SettingsError(f"{name} must be {low:g} to {high:g}")
    elif name == "windows" or name in IN_TOKENS:
        counts = value.values() if name == "windows" else filter(None, [value])
        if any(count < FEWEST_LIVE_TOKENS for count in counts):
            raise SettingsError(f"{name} must be at least {FEWEST_LIVE_TOKENS:,} tokens")


def _is_safe(name: str, old: Any, new: Any) -> bool:
    """Whether the guard will step in no sooner than before, and keep its files where they are."""
    if old == new or name in ("notice", "keep_messages", "recall", "mend", "hosts"):
        return True
    if name == "enabled":
        return not new
    if name == "action":
        return _EAGERNESS[new] < _EAGERNESS[old]
    if name == "windows":
        return old.keys() == new.keys() and all(new[model] >= old[model] for model in old)
    if name.endswith("_percent") or name in IN_TOKENS:
        return new is None or (old is not None and new > old)
    return False
