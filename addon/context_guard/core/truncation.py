"""Noticing a server that drops the start of a conversation, and answers as if it had not.

Its usage stays flat, or falls, while the history that is sent to it grows. Usage below the estimate
is no sign by itself: estimates are rough, and servers skip tools that they do not know.
"""

from typing import NamedTuple

from context_guard.core.meter import Anchor

_LEAST_GROWTH = 1000
_REQUESTS = 2
_SMALLEST_PLATEAU = 1000
_CLEARLY_MORE = 1.25


class Truncated(NamedTuple):
    window: int | None
    """None if one request has shown it, but not where the limit is."""


class Plateau(NamedTuple):
    """The last request whose usage kept up with the history, and what has come since."""

    anchor: Anchor
    sent: int
    """Its estimate, reasoning and images aside."""
    peak: int
    flat: int = 0

    def after(self, anchor: Anchor, sent: int) -> "Plateau":
        usage, growth = anchor.usage.input, sent - self.sent
        # A gateway that leaves cached tokens out reports far less than a full window would hold.
        if growth <= 0 or usage - self.anchor.usage.input > growth / 3 or 2 * usage < self.peak:
            return Plateau(anchor, sent, usage)
        return self._replace(peak=max(self.peak, usage), flat=self.flat + 1)

    def is_a_window(self, sent: int) -> bool:
        grown = sent - self.sent > max(_LEAST_GROWTH, self.peak / 4)
        return grown and self.flat >= _REQUESTS and self.peak >= _SMALLEST_PLATEAU


def cut_to_size(usage: int, sent: int) -> bool:
    """One message that is too large is cut to exactly the window, which is a round number."""
    return usage >= 2048 and usage % 1024 == 0 and sent > _CLEARLY_MORE * usage


def lost_its_text(usage: int, text: int) -> bool:
    """No tokenizer halves a text, as dropping its instructions does to an agent's first request."""
    return _SMALLEST_PLATEAU / 4 <= usage < min(text / 2, text - _LEAST_GROWTH)
