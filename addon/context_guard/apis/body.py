"""A request's body: its history as elements and as items, and all its other fields.

An element is one entry of the API's own list, such as a message. It holds any number of items,
such as the text, the calls and the reasoning of that message.
"""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, groupby, islice

from msgspec import Struct

from context_guard.apis import wire
from context_guard.apis.base import Api, Head
from context_guard.apis.edits import Content, Edits
from context_guard.apis.replies import line_hashes
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json
from context_guard.core.items import FROM_THE_MODEL, Item, Part
from context_guard.core.model import Request

OPENING_MESSAGES = 4
"""A client puts its summary among this many messages at the start."""

_LONGEST_SUMMARY = 60_000


class Body(Struct, frozen=True, dict=True):
    api: Api
    sizer: Sizer
    data: bytes
    fields: Json
    """All of it but the history."""
    bounds: tuple[int, int]
    """Where the elements are in `data`. Both are 0 if the history is a plain string."""
    elements: Sequence[bytes]
    hashes: Sequence[int]
    sized: Sequence[Sequence[Item]]
    """The items of each element."""

    @cached_property
    def items(self) -> Sequence[Item]:
        return tuple(chain.from_iterable(self.sized))

    @cached_property
    def firsts(self) -> list[int]:
        """The index of each element's first item."""
        return list(accumulate(map(len, self.sized), initial=0))

    @property
    def itemless(self) -> list[int]:
        """The elements in which the guard sees nothing, such as one that only sets the effort."""
        return [] if all(self.sized) else [at for at, own in enumerate(self.sized) if not own]

    @property
    def _white_space(self) -> int:
        """Between the elements. An edited request has none, so it is not counted."""
        start, end = self.bounds
        return max(0, end - start - sum(map(len, self.elements)) - len(self.elements))

    def request(self, head: Head) -> Request:
        common = Request(
            head.host,
            self.api.requests.model(head, self.fields),
            self.items,
            kind=self.api.kind_at(head.path),
            bytes=len(self.data) - self._white_space,
            binds_reasoning=self.sizer.family.binds_reasoning,
            scale=self.sizer.family.scale,
            signed=head.signed,
        )
        return self.api.requests.complete(common, head, self.fields, self.sizer)

    def element(self, at: int) -> Json:
        return wire.parse_object(self.elements[at])

    def exactly(self, at: int) -> Json:
        """The same, for an element that is to be written again."""
        return _exactly(self.elements[at])

    def element_of(self, item: int) -> int:
        return bisect_right(self.firsts, item) - 1

    def texts(self, at: int) -> list[str]:
        """What the user, the model or the client wrote in one element."""
        return self.api.requests.texts(self.element(at))

    def parts(self, at: int) -> set[Part]:
        return {item.part for item in self.sized[at]}

    def holding(self, *parts: Part) -> Iterator[int]:
        """The indices of the elements that have such an item."""
        found = (at for at, own in enumerate(self.sized) for item in own if item.part in parts)
        return (at for at, _ in groupby(found))

    @cached_property
    def system(self) -> str:
        stated = self.api.requests.instructions(self.fields)
        opens = self.elements and Part.INSTRUCTIONS in self.parts(0)
        return "\n".join(stated or (self.texts(0) if opens else ()))

    @cached_property
    def unanswered(self) -> list[int]:
        """The user messages that come after the last reply, the newest first."""
        found = []
        for at in reversed(range(len(self.elements))):
            parts = self.parts(at)
            if Part.USER in parts:
                found.append(at)
            if parts & FROM_THE_MODEL or Part.OUTPUT in parts:
                break
        return found

    @cached_property
    def last_user_texts(self) -> list[str]:
        """Those of the last user message, if the model has not replied to it."""
        return self.texts(self.unanswered[0]) if self.unanswered else []

    def opening_line_hashes(self) -> Iterator[int]:
        """Hashes of the lines among which a summary would be."""
        yield from (item.key for item in self.items if item.part is Part.SUMMARY)
        for at in islice(self.holding(Part.USER, Part.ASSISTANT), OPENING_MESSAGES):
            for text in self.texts(at):
                yield from line_hashes(text[:_LONGEST_SUMMARY])

    def contents(self, at: int) -> Sequence[Content]:
        """What each item of one element holds."""
        return self.api.requests.contents(self.exactly(at))

    def content_of(self, item: int) -> Content:
        at = self.element_of(item)
        return self.contents(at)[item - self.firsts[at]]

    def rewritten(self, at: int, edits: Edits) -> Json | None:
        """None if nothing is left of the element."""
        element, requests = self.exactly(at), self.api.requests
        return requests.rewrite(element, edits, self.sizer.family) if any(edits) else element

    def with_history(self, elements: Sequence[bytes], max_output: int = 0) -> bytes:
        """The same body around other elements, and perhaps with a lower limit on the reply."""
        (start, end), requests = self.bounds, self.api.requests
        if end and not max_output:
            return b"".join([self.data[:start], b",".join(elements), self.data[end:]])
        fields = _exactly(self.data[:start] + self.data[end:])
        fields = requests.with_max_output(fields, max_output) if max_output else fields
        requests.holder(fields)[requests.history[-1]] = [*map(_exactly, elements)]
        return wire.dump(fields)


def _exactly(data: bytes) -> Json:
    """The standard parser is slower, and keeps half a surrogate pair as it is."""
    parsed: Json = json.loads(data)
    return parsed
