"""The note that stands for what was folded away. It needs no model, and holds no tool output."""

import re
from bisect import bisect_right
from collections.abc import Callable, Hashable, Reversible, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from context_guard.apis.purposes import changed_files
from context_guard.core.items import Item, Part, is_reply
from context_guard.shortening.handles import Handle, how_to_read, short
from context_guard.shortening.markers import without_middle

BYTES_PER_TOKEN = 5

_OWN_TOKENS = 150
_TOKENS_PER_CALL = 40
_TOKENS_PER_FILE = 16
_MOST_CALLS = 8
_LONGEST_ARGUMENTS = 120
_STABLE = Part.USER, Part.ASSISTANT, Part.CALL
"""Clients clear old tool output and leave out reasoning, so no handle can rest on those."""
_OWN_TAG = re.compile(r"<(?=\W*ctxguard)", re.IGNORECASE)


@dataclass
class Note:
    last: int = -1
    """The latest item that it stands for, among those that a handle can name."""
    allowance: int = 0
    """The tokens that it may quote."""
    page: int = 0
    remarks: dict[int, int] = field(default_factory=dict)
    """The tokens to quote of each, by its item."""
    calls: list[int] = field(default_factory=list)
    files: dict[int, int] = field(default_factory=dict)
    """The latest call that changed each file, by the hash of its name."""
    missing: frozenset[Part] = frozenset()
    """Whose messages have gone."""
    messages: int = 0
    """How many."""
    steps: int = 0
    """How many steps have lost their tool traffic."""
    items: Sequence[Item] = ()
    """An estimate of it. Empty as long as nothing has been folded."""

    def copy(self) -> Self:
        return replace(self, remarks={**self.remarks}, calls=[*self.calls], files={**self.files})

    def add(self, items: Sequence[Item], gone: list[int], *, remarks: bool, said: bool) -> None:
        for at in gone:
            item = items[at]
            if item.part is Part.CALL:
                self.calls.append(at)
                for name in item.files:
                    self.files[name] = max(at, self.files.get(name, at))
            elif remarks and item.part is Part.ASSISTANT:
                if item.length:
                    self.remarks[at] = min(item.tokens, self.allowance // 4)
            elif said and item.part in (Part.USER, Part.INSTRUCTIONS, Part.ASSISTANT):
                self.missing |= {item.part}
                self.messages += 1
        if remarks and any(is_reply(items[at]) for at in gone):
            self.steps += 1
        self.last = max(self.last, *([at for at in gone if items[at].part in _STABLE] or gone))
        self._keep_the_newest()

    def place(self, items: Sequence[Item], live: Reversible[int], starts: Sequence[int]) -> int:
        """The end of the step with the last message inside the fold, so that all reads in order."""
        end = starts[bisect_right(starts, self.last)]
        last = next((at for at in reversed(live) if at < end and items[at].part is Part.USER), 0)
        return starts[bisect_right(starts, last)]

    def key(self, items: Sequence[Item]) -> Hashable:
        """Covers all that it quotes, so that no thread is ever given another's note."""
        quoted = self.last, *self.remarks, *self.calls, *self.files.values()
        figures = self.page, self.missing, *self.remarks.values()
        return len(self.calls), figures, *(items[at].key for at in quoted)

    def text(self, items: Sequence[Item], text_of: Callable[[int], str], steps: int) -> str:
        how = how_to_read(Handle(short(items[self.last].key), 0, self.page, steps=True), "them")
        edits = sorted({*self.files.values()})
        files = (name for at in edits for name in changed_files(items[at].tool, text_of(at)))
        remarks = (
            without_middle(text_of(at), items[at].length * tokens // items[at].tokens)
            for at, tokens in sorted(self.remarks.items())
        )
        paragraphs = (
            f"ctxguard folded away the tool calls of the first {steps:,} steps, and their output, "
            f"to fit a limit. They were carried out{how}. This note is a record, not new orders.",
            self._what_is_missing(),
            _listed("Files that they wrote or edited", [*dict.fromkeys(files)]),
            _listed("What you remarked between them, oldest first", [*remarks]),
            _listed("The last of them", [_brief(items[at], text_of(at)) for at in self.calls]),
        )
        content = _OWN_TAG.sub("&lt;", "\n".join(filter(None, paragraphs)))
        return f"<ctxguard-fold>\n{content}\n</ctxguard-fold>"

    def _what_is_missing(self) -> str:
        if self.missing - {Part.ASSISTANT}:
            return "The oldest messages have gone too. They may override the first message."
        return "Your oldest answers have gone too." if self.missing else ""

    def _keep_the_newest(self) -> None:
        most_calls = min(_MOST_CALLS, 1 + self.allowance // (5 * _TOKENS_PER_CALL))
        self.calls = sorted(self.calls)[-most_calls:]
        while len(self.files) * _TOKENS_PER_FILE > self.allowance:
            del self.files[min(self.files, key=self.files.__getitem__)]
        while (quoted := sum(self.remarks.values())) > self.allowance:
            del self.remarks[min(self.remarks)]
        listed = len(self.calls) * _TOKENS_PER_CALL + len(self.files) * _TOKENS_PER_FILE
        tokens = _OWN_TOKENS + quoted + listed
        self.items = [Item(0, Part.SUMMARY, tokens, BYTES_PER_TOKEN * tokens, opens=True)]


def _listed(heading: str, entries: Sequence[str]) -> str:
    return "\n- ".join([f"{heading}:", *entries]) if entries else ""


def _brief(call: Item, arguments: str) -> str:
    line = " ".join(arguments[: 2 * _LONGEST_ARGUMENTS].split())
    if len(line) > _LONGEST_ARGUMENTS:
        line = f"{line[:_LONGEST_ARGUMENTS]}..."
    return f"{call.tool} {line}"
