"""How full one thread is.

The meter is the size of the request about to be sent. Estimates alone drift, and usage alone is one
request late, so the last real usage is an anchor and only the growth since then is estimated.
"""

from dataclasses import dataclass
from typing import NamedTuple

from context_guard.core.items import TokensByKind
from context_guard.core.model import Usage

_SHRINK_SHARE = 0.2
_SHRINK_TOKENS = 1000


class Anchor(NamedTuple):
    """A size that the backend reported, beside the guard's estimate of the same thing."""

    usage: Usage
    estimate: int
    """What the estimator made of the same request and reply."""
    reply: int = 0
    """The reply's part of that estimate."""


@dataclass(slots=True)
class Meter:
    history: TokensByKind = TokensByKind()
    """The tokens of the last accepted turn and of its reply."""
    estimate: int = 0
    """The estimate of the last turn, as the client sent it."""
    anchor: Anchor | None = None
    as_of: float = 0.0
    """Replies to requests sent before this describe a conversation that has moved on."""
    measured: bool = False
    """The backend has reported this thread's usage at least once."""
    unshortened: tuple[int, int] = (0, 0)
    """The size and the estimate of the last turn that was whole."""

    def scale(self, size: int, estimate: int) -> float:
        """Real tokens per estimated token in what is hidden. Markers would be a poor guide."""
        if 2 * self.unshortened[1] > estimate:
            size, estimate = self.unshortened
        return size / max(estimate, 1)

    def size(self, estimate: int, reasoning: int) -> int:
        """`reasoning` is what the request may be judged by, although usage has left it out."""
        if self.anchor is None:
            return estimate
        usage, growth = self.anchor.usage, estimate - self.anchor.estimate
        if self.anchor.reply and growth <= -self.anchor.reply:  # It does not hold the reply.
            anchored = usage.input + growth + self.anchor.reply
        else:
            anchored = max(usage.total + growth, usage.input if self.anchor.reply else 0)
        # The larger, not the sum: usage may or may not include earlier reasoning.
        return max(anchored, min(estimate, anchored + reasoning), 0)

    def fell_to(self, estimate: int) -> bool:
        return _is_far_below(estimate, self.estimate)

    def describes(self, estimate: int) -> bool:
        """Some clients compact with a digest of the history, of which the anchor says nothing."""
        return self.anchor is None or not _is_far_below(estimate, self.anchor.estimate)

    def settle(self, history: TokensByKind, anchor: Anchor | None, sent_at: float) -> None:
        """The backend accepted a turn."""
        if sent_at < self.as_of:
            return
        self.history = history
        if anchor:
            self.anchor, self.as_of, self.measured = anchor, sent_at, True

    def restart(self, history: TokensByKind, now: float) -> None:
        """The thread shrank, so nothing measured before holds."""
        self.history, self.as_of = history, now
        self.anchor, self.estimate = None, 0


def _is_far_below(estimate: int, before: int) -> bool:
    return before - estimate > max(_SHRINK_TOKENS, _SHRINK_SHARE * before)
