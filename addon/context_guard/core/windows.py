"""Which window, or limit on input tokens, applies to a request.

The user's own figure wins. Then comes what the backend has shown by refusing or accepting requests,
then a catalog that passed through, and last the bundled table. Each thing shown is a `Fact`, kept
for one host, model and account (a `Scope`), and dropped when it is old or has been contradicted.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from context_guard.core.model import Refusal, Request
from context_guard.core.window_table import Figures, WindowTable, override_for

FACT_SECONDS = 7 * 24 * 3600
SMALLEST_WINDOW = 256
EVERYONE = ""
"""The account of a catalog that anyone may fetch, and of what was learned before accounts were."""
ANY_MODEL = "*"
_NEARLY_FULL, _SURELY = 0.9, 0.99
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
    """The most that the model takes, for an account that has opted in to a larger window."""
    enforced: bool = False
    """The backend itself has shown this limit."""

    def percent(self, tokens: int) -> float:
        return 100 * tokens / self.tokens


class Scope(NamedTuple):
    host: str
    model: str
    long_context: bool = False
    account: str = EVERYONE

    @classmethod
    def of(cls, request: Request) -> "Scope":
        return cls(request.host, request.model, request.long_context, request.account)


class Basis(StrEnum):
    CATALOG = "catalog"
    STATED = "stated"
    """A refusal named the limit."""
    TOTAL = "total"
    """A refusal named a limit that counts the output asked for too."""
    PLATEAU = "plateau"
    """The most that a server reported while it dropped the rest. Its ceiling is a round number."""
    INFERRED = "inferred"
    """A refusal named none, so the limit is at most that thread's request."""
    DISPUTED = "disputed"
    """One thread met a limit that larger, accepted requests contradict. It binds that one alone."""
    ACCEPTED = "accepted"
    """The largest input that the backend has taken."""
    FORGOTTEN = "forgotten"
    """When the user last had the guard forget what it had learned of the model."""


class Fact(NamedTuple):
    tokens: int
    at: float
    ceiling: int = 0


Slot = tuple[Basis, str]
"""A basis and, for what one thread met, that thread."""

Facts = dict[tuple[Scope, Slot], Fact | None]
"""None is a fact withdrawn."""

_CATALOG: Slot = Basis.CATALOG, ""
_PLATEAU: Slot = Basis.PLATEAU, ""
_ACCEPTED: Slot = Basis.ACCEPTED, ""
FORGOTTEN: Slot = Basis.FORGOTTEN, ""
_LIMITS = Basis.STATED, Basis.TOTAL, Basis.PLATEAU, Basis.INFERRED, Basis.DISPUTED


