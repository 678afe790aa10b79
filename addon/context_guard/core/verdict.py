"""What the guard made of one request."""

from dataclasses import dataclass
from typing import NamedTuple

from context_guard.core.model import Makeup, Request
from context_guard.core.policy import Decision, Level, Rules
from context_guard.core.threads import Thread
from context_guard.core.windows import Scope, Window


class FitPlan(NamedTuple):
    budget: int
    """The size to reach, in the estimator's tokens."""
    lossy: bool
    """There is evidence that the request will not fit, so more than old reasoning may go."""


@dataclass(slots=True)
class Verdict:
    request: Request
    thread: Thread
    rules: Rules
    at: float
    items: Makeup
    """What a full resend would carry, apart from the preamble."""
    uncertain: bool
    chain_unknown: bool
    size: int
    """The best figure for the request itself. Fitting lowers it."""
    tokens: int
    """The meter: `size`, or at least the window while the thread is pinned."""
    window: Window | None
    decision: Decision
    crossed_soft: bool = False
    fit: FitPlan | None = None
    fitted: bool = False
    irreducible: bool = False
    """Fitting has removed all that it may."""

    @property
    def makeup(self) -> Makeup:
        return self.items.plus(Makeup(instructions=self.request.content.preamble))

    @property
    def percent(self) -> float | None:
        return self.window.percent(self.tokens) if self.window else None

    @property
    def level(self) -> Level:
        return self.rules.level(self.percent)

    @property
    def scope(self) -> Scope:
        return scope_of(self.request)

    def record_fit(self, removed: int, *, irreducible: bool) -> None:
        self.size = round(self.size * (1 - removed / self.makeup.total))
        self.fitted, self.irreducible = removed > 0, irreducible


def scope_of(request: Request) -> Scope:
    return Scope(request.host, request.content.model, request.content.long_context)
