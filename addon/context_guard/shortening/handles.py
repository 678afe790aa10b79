"""Handles: how a marker names what was removed, and how the model's call asks for it.

A handle names an item by a hash of its content. So nothing has to be stored for it, and it works
for as long as the client's history holds that item, whatever else the client changes.
"""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from context_guard.apis import wire
from context_guard.apis.purposes import RECALL_PREFIX

# The words end where a shell would take over, as at `| head` or `2>&1`.
_HANDLE = re.compile(rf"{RECALL_PREFIX}([A-Za-z0-9.-]*)([^\n;|&<>`]*?)(?: \d?>|[\n;|&<>`]|$)")
_ID = re.compile(r"(s?)([0-9a-f]{8})\.(\d{1,9})\.(\d{1,5})\.*")
_END_OF_A_STRING = re.compile(r"""["']\s*[,})\]]""")
_WORD = re.compile(r"\w(?:[\w./:-]*\w)?")
_MOST_WORDS = 8


class Handle(NamedTuple):
    item: int
    offset: int
    """Where to begin in the text."""
    page: int
    """The tokens in one page."""
    steps: bool = False
    """It names all the steps up to that item's, and not the item alone."""

    def __str__(self) -> str:
        return (
            f"{RECALL_PREFIX}{'s' if self.steps else ''}{self.item:08x}.{self.offset}.{self.page}"
        )


class Asked(NamedTuple):
    handle: Handle | None
    """None if it is malformed."""
    words: tuple[str, ...]


def short(key: int) -> int:
    return key % 2**32


def read_call(arguments: str) -> Asked:
    """The first handle in a call's arguments, and the words that follow it."""
    with suppress(wire.Unreadable):
        arguments = _as_text(wire.parse(arguments.encode(errors="replace")))
    found = _HANDLE.search(arguments)
    id = _ID.fullmatch(found[1]) if found else None
    if not (found and id):
        return Asked(None, ())
    steps, item, offset, page = id.groups()
    handle = Handle(int(item, 16), int(offset), int(page), bool(steps))
    words = _WORD.findall(_END_OF_A_STRING.split(found[2])[0].casefold())
    return Asked(handle, tuple(dict.fromkeys(words))[:_MOST_WORDS])


def how_to_read(handle: Handle, what: str, *, searchable: bool = True) -> str:
    """Empty where no handle is on offer."""
    if not handle.page:
        return ""
    how = f". To get {what} back, pass this to a tool that changes nothing, as in `echo {handle}`"
    return f"{how}. Words after it search them" if searchable else how


def _as_text(value: Any) -> str:
    """Each argument on a line of its own. A list is a command with its words."""
    if isinstance(value, dict):
        return "\n".join(map(_as_text, value.values()))
    return " ".join(map(_as_text, value)) if isinstance(value, list) else str(value)
