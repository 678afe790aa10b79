"""What the guard made of one request."""

from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from context_guard.core.case import Sender
from context_guard.core.contents import Contents
from context_guard.core.items import Changes, Item, Makeup, Part, changed, totals
from context_guard.core.lessons import Attempt
from context_guard.core.limits import Limit, Sizes, licence, next_goal
from context_guard.core.model import Kind, Refusal, Request, Unit
from context_guard.core.rules import Action, Decision, Level, Mode, Rules
from context_guard.core.shorten import Goal, shorten
from context_guard.core.threads import Thread
from context_guard.core.windows import Window


class Verdict(Struct, frozen=True, dict=True):
    request: Request
    thread: Thread
    sender: Sender
    rules: Rules
    at: float
    chained: Makeup
    """What the backend holds already, of a request on a chain."""
    chain_unknown: bool
    history: Makeup
    """That and the items, as they are sent."""
    preamble: int
    size: int
    """The best figure for what is sent."""
    tokens: int
    """The meter: the size before any new change, and at least the window after a refusal."""
    window: Window | None
    changes: Changes
    limits: dict[Unit, Limit]
    contents: Contents
    attempt: Attempt
    removed_from_chain: int = 0
    removed: int = 0
    """The tokens that `changes` take out."""
    decision: Decision = Decision(Action.FORWARD, "a side request is never held back")
    chain_uncertain: bool = False
    crossed_soft: bool = False
    may_be_compaction: bool = False
    asked_for: bool = False
    """The guard has asked for a compaction since the thread last shrank."""
    newly_shortened: bool = False
    refusal: Refusal | None = None

    @cached_property
    def makeup(self) -> Makeup:
        return self.history.plus(Makeup(instructions=self.preamble))

    @property
    def percent(self) -> float | None:
        return self.window.percent(self.tokens) if self.window else None

    @cached_property
    def level(self) -> Level:
        return self.rules.level(self.tokens, self.window.tokens if self.window else None)

    @property
    def pressure(self) -> float | None:
        return self.rules.pressure(self.tokens, self.window.tokens if self.window else None)

    @property
    def uncertain(self) -> bool:
        """Only the backend knows how large the request is."""
        files = totals(self.request.preamble)[Part.FILE] + totals(self.request.items)[Part.FILE]
        return self.chain_uncertain or files > 0

    @property
    def sent(self) -> Sequence[Item]:
        return changed(self.request.items, self.changes)

    @property
    def may_be_edited(self) -> bool:
        forbidden = self.rules.mode is Mode.WARN or self.request.signed
        return not (forbidden or self.attempt.unedited)

    @property
    def comes_back_whole(self) -> bool:
        """The history is on the server, and would be in the request only if this one failed."""
        habits = self.request.origin.habits
        resends = self.request.replayable or (habits is not None and habits.resends_chain)
        return self.request.parent is not None and resends

    @property
    def sizes(self) -> Sizes:
        sent = self.sent
        images = [item.bytes for item in sent if item.part is Part.IMAGE]
        saved = sum(item.bytes for item in self.request.items) - sum(item.bytes for item in sent)
        return Sizes(
            self.size, self.makeup.total, self.request.bytes - saved, len(images), sum(images)
        )

    @property
    def needs_shortening(self) -> bool:
        watched = self.limits or self.request.kind is Kind.COMPACTION
        return bool(watched) and any(map(self._goal, Unit))

    def shortened(self) -> "Verdict":
        """The verdict on the request once it is as short as it has to be, or as it can be."""
        verdict = self
        for unit in Unit:
            if goal := verdict._goal(unit):
                verdict = verdict._reaching(goal)
        return verdict

    def can_shorten(self, unit: Unit, limit: Limit) -> bool:
        if not self.may_be_edited or self.request.kind is Kind.SIDE:
            return False
        if self.comes_back_whole:
            return True
        excess = self.sizes.excess_over(unit, limit.size)
        shorter = self._reaching(Goal(unit, excess, licence(self.request.kind)))
        return shorter is not self and shorter.sizes.of(unit) <= limit.size + 1

    def _reaching(self, goal: Goal) -> "Verdict":
        request = self.request
        changes, _ = shorten(
            request.items, goal, self.changes, binds_reasoning=request.binds_reasoning
        )
        if changes == self.changes:
            return self
        history = self.chained.plus(Makeup.of(changed(request.items, changes)))
        removed = self.history.total - history.total
        size = round(self.size * (1 - removed / max(self.makeup.total, 1)))
        return replace(
            self,
            changes=changes,
            history=history,
            size=size,
            removed=self.removed + removed,
            newly_shortened=True,
        )

    def _goal(self, unit: Unit) -> Goal | None:
        kind = self.request.kind
        watched = unit in self.limits or (kind is Kind.COMPACTION and unit is Unit.TOKENS)
        if not watched or kind is Kind.SIDE or self.comes_back_whole or not self.may_be_edited:
            return None
        limit = self.limits.get(unit)
        goal = next_goal(kind, unit, self.sizes, limit, self.window)
        if goal and kind is Kind.TURN and limit and not self.can_shorten(unit, limit):
            return None  # It would lose its output, and fit no better.
        return goal
