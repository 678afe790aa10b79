"""Which messages of a history a person typed, and which of those are safe to repeat.

Repeating an order without the message that took it back does harm. So wherever a message may be
missing, or cannot be told from an imitation, there is a gap, and only what follows it counts.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from context_guard.apis.body import Body
from context_guard.apis.purposes import NOTICE_PREFIX
from context_guard.clients.base import Client
from context_guard.core.items import FROM_THE_MODEL, Part

# How OpenCode and pi label the speakers in a history that they have flattened into one text.
_USER = re.compile(r"^\[User\]: \s*", re.MULTILINE)
_REPLY = re.compile(rf"^\[Assistant(?!\]: {re.escape(NOTICE_PREFIX)})", re.MULTILINE)
_MOST_SOUGHT = 200


class Typed(NamedTuple):
    text: str
    unanswered: bool = False


class Run(NamedTuple):
    """The newest messages, oldest first, with none missing between them."""

    messages: Sequence[Typed] = ()
    complete: bool = True
    """No message came before them."""

    def then(self, later: "Run") -> "Run":
        return Run([*self.messages, *later.messages], self.complete) if later.complete else later


class Fingerprint(NamedTuple):
    """Enough to know a text again, and not enough to read it."""

    length: int
    hash: int

    @classmethod
    def of(cls, text: str) -> "Fingerprint":
        return cls(len(text), xxh3_64_intdigest(text.encode(errors="replace")))

    def is_at(self, text: str, start: int) -> bool:
        return self == Fingerprint.of(text[start : start + self.length])


def run_in(client: Client, body: Body, places: range, *, awaiting: bool = False) -> Run:
    """The messages after the last reply are unanswered if they are known to be `awaiting` one,
    or if the guard's notice follows. Otherwise the client may just be holding the reply back."""
    newest_first: list[Typed] = []
    answered, paused = False, awaiting
    for at in reversed(places):
        parts = body.parts(at)
        if parts & FROM_THE_MODEL:
            if not answered:
                paused = "".join(body.texts(at)).startswith(NOTICE_PREFIX)
                answered = not paused
            continue
        typed = client.typed_in(body, at) if Part.USER in parts else []
        newest_first += [Typed(text, paused) for text in reversed(typed)]
        if _has_interjection(client, body, at, typed):  # Typed text in a message comes last.
            return Run(newest_first[::-1], complete=False)
    return Run(newest_first[::-1])


def run_in_flattened(client: Client, text: str, known: Sequence[Fingerprint]) -> tuple[Run, int]:
    """Those of a turn's messages that a flattened history holds, and how many that reaches to.

    A file can imitate the labels, so a message counts only if the turn had it at that position.
    """
    run, reached, end = Run(), 0, 0
    last_reply = max((match.start() for match in _REPLY.finditer(text)), default=0)
    for label in [*_USER.finditer(text)][-_MOST_SOUGHT:]:
        start = label.end()
        if start < end:
            continue
        found = next(_matching(known, reached, text, start), None)
        if found is not None:
            end = start + known[found].length
            message = Typed(text[start:end], unanswered=end > last_reply)
            run, reached = run.then(Run([message], complete=found == reached)), found + 1
        elif client.typed(text[start : start + 200]):
            run = Run(complete=False)
    return run, reached


def _matching(known: Sequence[Fingerprint], first: int, text: str, start: int) -> Iterator[int]:
    for at in range(first, len(known)):
        end = start + known[at].length
        ends_line = not text[end : end + 80].partition("\n")[0].strip()
        if ends_line and known[at].is_at(text, start):
            yield at


def _has_interjection(client: Client, body: Body, at: int, typed: list[str]) -> bool:
    sign = client.interjection
    if sign is None:
        return False
    # A person who quotes the sign has interjected nothing.
    quoted = sum(len(sign.findall(text.encode(errors="replace"))) for text in typed)
    return len(sign.findall(body.elements[at])) > quoted
