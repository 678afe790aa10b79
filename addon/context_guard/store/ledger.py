"""The record of one request: a row in the store, and plain data on its mitmproxy flow."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import decode, encode

from context_guard.core.items import TokensByKind
from context_guard.core.losses import Excess, Loss
from context_guard.core.meter import Meter
from context_guard.core.model import Usage
from context_guard.core.thresholds import MENDED, SHORTENED, Thresholds
from context_guard.core.verdict import Verdict

_MOST_LOSSES = 200


class Details(Struct, frozen=True, omit_defaults=True):
    """Why a request was refused or shortened, what it lost, and what its model got back."""

    excess: Excess | None = None
    losses: Sequence[Loss] = ()
    more_losses: int = 0
    said: str = ""
    """The error that led to a mend, without what it quoted."""


class Entry(NamedTuple):
    at: float
    host: str
    thread: str
    client: str
    model: str
    kind: str
    tokens: int
    """The request's size as it arrived, less what earlier rescues take out of it."""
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
    """The tokens that the guard took out of it."""
    reason: str = ""
    soft_tokens: int | None = None
    hard_tokens: int | None = None
    details: str = ""
    """`Details` as JSON, if there are any."""
    cached_tokens: int | None = None
    """The part of `input_tokens` that was read from the prompt cache."""

    @property
    def explained(self) -> Details:
        return decode(self.details, type=Details) if self.details else Details()

    @property
    def upstream(self) -> int:
        """The tokens that the backend got, or would have got."""
        return self.input_tokens or (
            self.by_kind.total if self.action == SHORTENED else self.tokens
        )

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
    def share(self) -> float | None:
        return 100 * self.reached / self.window if self.window else None

    @property
    def is_compaction(self) -> bool:
        """One that happened."""
        return self.kind == "compaction" and self.outcome == "ok"

    @property
    def is_rescue(self) -> bool:
        return self.action == SHORTENED and self.outcome == "ok"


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
    # A request that was refused lost nothing: the model never saw it.
    lost = [*recalls, *verdict.changes] if outcome in ("pending", "ok") else []
    error = verdict.rejection or (verdict.trial and verdict.trial.error)
    said = error.message if error else ""
    details = Details(verdict.excess, tuple(lost[:_MOST_LOSSES]), len(lost[_MOST_LOSSES:]), said)
    return Entry(
        verdict.at,
        request.host,
        verdict.thread_id,
        request.origin.client,
        request.model,
        str(request.kind),
        verdict.measured_tokens,
        after if outcome == "ok" else verdict.measured_tokens,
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
        verdict.removed + verdict.stored.removed,
        verdict.why,
        verdict.thresholds.soft_tokens,
        verdict.thresholds.hard_tokens,
        encode(details).decode() if details != Details() else "",
        usage.cached if usage else None,
    )


def _action(verdict: Verdict, outcome: str) -> str:
    if outcome not in ("overflow", "rejected", "held"):
        if verdict.newly_shortened:
            return SHORTENED
        if verdict.trial:
            return MENDED
    return str(verdict.decision.action)
