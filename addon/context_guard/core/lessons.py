"""What refusals have taught about a thread: its limits, and the changes that make it fit.

Each account has its own lessons, since two accounts on one host can have different limits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from context_guard.core.changes import Change, Changes
from context_guard.core.items import count_replies
from context_guard.core.limits import ESTIMATED, FITS, Limit, Limits, size_of
from context_guard.core.model import Refusal, Request, Unit

_MOST_ATTEMPTS = 200
_MOST_OTHER_EDITS, _MOST_OTHER_FOLDS = 500, 20

Value = TypeVar("Value")


class Attempt(NamedTuple):
    """How the rescue of one request stands, whatever other requests do in the meantime."""

    tries: int = 0
    limits: Limits = MappingProxyType({})
    scale: float = 0
    """Its size at the last try, for each estimated token. The meter may have moved on since."""
    unedited: bool = False
    """The backend rejected the guard's edits, so this request goes as it came."""


@dataclass(slots=True)
class Lessons:
    limits: Limits = field(default_factory=dict)
    changes: Changes = Changes()
    """Repeated on every request, so that the backend goes on seeing the same prefix."""
    needed_above: Mapping[Unit, int] = field(default_factory=dict)
    """The sizes of a history's items at which it needs those changes."""
    by_content: Mapping[int, int] = field(default_factory=dict)
    """Changes from stores of formats 2 and 3: the tokens that an item keeps, by its key."""
    refused_at_reply: int | None = None
    """How many replies the request held whose refusal has just been passed on."""
    falls_back: bool = False
    """After a refusal the program got its reply elsewhere, so it needs its refusals."""
    was_shortened: bool = False
    """Handles count from then on, also once the changes themselves are gone."""
    text_only_recall: bool = False
    """An edit was rejected, and may have been an image in a tool's output."""
    outgrew_window: bool = False
    """A request was accepted although the meter had it over the window."""
    last_refusal: Refusal | None = field(default=None, compare=False)
    attempts: dict[int, Attempt] = field(default_factory=dict, compare=False)

    def on_request(self, request: Request) -> None:
        if self.refused_at_reply is not None:
            # A reply that the guard did not see can only have come from another model.
            self.falls_back |= count_replies(request.items) > self.refused_at_reply
            self.refused_at_reply = None

    def changes_for(self, request: Request) -> Changes:
        """Those that apply to it. A history that was rewound until it fits needs none."""
        if not self.changes or self._fits_whole(request):
            return Changes()
        return self.changes.at(request.places)

    def take_by_content(self, request: Request) -> Changes:
        """Finds the places of the changes that an earlier release stored."""
        if not self.by_content or request.parent:
            return Changes()
        kept, self.by_content = self.by_content, {}
        edits = {
            place: Change(math.ceil(item.length * kept[item.key] / max(item.tokens, 1)))
            for item, place in zip(request.items, request.places, strict=True)
            if item.key in kept
        }
        return Changes(edits)

    def keep_changes(self, request: Request, changes: Changes) -> None:
        """Other histories may share the thread's id, so some of their changes stay as well."""
        own, (edits, folds) = set(request.places), self.changes
        self.changes = Changes(
            _newest_of(edits, own, _MOST_OTHER_EDITS) | dict(changes.edits),
            _newest_of(folds, own, _MOST_OTHER_FOLDS) | dict(changes.folds),
        )
        self.was_shortened |= bool(changes)

    def learn(self, unit: Unit, limit: Limit) -> None:
        self.limits = {**self.limits, unit: limit}

    def attempt_at(self, request: Request) -> Attempt:
        return self.attempts.get(_identity(request), Attempt())

    def expect_again(self, request: Request, attempt: Attempt) -> None:
        self.attempts[_identity(request)] = attempt
        if len(self.attempts) > _MOST_ATTEMPTS:
            del self.attempts[next(iter(self.attempts))]

    def close_attempt(self, request: Request) -> None:
        self.attempts.pop(_identity(request), None)

    def _fits_whole(self, request: Request) -> bool:
        return bool(self.needed_above) and all(
            size_of(request.items, unit) <= size * (FITS if unit in ESTIMATED else 1)
            for unit, size in self.needed_above.items()
        )


def _newest_of(changes: Mapping[int, Value], but: set[int], most: int) -> dict[int, Value]:
    return dict([pair for pair in changes.items() if pair[0] not in but][-most:])


def _identity(request: Request) -> int:
    """The last place stands for the whole history."""
    return hash((request.kind, request.model, *request.places[-1:]))
