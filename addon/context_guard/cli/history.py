"""One thread, as the store remembers it."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from context_guard.core.model import Kind
from context_guard.core.thread import Thread
from context_guard.display import savings, story
from context_guard.display.overview import Overview
from context_guard.store import reading
from context_guard.store.database import Database
from context_guard.store.ledger import Entry


@dataclass(frozen=True)
class History:
    thread: Thread
    entries: list[Entry]
    """Its turns and compactions, oldest first."""

    @classmethod
    def of(
        cls, database: Database, host: str, id: str, since: float = 0, most: int = -1
    ) -> "History":
        db = database.connection
        return cls(reading.thread(db, host, id), reading.entries(db, host, id, since, most))

    @property
    def last(self) -> Entry:
        return self.entries[-1]

    @property
    def last_turn(self) -> Entry:
        return next((e for e in reversed(self.entries) if e.kind == Kind.TURN), self.last)

    @property
    def name(self) -> str:
        """Empty if nothing but its id tells it from the others."""
        place = self.thread.labels
        return place.label or re.split(r"[/\\]", place.folder.rstrip("/\\"))[-1]

    @property
    def short_id(self) -> str:
        return self.thread.id[-8:]  # Codex's ids begin with the time.

    @cached_property
    def story(self) -> story.Story:
        return story.story(self.thread.by_tool, self.overview.events)

    @cached_property
    def overview(self) -> Overview:
        return Overview.of(self.entries)

    @cached_property
    def saved(self) -> savings.Bills | None:
        return savings.saved(self.entries)

    @cached_property
    def steps(self) -> list[tuple[Entry, int]]:
        """Each turn, with the tokens that its reply and the next request added."""
        return [
            (entry, _growth(entry, after if after and after.model == entry.model else None))
            for entry, after in zip_longest(self.entries, self.entries[1:])
            if entry.kind == Kind.TURN
        ]


def _growth(before: Entry, after: Entry | None) -> int:
    size = max(before.tokens, before.input_tokens or 0)
    following = after.tokens - size if after else 0
    # Earlier releases recorded a refused request as full whatever its size, so compare estimates.
    if after and any(entry.tokens == entry.window for entry in (before, after)):
        following = after.by_kind.total - before.by_kind.total
    return max(0, before.tokens_after - size, following)
