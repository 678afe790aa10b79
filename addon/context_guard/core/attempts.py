"""The requests that the guard has asked to have sent again."""

from collections.abc import Hashable
from operator import attrgetter
from typing import NamedTuple, TypeVar

from context_guard.core.limits import Limits
from context_guard.core.losses import Loss
from context_guard.core.mends import Mends
from context_guard.core.model import Failure, Kind, Refusal, Request
from context_guard.core.windows import Scope

Value = TypeVar("Value")

_MOST_ATTEMPTS = 200
_EXPECTED_SECONDS = 600
_COMPARED_ITEMS = 8


class Attempt(NamedTuple):
    """How the rescue of one request stands, whatever other requests do in the meantime."""

    tries: int = 0
    limits: Limits = ()
    """What its refusals have shown."""
    tested: Limits = ()
    scale: float = 0
    """Real tokens per estimated token at the last retry."""
    refusal: Refusal | None = None
    """The first, which is the one that the client would have had without the guard."""
    unedited: bool = False
    """The backend rejected the guard's edits, so this request goes as it came."""
    unbudgeted: bool = False
    """The same for the edits that only the budget asked for."""

    @property
    def suspected(self) -> bool:
        return self.refusal is not None and not self.refusal.certain


class Trial(NamedTuple):
    """Mends that the backend has yet to accept."""

    mends: Mends
    """With those that the thread had before."""
    changes: tuple[Loss, ...]
    """What is new among them."""
    error: Failure = Failure()
    """The first of the round."""
    tries: int = 0
    failed: bool = False
    """The round is over. Only `changes` counts, so that it is not begun again."""


class Attempts:
    def __init__(self) -> None:
        self._expected: dict[Hashable, tuple[Attempt, float]] = {}
        self._trials: dict[Hashable, Trial] = {}

    def at(self, request: Request, thread: str, now: float) -> Attempt:
        attempt, at = self._expected.get(_identity(request, thread), (Attempt(), now))
        return attempt if now - at < _EXPECTED_SECONDS else Attempt()

    def expect(self, request: Request, thread: str, now: float, attempt: Attempt | None) -> None:
        """None if the request is not expected again."""
        _keep(self._expected, _identity(request, thread), (attempt, now) if attempt else None)

    def trial(self, request: Request, thread: str) -> Trial | None:
        """A mend changes what a request looks like, so a trial belongs to its thread."""
        return None if request.kind is Kind.SIDE else self._trials.get((Scope.of(request), thread))

    def set_trial(self, request: Request, thread: str, trial: Trial | None) -> None:
        _keep(self._trials, (Scope.of(request), thread), trial)


def _keep(latest: dict[Hashable, Value], key: Hashable, value: Value | None) -> None:
    latest.pop(key, None)
    if value is not None:
        latest[key] = value
    if len(latest) > _MOST_ATTEMPTS:
        del latest[next(iter(latest))]


def _identity(request: Request, thread: str) -> Hashable:
    newest = request.items[-_COMPARED_ITEMS:]
    history = request.parent, len(request.items), *map(attrgetter("key"), newest)
    return Scope.of(request), thread, request.kind, history
