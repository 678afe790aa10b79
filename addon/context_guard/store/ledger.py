"""The record of one request: a row in the store, and plain data on its mitmproxy flow."""

from typing import NamedTuple

from context_guard.core.items import TokensByKind
from context_guard.core.meter import Meter
from context_guard.core.model import Usage
from context_guard.core.thresholds import SHORTENED, Thresholds
from context_guard.core.verdict import Verdict


class Entry(NamedTuple):
    at: float
    host: str
    thread: str
    client: str
    model: str
    kind: str
    tokens: int
    """The meter before the request was sent."""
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
    """pending, ok, overflow, failed, or held if it never went upstream."""
    shortened: int = 0
    """The tokens that the guard took out of it."""
    reason: str = ""
    soft_tokens: int | None = None
    hard_tokens: int | None = None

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


def entry_for(verdict: Verdict, meter: Meter, outcome: str, usage: Usage | None = None) -> Entry:
    request, window = verdict.request, verdict.window
    settled = meter.history.total + verdict.preamble
    after = meter.size(settled, meter.history.reasoning * request.judged_whole)
    return Entry(
        verdict.at,
        request.host,
        verdict.thread_id,
        request.origin.client,
        request.model,
        str(request.kind),
        verdict.meter_tokens,
        after if outcome == "ok" else verdict.meter_tokens,
        usage.input if usage else None,
        usage.output if usage else None,
        window.tokens if window else None,
        str(window.source) if window else None,
        *verdict.by_kind,
        verdict.thresholds.soft,
        verdict.thresholds.hard,
        str(verdict.level),
        SHORTENED
        if verdict.newly_shortened and outcome != "overflow"
        else str(verdict.decision.action),
        outcome,
        verdict.removed,
        str(verdict.decision.reason),
        verdict.thresholds.soft_tokens,
        verdict.thresholds.hard_tokens,
    )
