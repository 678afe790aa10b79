"""What refusals have taught about a thread. Each account has its own, since limits differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from context_guard.core.items import Changes, count_replies
from context_guard.core.limits import Limit
from context_guard.core.model import Refusal, Request, Unit

_MOST_ATTEMPTS = 200


class Attempt(NamedTuple):
    """How the rescue of one request stands, whatever other requests do in the meantime."""

    tries: int = 0
    limits: Mapping[Unit, Limit] = {}
    tokens: int = 0
    """Its size before any change. The meter may have moved on, but this request has not."""
    unedited: bool = False
    """The backend rejected the guard's edits, so this request goes as it came."""


@dataclass(slots=True)
class Lessons:
    limits: dict[Unit, Limit] = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)
    """Repeated on every request, so that the backend goes on seeing the same prefix."""
    refused_at_reply: int | None = None
    """How many replies the request held whose refusal has just been passed on."""
    falls_back: bool = False
    """After a refusal the program got its reply elsewhere, so it needs its refusals."""
    last_refusal: Refusal | None = field(default=None, compare=False)
    attempts: dict[int, Attempt] = field(default_factory=dict, compare=False)

    def attempt_at(self, request: Request) -> Attempt:
        return self.attempts.get(_identity(request), Attempt()) if self.attempts else Attempt()

    def expect_again(self, request: Request, attempt: Attempt) -> None:
        self.attempts[_identity(request)] = attempt
        if len(self.attempts) > _MOST_ATTEMPTS:
            del self.attempts[next(iter(self.attempts))]

    def close_attempt(self, request: Request) -> None:
        if self.attempts:
            self.attempts.pop(_identity(request), None)

    def on_return(self, request: Request) -> None:
        """A reply that the guard did not see can only have come from another model."""
        if self.refused_at_reply is not None:
            self.falls_back |= count_replies(request.items) > self.refused_at_reply
            self.refused_at_reply = None


def _identity(request: Request) -> int:
    return hash((request.kind, request.model, request.parent, *(i.key for i in request.items)))
