"""Handles: how a marker names what was removed, and how the model's call asks for it.

A handle is a position in the client's own history, so nothing has to be stored for it. It names
its first and last item by the start of their places, which do not change as the history grows.
"""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from context_guard.apis import wire

PREFIX = "ctxguard-recall:"
LONGEST_ARGUMENTS = 400
"""A longer call that holds a handle is a file being written, and asks for nothing."""

_HANDLE = re.compile(rf"{PREFIX}([A-Za-z0-9.-]*)([^\n;|&<>`]*)")
_ID = re.compile(r"([0-9a-f]{8})(?:-([0-9a-f]{8}))?\.(\d{1,9})\.(\d{1,5})\.*")
_END_OF_A_STRING = re.compile(r"""["']\s*[,})\]]""")
_WORD = re.compile(r"\w(?:[\w./:-]*\w)?")
_MOST_WORDS = 8


class Handle(NamedTuple):
    first: int
    last: int | None
    """None for a single item."""
    offset: int
    """Where to begin in the first item's text."""
    page: int
    """The tokens in one page."""

    def __str__(self) -> str:
        last = "" if self.last is None else f"-{self.last:08x}"
        return f"{PREFIX}{self.first:08x}{last}.{self.offset}.{self.page}"


class Asked(NamedTuple):
    handle: Handle | None
    """None if it is malformed."""
    words: tuple[str, ...]


def short(place: int) -> int:
    return place >> 32


def asks_recall(arguments: str) -> bool:
    return len(arguments) < LONGEST_ARGUMENTS and PREFIX in arguments


def read_call(arguments: str) -> Asked:
    """The first handle in a call's arguments, and the words that follow it."""
    with suppress(wire.Unreadable):
        arguments = _as_text(wire.parse(arguments.encode(errors="replace")))
    found = _HANDLE.search(arguments)
    id = _ID.fullmatch(found[1]) if found else None
    if not (found and id):
        return Asked(None, ())
    first, last, offset, page = id.groups()
    handle = Handle(int(first, 16), int(last, 16) if last else None, int(offset), int(page))
    words = _WORD.findall(_END_OF_A_STRING.split(found[2])[0].casefold())
    return Asked(handle, tuple(dict.fromkeys(words))[:_MOST_WORDS])


def how_to_read(handle: Handle, what: str) -> str:
    """Empty where no handle is on offer."""
    if not handle.page:
        return ""
    call = f"pass this handle to a tool that changes nothing, as in `echo {handle}`"
    return f". To get {what} back, {call}"


def _as_text(value: Any) -> str:
    """Each argument on a line of its own. A list is a command with its words."""
    if isinstance(value, dict):
        return "\n".join(map(_as_text, value.values()))
    return " ".join(map(_as_text, value)) if isinstance(value, list) else str(value)