class Windows:
    def __init__(self, table: WindowTable) -> None:
        self.overrides: Mapping[str, int] = {}
        self._table = table
        self._facts: dict[Scope, dict[Slot, Fact]] = {}
        self._news: Facts = {}

    def resolve(self, request: Request, thread: str, now: float) -> Window | None:
        if tokens := override_for(request.model, self.overrides):
            return Window(tokens, Source.OVERRIDE, tokens)
        facts = self._applying(Scope.of(request), now)
        if tokens := _learned(facts, thread, request.max_output):
            return Window(tokens, Source.LEARNED, tokens, enforced=True)
        window = self._published(request, now)
        if window is None or _accepted(facts) <= window.tokens:
            return window
        # What was accepted shows that the window is wrong, and not what the right one is.
        if _accepted(facts) <= window.ceiling:
            return Window(window.ceiling, Source.LEARNED, window.ceiling)
        return None

    def may_refuse(self, request: Request, window: Window | None, tokens: int, now: float) -> bool:
        """Whether a request of that size stands a real chance of being refused."""
        facts = self._applying(Scope.of(request), now)
        holds = window and (window.enforced or _accepted(facts) <= window.tokens)
        share = tokens / window.tokens if window and holds else 0
        # A refusal that named no limit leaves it anywhere above what has been accepted.
        near = share > _NEARLY_FULL or any(basis is Basis.INFERRED for basis, _ in facts)
        return share > _SURELY or (near and tokens > _SURELY * _accepted(facts))

    def listed(self, request: Request) -> int | None:
        """The published window, which is the one that a client believes in."""
        figures = self._table.find(request.model, request.profile, request.host)
        return (figures.ceiling if request.long_context else figures.window) if figures else None

    def premise(self, request: Request, now: float) -> tuple[int, float]:
        """What the user has said of the model. A thread's limits hold only until that changes."""
        forgotten = self._current(Scope(request.host, request.model), now).get(FORGOTTEN)
        return override_for(request.model, self.overrides) or 0, forgotten.at if forgotten else 0

    def on_catalog(
        self, host: str, account: str, models: Mapping[str, Figures], now: float
    ) -> None:
        for model, figures in models.items():
            scope = Scope(host, model, account=account)
            before = self._current(scope, now).get(_CATALOG)
            if not before or before.tokens != figures.window:
                self._forget(scope, accepted_too=bool(before) or model == ANY_MODEL)
            self._set(scope, _CATALOG, Fact(figures.window, now, figures.ceiling))

    def on_accepted(self, scope: Scope, tokens: int, now: float) -> None:
        facts = self._current(scope, now)
        for slot, fact in facts.items():
            if slot[0] in _LIMITS and fact.tokens < tokens:
                raised = fact._replace(tokens=tokens) if tokens <= fact.ceiling else None
                self._set(scope, slot, raised)
        if _accepted(facts) < tokens:
            self._set(scope, _ACCEPTED, Fact(tokens, now))

    def on_stated_limit(
        self, scope: Scope, thread: str, refusal: Refusal, now: float, known: Window | None = None
    ) -> None:
        """A limit below the `known` window binds other threads only once a second has met it."""
        assert refusal.limit and refusal.room
        facts, basis = self._applying(scope, now), Basis.TOTAL if refusal.output else Basis.STATED
        disputed = refusal.limit < _accepted(facts)
        if disputed and not refusal.configured:
            self._set(scope, (Basis.DISPUTED, thread), Fact(refusal.room, now))
            return
        if disputed:
            self._set(scope, _ACCEPTED, None)
        met = {id for (own, id), f in facts.items() if own is basis and f.tokens == refusal.limit}
        alone = (
            known and refusal.limit < known.tokens and met <= {thread} and not refusal.configured
        )
        self._set(scope, (basis, thread if alone else ""), Fact(refusal.limit, now))

    def withdraw(self, scope: Scope, thread: str) -> None:
        """What one thread alone has met turns out not to be worth believing."""
        for slot in [slot for slot in self._facts.get(scope, ()) if slot[1] == thread]:
            self._set(scope, slot, None)

    def on_plateau(self, scope: Scope, thread: str, tokens: int, now: float) -> None:
        fact = Fact(tokens, now, ceiling=1 << (tokens - 1).bit_length())
        accepted = _accepted(self._applying(scope, now))
        if accepted > fact.ceiling:
            self._set(scope, (Basis.DISPUTED, thread), fact)
        else:
            self._set(scope, _PLATEAU, fact._replace(tokens=max(tokens, accepted)))

    def on_refused(
        self, scope: Scope, thread: str, size: int, known: Window | None, now: float
    ) -> None:
        accepted = _accepted(self._applying(scope, now))
        limit = max(size, accepted)
        if size >= SMALLEST_WINDOW and (known is None or limit < known.tokens):
            basis = Basis.INFERRED if size > accepted else Basis.DISPUTED
            self._set(scope, (basis, thread), Fact(limit, now))

    def take_news(self) -> Facts:
        news, self._news = self._news, {}
        return news

    def apply(self, news: Facts) -> None:
        for (scope, slot), fact in news.items():
            facts = self._facts.setdefault(scope, {})
            facts.pop(slot, None)
            if fact:
                facts[slot] = fact
            if len(facts) > _MOST_FACTS_PER_SCOPE:
                del facts[next(slot for slot in facts if slot[1])]
            if len(self._facts) > _MOST_SCOPES:
                del self._facts[next(iter(self._facts))]

    def _forget(self, listed: Scope, *, accepted_too: bool) -> None:
        """A newer catalog beats older lessons."""
        scopes = [listed, listed._replace(account=EVERYONE)]
        if listed.model == ANY_MODEL:
            scopes = [scope for scope in self._facts if scope.host == listed.host]
        for scope in scopes:
            for slot in list(self._facts.get(scope, ())):
                if slot[0] in _LIMITS or (accepted_too and slot == _ACCEPTED):
                    self._set(scope, slot, None)

    def _set(self, scope: Scope, slot: Slot, fact: Fact | None) -> None:
        self._news[scope, slot] = fact
        self.apply({(scope, slot): fact})

    def _current(self, scope: Scope, now: float) -> dict[Slot, Fact]:
        facts = self._facts.get(scope, {})
        return {slot: fact for slot, fact in facts.items() if now - fact.at < FACT_SECONDS}

    def _applying(self, scope: Scope, now: float) -> dict[Slot, Fact]:
        """The account's own facts, over everyone's that they do not contradict."""
        own = self._current(scope, now)
        common = self._current(scope._replace(account=EVERYONE), now)
        if _accepted(common) > _accepted(own):
            own.pop(_ACCEPTED, None)
        return {
            slot: fact
            for slot, fact in common.items()
            if slot == _CATALOG or fact.tokens >= _accepted(own)
        } | own

    def _published(self, request: Request, now: float) -> Window | None:
        scopes = (
            Scope(request.host, m, account=request.account) for m in (ANY_MODEL, request.model)
        )
        if listed := next(
            filter(None, (self._applying(s, now).get(_CATALOG) for s in scopes)), None
        ):
            figures, source = Figures(listed.tokens, listed.ceiling), Source.CATALOG
        elif estimated := self._table.find(request.model, request.profile, request.host):
            figures, source = estimated, Source.ESTIMATE
        else:
            return None
        tokens = figures.ceiling if request.long_context else figures.window
        return Window(tokens, source, figures.ceiling)


def leaves_room(limit: int, output: int) -> bool:
    """If not, it is the output asked for that is too large, whatever the history."""
    return limit - output >= limit / 10


def _accepted(facts: dict[Slot, Fact]) -> int:
    return facts[_ACCEPTED].tokens if _ACCEPTED in facts else 0


def _learned(facts: dict[Slot, Fact], thread: str, max_output: int) -> int | None:
    own = [(basis, fact.tokens) for (basis, id), fact in facts.items() if id in ("", thread)]
    limits = [
        tokens - max_output if basis is Basis.TOTAL and leaves_room(tokens, max_output) else tokens
        for basis, tokens in own
        if basis in _LIMITS
    ]
    # One thread's refusal may be about that thread. The second lowest is vouched for by two.
    inferred = sorted(f.tokens for (basis, _), f in facts.items() if basis is Basis.INFERRED)
    return min(limits + inferred[1:2], default=None)
