"""A request's body, with its history as items, and with the place of each element in its bytes."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, islice, pairwise

from msgspec import Struct

from context_guard.apis import wire
from context_guard.apis.base import Api, Head
from context_guard.apis.elements import BETWEEN, ends_within
from context_guard.apis.replies import quotes
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json
from context_guard.core.items import FROM_THE_MODEL, Changes, Item, Part
from context_guard.core.model import Request

OPENING_MESSAGES = 4
"""Those among which a client puts its summary."""

_LONGEST_SUMMARY = 60_000


class Body(Struct, frozen=True, dict=True):
    api: Api
    sizer: Sizer
    data: bytes
    fields: Json
    """All of it but the history."""
    items: Sequence[Item]
    counts: Sequence[int]
    """For each element of the history, how many of the items are its own."""
    start: int = 0
    lengths: Sequence[int] = ()
    """Of each element, with the separator before it. Empty if the history is not a list.
    In a run that was parsed as one, the last has the length of all, and the others 0."""

    def request(self, head: Head) -> Request:
        common = Request(
            head.host,
            self.api.requests.model(head, self.fields),
            self.items,
            kind=self.api.kind_at(head.path),
            bytes=len(self.data),
            binds_reasoning=self.sizer.family.binds_reasoning,
            signed=head.signed,
        )
        return self.api.requests.complete(common, head, self.fields, self.sizer)

    def texts(self, at: int) -> list[str]:
        """What the user, the model or the client wrote in one element."""
        if not self.lengths:
            return [self.fields[self.api.requests.history[-1]]]
        return self.api.requests.texts(self.element(at))

    def element(self, at: int) -> Json:
        return wire.parse_object(self.bytes_of(at))

    def holding(self, *parts: Part) -> Iterator[int]:
        """The places of the elements that have such an item."""
        places = (
            bisect_right(self._firsts, n) - 1 for n, i in enumerate(self.items) if i.part in parts
        )
        return (at for at, _ in groupby(places))

    def parts(self, at: int) -> set[Part]:
        return {item.part for item in self.items[self._firsts[at] : self._firsts[at + 1]]}

    @cached_property
    def system(self) -> str:
        stated = self.api.requests.instructions(self.fields)
        opens = self.counts and Part.INSTRUCTIONS in self.parts(0)
        return "\n".join(stated or (self.texts(0) if opens else ()))

    @cached_property
    def unanswered(self) -> list[int]:
        """The places of the user messages that come after the last reply, the newest first."""
        places = []
        for at in reversed(range(len(self.counts))):
            parts = self.parts(at)
            places += [at] * (Part.USER in parts)
            if parts & FROM_THE_MODEL or Part.OUTPUT in parts:
                break
        return places

    @cached_property
    def last_user_texts(self) -> list[str]:
        """Those of the last user message, if the model has not replied to it."""
        return self.texts(self.unanswered[0]) if self.unanswered else []

    def opening_quotes(self) -> Iterator[int]:
        """Hashes of the lines among which a summary would be."""
        yield from (item.key for item in self.items if item.part is Part.SUMMARY)
        for at in islice(self.holding(Part.USER, Part.ASSISTANT), OPENING_MESSAGES):
            for text in self.texts(at):
                yield from quotes(text[:_LONGEST_SUMMARY])

    def changed(self, changes: Changes) -> bytes:
        """The body with the changes made. Every other element keeps its bytes."""
        copied, last, pieces = self.start, self._offsets[-1], list[bytes]()
        bounds = islice(pairwise(self._firsts), len(self.lengths))
        elements = (self.items[first:end] for first, end in bounds)
        # The standard parser is slower, and keeps half a surrogate pair as it is.
        edits = self.api.requests.changed(
            elements, changes, lambda at: json.loads(self.bytes_of(at))
        )
        for at, element in edits:
            start, end = self._span(at)
            pieces.append(self.data[copied:start])
            pieces.append(b"" if element is None else b"," + wire.dump(element))
            copied = end
        history = b"".join([*pieces, self.data[copied:last]]).lstrip(BETWEEN)
        return b"".join([self.data[: self.start], history, self.data[last:]])

    @cached_property
    def _firsts(self) -> list[int]:
        return list(accumulate(self.counts, initial=0))

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate(self.lengths, initial=self.start))

    def _span(self, at: int) -> tuple[int, int]:
        offsets, start = self._offsets, self._offsets[at]
        first, last = bisect_left(offsets, start), bisect_right(offsets, start)
        if last - first > 1:
            offsets[first + 1 : last + 1] = ends_within(self.data, start, offsets[last])
        return offsets[at], offsets[at + 1]

    def bytes_of(self, at: int) -> bytes:
        return self.data[slice(*self._span(at))].lstrip(BETWEEN)
