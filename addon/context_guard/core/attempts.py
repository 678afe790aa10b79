"""The requests that the guard has asked to have sent again."""

from collections.abc import Hashable
from operator import attrgetter
from typing import NamedTuple

from context_guard.core.limits import Limits
from context_guard.core.model import Refusal, Request
from context_guard.core.windows import Scope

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

    @property
    def suspected(self) -> bool:
        return self.refusal is not None and not self.refusal.certain


class Attempts:
    def __init__(self) -> None:
        self._expected: dict[Hashable, tuple[Attempt, float]] = {}

    def at(self, request: Request, thread: str, now: float) -> Attempt:
        attempt, at = self._expected.get(_identity(request, thread), (Attempt(), now))
        return attempt if now - at < _EXPECTED_SECONDS else Attempt()

    def expect(self, request: Request, thread: str, now: float, attempt: Attempt | None) -> None:
        """None if the request is not expected again."""
        self._expected.pop(key := _identity(request, thread), None)
        if attempt:
            self._expected[key] = attempt, now
        if len(self._expected) > _MOST_ATTEMPTS:
            del self._expected[next(iter(self._expected))]


def _identity(request: Request, thread: str) -> Hashable:
    newest = request.items[-_COMPARED_ITEMS:]
    history = request.parent, len(request.items), *map(attrgetter("key"), newest)
    return Scope.of(request), thread, request.kind, history
