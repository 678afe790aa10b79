"""What the guard made of one request.

A verdict is a value, and refers to its thread only by id. Shortening the request, or hearing of
its refusal, gives a new verdict.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from context_guard.core.attempts import Attempt, Trial
from context_guard.core.items import ATTACHMENTS, Item, Part, TokensByKind
from context_guard.core.limits import ESTIMATED, IN_TOKENS, NEWEST, SIZE_OF, Limit, Limits, size_of
from context_guard.core.losses import Excess, Lacks, Loss
from context_guard.core.model import Failure, Refusal, Request, Sender, Unit
from context_guard.core.reasons import BEARER_HINT, Decision, Reason
from context_guard.core.thresholds import Action, Level, Thresholds
from context_guard.core.tools import TokensByTool
from context_guard.core.windows import Window


class Stored(Struct, frozen=True, kw_only=True):
    """The history that the server holds under a reply's id, for a chained request to continue."""

    thread_id: str = ""
    by_kind: TokensByKind = TokensByKind()
    by_tool: TokensByTool = TokensByTool()
    removed: int = 0
    """The tokens that the guard took out of that history."""
    lacks: Lacks = Lacks()
    rescued: bool = False
    uncertain: bool = False
    """Only the backend knows its size."""
    guessed: bool = False
    """The guard did not see that reply, and takes it for the thread's last."""
    first_reply: bool = False


