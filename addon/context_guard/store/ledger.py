"""The record of one request: a row in the store, and plain data on its mitmproxy flow."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import decode, encode

from context_guard.core.items import TokensByKind
from context_guard.core.losses import Excess, Lacks, Loss
from context_guard.core.meter import Meter
from context_guard.core.model import Usage
from context_guard.core.thresholds import BUDGETED, MENDED, SHORTENED, Action, Thresholds
from context_guard.core.verdict import Verdict

_MOST_LOSSES = 200


class Details(Struct, frozen=True, omit_defaults=True):
    """Why a request was refused or shortened, what it lost, and what its model got back."""

    excess: Excess | None = None
    losses: Sequence[Loss] = ()
    more_losses: int = 0
    said: str = ""
    """The error that led to a mend, without what it quoted."""
    lacks: Lacks = Lacks()
    taken: int = 0
    """The tokens that this request is the first to lack."""


class Entry(NamedTuple):
    at: float
    host: str
    thread: str
    client: str
    model: str
    kind: str
    tokens: int
    """The request's size as it arrived, less what earlier rescues, but no budget, take out."""
    tokens_after: int
    """The thread's figure once the exchange was over."""
    input_tokens: int | None
    output_tokens: int | None
    window: int | None
    window_source: str | None
    instructions: int
    messages: int
    tool_output: int
    reasoning: int
    images: int
    soft_percent: float
    hard_percent: float
    level: str
    action: str
    outcome: str
    """pending, ok, overflow, rejected (for one item), failed, or held (never sent)."""
    shortened: int = 0
    """The tokens that the client sent and the model did not get."""
    reason: str = ""
    soft_tokens: int | None = None
    hard_tokens: int | None = None
    details: str = ""
    """`Details` as JSON, if there are any."""
    cached_tokens: int | None = None
    """The part of `input_tokens` that was read from the prompt cache."""
    budget: int | None = None
    mode: str = ""
    """The `action` setting that applied."""
    rescued: bool = False
    """As the client sent it, it would have been turned down."""

    @property
    def explained(self) -> Details:
        return decode(self.details, type=Details) if self.details else Details()

    @property
    def upstream(self) -> int:
        """The tokens that the backend got, or would have got."""
        if self.input_tokens or self.action == SHORTENED:
            return self.input_tokens or self.by_kind.total
        return self.tokens - self.shortened if self.budget and not self.rescued else self.tokens

    @property
    def thresholds(self) -> Thresholds:
        """The thresholds that were in force."""
        return Thresholds.recorded_in(self._asdict())

    @property
    def by_kind(self) -> TokensByKind:
        return TokensByKind(*(getattr(self, part) for part in TokensByKind._fields))

    @property
    def percent(self) -> float | None:
        return 100 * self.tokens / self.window if self.window else None

    @property
    def reached(self) -> int:
        """The most that the thread held during the exchange. Every peak is the largest of these."""
        return max(self.tokens, self.tokens_after)

    @property
    def is_compaction(self) -> bool:
        """One that happened."""
        return self.kind == "compaction" and self.outcome == "ok"

    @property
    def is_dead_end(self) -> bool:
        """Its client got an error or a notice for its size or a defect, and no way on."""
        turned_down = self.outcome in ("overflow", "rejected") and self.action == Action.FORWARD
        return turned_down or self.action == Action.OVERFLOW


def entry_for(
    verdict: Verdict,
    meter: Meter,
    outcome: str,
    usage: Usage | None = None,
    recalls: Sequence[Loss] = (),
) -> Entry:
    request, window = verdict.request, verdict.window
    settled = meter.history.total + verdict.preamble
    after = meter.size(settled, meter.history.reasoning if request.judged_whole else 0)
    hidden = verdict.hidden_beside(usage.input) if usage and usage.input else verdict.hidden
    # A request that was refused lost nothing: the model never saw it.
    lost = [*recalls, *verdict.changes] if outcome in ("pending", "ok") else []
    error = verdict.rejection or (verdict.trial and verdict.trial.error)
    said = error.message if error else ""
    taken = verdict.measured_tokens - verdict.sent_tokens if verdict.newly_shortened else 0
    if verdict.excess and verdict.excess.budget:
        taken = verdict.excess.size - verdict.sent_tokens
    listed, more = tuple(lost[:_MOST_LOSSES]), len(lost[_MOST_LOSSES:])
    details = Details(verdict.excess, listed, more, said, verdict.lacks, taken)
    return Entry(
        verdict.at,
        request.host,
        verdict.thread_id,
        request.origin.client,
        request.model,
        str(request.kind),
        verdict.measured_tokens,
        after + (hidden if verdict.budgeted else 0) if outcome == "ok" else verdict.measured_tokens,
        usage.input if usage else None,
        usage.output if usage else None,
        window.tokens if window else None,
        str(window.source) if window else None,
        *verdict.by_kind,
        verdict.thresholds.soft,
        verdict.thresholds.hard,
        str(verdict.level),
        _action(verdict, outcome),
        outcome,
        hidden,
        verdict.why,
        verdict.thresholds.soft_tokens,
        verdict.thresholds.hard_tokens,
        encode(details).decode() if details != Details() else "",
        usage.cached if usage else None,
        verdict.thresholds.budget,
        str(verdict.thresholds.mode),
        verdict.rescued,
    )


def _action(verdict: Verdict, outcome: str) -> str:
    if outcome not in ("overflow", "rejected", "held"):
        if verdict.newly_shortened:
            return BUDGETED if verdict.excess and verdict.excess.budget else SHORTENED
        if verdict.trial:
            return MENDED
    return str(verdict.decision.action)
