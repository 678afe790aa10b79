"""A request's body, with its history as items, and with the place of each element in its bytes.

A long request mostly repeats the one before. So a history is taken in blocks of whole elements, and
a block that a hash of all its bytes shows to be known is not parsed again.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate, chain, islice, takewhile
from typing import Any, NamedTuple

from msgspec import Raw, defstruct
from msgspec.json import Decoder
from xxhash import xxh3_64_intdigest

from context_guard.apis import wire
from context_guard.apis.base import Api, Elements, Head
from context_guard.apis.replies import quotes
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import FROM_THE_MODEL, Changes, Item, Items, Part, totals
from context_guard.core.model import Request
from context_guard.estimate.families import Family, family_of

MOST_ELEMENTS = 100_000
OPENING_MESSAGES = 4
"""Those among which a client puts its summary."""

_BLOCK_BYTES = 8 * 1024
_REMEMBERED_ITEMS = 50_000
_MOST_FALSE_STARTS = 4
_LONGEST_SUMMARY = 60_000
_SEPARATOR = re.compile(rb"\s*,?\s*")


@dataclass(frozen=True)
class Body:
    api: Api
    sizer: Sizer
    data: bytes
    fields: Json
    """All of it but the history."""
    elements: Elements
    """For each element of the history, its items."""
    items: Sequence[Item]
    start: int = 0
    lengths: Sequence[int] = ()
    """Of each element with its separator. Empty if the history is not a list."""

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
        return wire.parse_object(self._bytes_of(at))

    def holding(self, *parts: Part) -> Iterator[int]:
        return (at for at, items in enumerate(self.elements) if any(i.part in parts for i in items))

    @cached_property
    def system(self) -> str:
        stated = self.api.requests.instructions(self.fields)
        opens = self.elements and any(i.part is Part.INSTRUCTIONS for i in self.elements[0])
        return "\n".join(stated or (self.texts(0) if opens else ()))

    @cached_property
    def last_user_texts(self) -> list[str]:
        """Those of the last user message, if the model has not replied to it."""
        for at in reversed(range(len(self.elements))):
            parts = {item.part for item in self.elements[at]}
            if Part.USER in parts:
                return self.texts(at)
            if parts & FROM_THE_MODEL or Part.OUTPUT in parts:
                break
        return []

    def opening_quotes(self) -> Iterator[int]:
        """Hashes of the lines among which a summary would be."""
        yield from (i.key for items in self.elements for i in items if i.part is Part.SUMMARY)
        for at in islice(self.holding(Part.USER, Part.ASSISTANT), OPENING_MESSAGES):
            for text in self.texts(at):
                yield from quotes(text[:_LONGEST_SUMMARY])

    def changed(self, changes: Changes) -> bytes:
        """The body with the changes made. Every other element keeps its bytes."""
        offsets, copied, pieces = self._offsets, self.start, list[bytes]()
        # The standard parser is slower, and keeps half a surrogate pair as it is.
        edits = self.api.requests.changed(
            self.elements[: len(self.lengths)], changes, lambda at: json.loads(self._bytes_of(at))
        )
        for at, element in edits:
            pieces.append(self.data[copied : offsets[at]])
            pieces.append(b"" if element is None else wire.dump(element) + b",")
            copied = offsets[at + 1]
        history = b"".join([*pieces, self.data[copied : offsets[-1]]]).rstrip(b", \t\r\n")
        return b"".join([self.data[: self.start], history, self.data[offsets[-1] :]])

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate(self.lengths, initial=self.start))

    def _bytes_of(self, at: int) -> bytes:
        return self.data[self._offsets[at] : self._offsets[at + 1]].rstrip(b", \t\r\n")


class _Block(NamedTuple):
    length: int
    hash: int
    lengths: list[int]
    sizer: Sizer
    api: Api
    elements: Elements
    items: list[Item]
    sums: Sequence[int]


@dataclass
class Bodies:
    """Reads bodies, and remembers the blocks that it has read."""

    _blocks: dict[int, _Block] = field(default_factory=dict)
    _older: dict[int, _Block] = field(default_factory=dict)
    _sizers: dict[Family, Sizer] = field(default_factory=dict)
    _items: int = 0

    def read(self, api: Api, head: Head, data: bytes) -> Body:
        key = api.requests.history[-1]
        for opening in islice(_opening(key).finditer(data), _MOST_FALSE_STARTS):
            if body := self._read_from(opening.end(), api, head, data):
                return body
        fields = wire.parse_object(data)
        sizer, text = self._sizer(api, head, fields), api.requests.holder(fields).get(key)
        if text is not None and not isinstance(text, str):
            raise Unreadable(f"its {key} is not a list")
        items = api.requests.items({"role": "user", "content": text}, sizer) if text else []
        return Body(api, sizer, data, fields, [items] if items else [], items)

    def _read_from(self, start: int, api: Api, head: Head, data: bytes) -> Body | None:
        """None if the list that starts there is not the history, and only has its name."""
        path, view = api.requests.history, memoryview(data)
        known, at = [], start
        while block := self._block_at(view, at):
            known.append(block)
            at += block.length
        lengths = list(chain.from_iterable(block.lengths for block in known))
        rest = wire.parse(data[:start] + data[at:] if known else data, _splitter(path))
        for _ in path:
            rest = rest.inner if rest else []
        if len(lengths) + len(rest) > MOST_ELEMENTS:
            raise Unreadable(f"its history has over {MOST_ELEMENTS:,} elements")
        for raw in rest:
            separator = _SEPARATOR.match(data, at + len(raw))
            assert separator
            lengths.append(separator.end() - at)
            at = separator.end()
        try:
            fields = wire.parse_object(data[:start] + data[at:])
        except Unreadable:
            return None
        if api.requests.holder(fields).get(path[-1]) != [] or (known and not rest):
            return None

        sizer = self._sizer(api, head, fields)
        blocks = list(takewhile(lambda block: block.sizer is sizer and block.api is api, known))
        at, count = start + sum(b.length for b in blocks), sum(len(b.lengths) for b in blocks)
        blocks += self._size(api, sizer, view, at, lengths[count:])
        elements = list(chain.from_iterable(block.elements for block in blocks))
        sums = [*map(sum, zip(totals(()), *(block.sums for block in blocks), strict=True))]
        items = Items(chain.from_iterable(block.items for block in blocks), sums)
        return Body(api, sizer, data, fields, elements, items, start, lengths)

    def _size(
        self, api: Api, sizer: Sizer, view: memoryview, at: int, lengths: list[int]
    ) -> Iterator[_Block]:
        first, length = 0, 0
        for count, size in enumerate(lengths, 1):
            length += size
            last = count == len(lengths)
            if length < _BLOCK_BYTES and not last:
                continue
            block = self._block_at(view, at)
            if not (block and block.length == length and block.sizer is sizer and block.api is api):
                piece = view[at : at + length]
                parsed = wire.parse(b"[%b]" % bytes(piece).rstrip(b", \t\r\n"))
                elements = [api.requests.items(element, sizer) for element in parsed]
                items = list(chain.from_iterable(elements))
                whole, own = xxh3_64_intdigest(piece), lengths[first:count]
                block = _Block(length, whole, own, sizer, api, elements, items, totals(items))
                if not last:  # A block ends with a comma, and so never matches a longer element.
                    self._remember(xxh3_64_intdigest(piece[:_BLOCK_BYTES]), block)
            yield block
            first, at, length = count, at + length, 0

    def _block_at(self, view: memoryview, at: int) -> _Block | None:
        key = xxh3_64_intdigest(view[at : at + _BLOCK_BYTES])
        if (block := self._blocks.get(key)) is None and (block := self._older.get(key)):
            self._remember(key, block)
        return (
            block
            if block and block.hash == xxh3_64_intdigest(view[at : at + block.length])
            else None
        )

    def _remember(self, key: int, block: _Block) -> None:
        """In two generations, so that what is in use is never forgotten."""
        self._items += len(block.items) + 1
        if self._items > _REMEMBERED_ITEMS:
            self._older, self._blocks, self._items = self._blocks, {}, 0
        self._blocks[key] = block

    def _sizer(self, api: Api, head: Head, fields: Json) -> Sizer:
        family = family_of(api.requests.model(head, fields))
        return self._sizers.get(family) or self._sizers.setdefault(family, Sizer(family))


@cache
def _opening(key: str) -> re.Pattern[bytes]:
    return re.compile(rb'"%b"\s*:\s*\[\s*' % key.encode())


@cache
def _splitter(path: tuple[str, ...]) -> Decoder[Any]:
    """Finds the elements of the history, without parsing them."""
    shape: Any = list[Raw]
    for key in reversed(path):
        shape = defstruct("Split", [("inner", shape, ())], rename={"inner": key})
    return Decoder(shape)