class Verdict(Struct, frozen=True, kw_only=True):
    request: Request
    thread_id: str
    sender: Sender
    thresholds: Thresholds
    at: float
    window: Window | None
    stored: Stored
    limits: Limits
    tested: Limits
    """Those that it goes without, to find out whether they still hold."""
    budgeted: Limits = ()
    """Those that only its budget sets."""
    attempt: Attempt
    may_be_edited: bool
    may_be_compaction: bool
    sent: Sequence[Item]
    """What is left of the request's items."""
    history: TokensByKind
    """Tokens that the server already holds, plus this request's items after shortening."""
    preamble: int
    """The tokens of the instructions and tools that it states besides."""
    by_tool: TokensByTool
    step: int = NEWEST
    sent_tokens: int = 0
    """The best figure for the size of what goes upstream."""
    measured_tokens: int = 0
    """The same before any new change, and with what a budget hides."""
    meter_tokens: int = 0
    """What the policy goes by: the measured size, or after a refusal at least the window."""
    removed: int = 0
    """The tokens that shortening and mends take out."""
    scale: float = 1
    """Real tokens for each of those."""
    lacks: Lacks = Lacks()
    rescued: bool = False
    """As the client sent it, it would have been turned down."""
    max_output: int = 0
    """The limit on the reply, if the guard has lowered it."""
    decision: Decision = Decision(Action.FORWARD, Reason.SIDE_REQUEST)
    crossed_soft: bool = False
    asked_for: bool = False
    """The guard has asked for a compaction since the thread last shrank."""
    newly_shortened: bool = False
    refusal: Refusal | None = None
    trial: Trial | None = None
    """The new mends that it goes with."""
    rejection: Failure | None = None
    """An error about one of its items."""
    excess: Excess | None = None
    """The limit for which it was refused or newly shortened."""
    losses: tuple[Loss, ...] = ()
    """What it has newly lost."""
    signature_in_the_way: bool = False
    """It was refused, and would be edited if it were not signed."""

    @property
    def changes(self) -> tuple[Loss, ...]:
        """All that is new about it."""
        return *(self.trial.changes if self.trial else ()), *self.losses

    @property
    def bearer_hint(self) -> str:
        return BEARER_HINT if self.signature_in_the_way else ""

    @property
    def why(self) -> str:
        """The reason for what was done to it, for a person to read."""
        (action, reason), most = self.decision, self.thresholds.hard_tokens
        turned_down = self.refusal or self.rejection
        if self.newly_shortened and self.excess and not turned_down:
            return (
                "it was over its budget"
                if self.excess.budget
                else f"it had too many {self.excess.on}"
            )
        if self.trial and not turned_down and action is Action.FORWARD:
            return "the backend had rejected its history"
        stopped = action in (Action.PAUSE, Action.COMPACT) and not self.refusal
        past = stopped and most and self.meter_tokens >= most
        return (
            f"it is past hard_tokens ({most:,}), and {reason}"
            if past
            else f"{reason}{self.bearer_hint}"
        )

    @property
    def by_kind(self) -> TokensByKind:
        return self.history.plus(TokensByKind(instructions=self.preamble))

    @property
    def estimate(self) -> int:
        """What is sent, by the sum of its items alone."""
        return self.history.total + self.preamble

    @property
    def hidden(self) -> int:
        """What the client has sent and the model does not get, in the model's own tokens."""
        return self.hidden_beside(self.sent_tokens)

    def hidden_beside(self, sent: int) -> int:
        """The whole less what was sent, since markers are estimated worse than plain text."""
        removed = self.scale * max(0, self.removed + self.stored.removed)
        rest = self.scale * self.estimate + removed - sent
        return round(min(max(rest, removed / 2), 2 * removed))

    @property
    def spared(self) -> int:
        """The same under a budget, where it counts towards the thresholds."""
        return self.hidden if self.budgeted else 0

    @property
    def window_tokens(self) -> int | None:
        return self.window.tokens if self.window else None

    @property
    def percent(self) -> float | None:
        return self.window.percent(self.meter_tokens) if self.window else None

    @property
    def level(self) -> Level:
        return self.thresholds.level(self.meter_tokens, self.window_tokens)

    @property
    def pressure(self) -> float | None:
        return self.thresholds.pressure(self.meter_tokens, self.window_tokens)

    @property
    def uncertain(self) -> bool:
        """Only the backend knows how large the request is."""
        parts = (item.part for items in (self.request.preamble, self.sent) for item in items)
        return self.stored.uncertain or Part.FILE in parts

    @property
    def comes_back_whole(self) -> bool:
        """The history is on the server, and the client sends all of it if this request fails."""
        return self.request.parent is not None and self.request.resent_on_failure

    @property
    def mostly_attachments(self) -> bool:
        attached = sum(item.bytes for item in self.sent if item.part in ATTACHMENTS)
        return 2 * attached > self.size_in(Unit.BYTES)

    @property
    def is_edited(self) -> bool:
        return self.sent is not self.request.items or bool(self.max_output)

    @property
    def is_shortenable(self) -> bool:
        return self.may_be_edited and not self.comes_back_whole

    @property
    def rooms(self) -> Limits:
        """What its limits leave for its items."""
        limits = (*self.limits, *self.budgeted) if self.is_shortenable else ()
        return tuple(self._room(limit) for limit in limits if limit.unit in SIZE_OF)

    @property
    def tools_too_large(self) -> bool:
        """The definitions of its tools leave no room for a conversation."""
        definitions = sum(self.by_tool.definitions.values()) * self.sent_tokens
        return definitions > (self.window_tokens or math.inf) * max(self.estimate, 1)

    def size_in(self, unit: Unit) -> int:
        """The size of what goes upstream."""
        if unit in IN_TOKENS:
            return self.sent_tokens
        if unit is Unit.OUTPUT:
            return self.sent_tokens + (self.max_output or self.request.max_output)
        if unit is Unit.TOOLS:
            return len(self.by_tool.definitions)
        size = size_of(self.sent, unit)
        if unit is Unit.BYTES:  # The body also has bytes that belong to no item.
            size += self.request.bytes - size_of(self.request.items, unit)
        return size

    def counted(self, unit: Unit) -> int:
        """The same as a `Limit` counts it."""
        return self.estimate if unit in IN_TOKENS else self.size_in(unit)

    def estimated(self, tokens: int) -> int:
        """So many of the model's tokens, in the estimator's."""
        return tokens * self.estimate // max(self.sent_tokens, 1)

    def _room(self, limit: Limit) -> Limit:
        if self.request.parent:  # The steps of a chain's earlier requests are not in this one.
            limit = limit._replace(since=NEWEST)
        if limit.unit not in ESTIMATED:
            return limit
        rest = self.preamble + self.stored.by_kind.total
        if limit.unit is Unit.BYTES:
            rest = self.request.bytes - size_of(self.request.items, Unit.BYTES)
        # Rounded, so that a time of day in the instructions does not move every earlier cut.
        grain = max(1, limit.size // 100)
        return limit._replace(size=max(0, limit.size - math.ceil(rest / grain) * grain))
