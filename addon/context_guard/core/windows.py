"""Which input limit applies to a request: override, learned, catalog, or the table's estimate."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from context_guard.core.table import Figures, Table, override_for

FACT_SECONDS = 7 * 24 * 3600
_MOST_SCOPES = 5000
_MOST_FACTS_PER_SCOPE = 100


class Source(StrEnum):
    OVERRIDE = "override"
    LEARNED = "learned"
    CATALOG = "catalog"
    ESTIMATE = "estimate"


class Window(NamedTuple):
    tokens: int
    source: Source
    ceiling: int
    """A larger request is certain to be rejected, as far as anyone knows."""

    def percent(self, tokens: int) -> float:
        return 100 * tokens / self.tokens


class Scope(NamedTuple):
    host: str
    model: str
    long_context: bool = False


class Basis(StrEnum):
    CATALOG = "catalog"
    STATED = "stated"
    """An overflow error named the limit."""
    INFERRED = "inferred"
    """An overflow error named none, so the limit is at most that thread's rejected request."""
    ACCEPTED = "accepted"
    """The largest input that the backend has taken."""


class Fact(NamedTuple):
    tokens: int
    at: float
    ceiling: int = 0


Slot = tuple[Basis, str]
"""A basis and, for an inferred limit, the thread that met it."""

Changes = dict[tuple[Scope, Slot], Fact | None]

_CATALOG: Slot = Basis.CATALOG, ""
_STATED: Slot = Basis.STATED, ""
_ACCEPTED: Slot = Basis.ACCEPTED, ""


class Windows:
    def __init__(self, table: Table) -> None:
        self.overrides: Mapping[str, int] = {}
        self._table = table
        self._facts: dict[Scope, dict[Slot, Fact]] = {}
        self._changes: Changes = {}

    def resolve(self, scope: Scope, profile: str, thread: str, now: float) -> Window | None:
        if tokens := override_for(scope.model, self.overrides):
            return Window(tokens, Source.OVERRIDE, tokens)
        facts = self._current(scope, now)
        if tokens := _learned(facts, thread):
            return Window(tokens, Source.LEARNED, tokens)
        window = self._published(scope, profile, now)
        accepted = facts[_ACCEPTED].tokens if _ACCEPTED in facts else 0
        if window and accepted > window.tokens:
            tokens = max(window.ceiling, accepted)
            return Window(tokens, Source.LEARNED, tokens)
        return window

    def on_catalog(self, host: str, models: Mapping[str, Figures], now: float) -> None:
        for model, figures in models.items():
            scope = Scope(host, model)
            before = self._current(scope, now).get(_CATALOG)
            if before and before.tokens != figures.window:
                for slot in list(self._facts[scope]):
                    self._set(scope, slot, None)
            self._set(scope, _CATALOG, Fact(figures.window, now, figures.ceiling))

    def on_accepted(self, scope: Scope, tokens: int, now: float) -> None:
        facts = self._current(scope, now)
        for slot, fact in list(facts.items()):
            if slot[0] in (Basis.STATED, Basis.INFERRED) and fact.tokens < tokens:
                self._set(scope, slot, None)
        if _ACCEPTED not in facts or facts[_ACCEPTED].tokens < tokens:
            self._set(scope, _ACCEPTED, Fact(tokens, now))

    def on_stated_limit(self, scope: Scope, limit: int, now: float) -> None:
        accepted = self._current(scope, now).get(_ACCEPTED)
        if accepted and accepted.tokens > limit:
            self._set(scope, _ACCEPTED, None)  # That was before the limit was lowered.
        self._set(scope, _STATED, Fact(limit, now))

    def on_rejected(
        self, scope: Scope, thread: str, size: int, known: Window | None, now: float
    ) -> None:
        accepted = self._current(scope, now).get(_ACCEPTED)
        limit = max(size, accepted.tokens if accepted else 1)
        if known is None or limit < known.tokens:
            self._set(scope, (Basis.INFERRED, thread), Fact(limit, now))

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, {}
        return changes

    def apply(self, changes: Changes) -> None:
        for (scope, slot), fact in changes.items():
            facts = self._facts.setdefault(scope, {})
            facts.pop(slot, None)
            if fact:
                facts[slot] = fact
            if len(facts) > _MOST_FACTS_PER_SCOPE:
                del facts[next(slot for slot in facts if slot[0] is Basis.INFERRED)]
            if len(self._facts) > _MOST_SCOPES:
                del self._facts[next(iter(self._facts))]

    def _set(self, scope: Scope, slot: Slot, fact: Fact | None) -> None:
        self._changes[scope, slot] = fact
        self.apply({(scope, slot): fact})

    def _current(self, scope: Scope, now: float) -> dict[Slot, Fact]:
        facts = self._facts.get(scope, {})
        return {slot: fact for slot, fact in facts.items() if now - fact.at < FACT_SECONDS}

    def _published(self, scope: Scope, profile: str, now: float) -> Window | None:
        if listed := self._current(Scope(scope.host, scope.model), now).get(_CATALOG):
            figures, source = Figures(listed.tokens, listed.ceiling), Source.CATALOG
        elif estimated := self._table.find(scope.model, profile):
            figures, source = estimated, Source.ESTIMATE
        else:
            return None
        tokens = figures.ceiling if scope.long_context else figures.window
        return Window(tokens, source, figures.ceiling)


def _learned(facts: dict[Slot, Fact], thread: str) -> int | None:
    # One thread's rejection may be about that thread. The second lowest is vouched for by two.
    inferred = sorted(f.tokens for (basis, _), f in facts.items() if basis is Basis.INFERRED)
    own = [facts[slot].tokens for slot in (_STATED, (Basis.INFERRED, thread)) if slot in facts]
    return min(own + inferred[1:2], default=None)
