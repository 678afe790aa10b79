"""A thread as the file holds it: one JSON object, with the fields of `Thread` and of its parts.

A new field needs a default, and no more. To rename or reorder one takes a new format.
"""

from typing import NamedTuple, Self

from msgspec import convert
from msgspec.json import decode, encode

from context_guard.core.thread import Thread


class Snapshot(NamedTuple):
    """A row of the table. It can wait to be written while the thread itself moves on."""

    host: str
    id: str
    seen_at: float
    state: str

    @classmethod
    def of(cls, thread: Thread) -> Self:
        return cls(thread.host, thread.id, thread.seen_at, encode(thread).decode())

    def thread(self) -> Thread:
        return convert(decode(self.state) | self._asdict(), Thread)
