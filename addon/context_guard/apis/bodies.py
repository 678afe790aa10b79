"""Reading bodies without parsing what has been read before.

A long request mostly repeats the one before. So a history is taken in blocks of whole elements, and
a block that a hash of all its bytes shows to be known is not parsed again.
"""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice, takewhile
from typing import Any, NamedTuple

from msgspec import Raw, defstruct
from msgspec.json import Decoder
from xxhash import xxh3_64_intdigest

from context_guard.apis import wire
from context_guard.apis.base import Api, Head
from context_guard.apis.body import Body
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import Item, Items, totals
from context_guard.estimate.families import Family, family_of

MOST_ELEMENTS = 100_000

_SMALL_BLOCK, _LARGE_BLOCK = 8 * 1024, 64 * 1024
_UNSETTLED_BLOCKS = 8
"""The last ones stay small, since a client still moves its marks there, or takes back a step."""
_REMEMBERED_ITEMS = 50_000
_MOST_FALSE_STARTS = 4
_NO_SUMS = totals(())
_SEPARATOR = re.compile(rb"\s*,?\s*")


class _Contents(NamedTuple):
    """Flat, since a container for each element would keep the garbage collector busy."""

    lengths: Sequence[int]
    counts: Sequence[int]
    items: Sequence[Item]
    sums: Sequence[int]

    @classmethod
    def of(cls, blocks: Sequence["_Block"]) -> "_Contents":
        lengths: list[int] = []
        counts: list[int] = []
        sums = [_NO_SUMS, *(block.contents.sums for block in blocks)]
        items = Items((), tuple(map(sum, zip(*sums, strict=True))))
        for block in blocks:
            lengths += block.contents.lengths
            counts += block.contents.counts
            items += block.contents.items
        return cls(lengths, counts, items, items.sums)


class _Block(NamedTuple):
    length: int
    hash: int
    read_as: tuple[Api, Sizer]
    contents: _Contents


@dataclass
class Bodies:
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
        return Body(api, sizer, data, fields, items, [len(items)] if items else [])

    def _read_from(self, start: int, api: Api, head: Head, data: bytes) -> Body | None:
        """None if the list that starts there is not the history, and only has its name."""
        path, view = api.requests.history, memoryview(data)
        known, lengths, at = [], list[int](), start
        while block := self._block_at(view, at):
            known.append(block)
            lengths += block.contents.lengths
            at += block.length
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

        read_as = api, self._sizer(api, head, fields)
        blocks = list(takewhile(lambda block: block.read_as == read_as, known))
        self._join(view[start:], blocks[:-_UNSETTLED_BLOCKS])
        unread = view[start + sum(block.length for block in blocks) : at]
        blocks += self._split(
            read_as, unread, lengths[sum(len(b.contents.lengths) for b in blocks) :]
        )
        whole = _Contents.of(blocks)
        return Body(*read_as, data, fields, whole.items, whole.counts, start, lengths)

    def _split(
        self, read_as: tuple[Api, Sizer], view: memoryview, lengths: list[int]
    ) -> Iterator[_Block]:
        first, length, enough = 0, 0, 0
        for count, size in enumerate(lengths, 1):
            if not length:
                enough = min(max(len(view) // _UNSETTLED_BLOCKS, _SMALL_BLOCK), _LARGE_BLOCK)
            length += size
            if length < enough and count < len(lengths):
                continue
            piece, view = view[:length], view[length:]
            block = self._block_at(piece, 0)
            if not (block and block.length == length and block.read_as == read_as):
                # A block ends with a comma, unless it is the last.
                listed = b"".join((b"[", piece, b"null]" if view else b"]"))
                contents = _parsed(*read_as, listed, lengths[first:count])
                block = _Block(length, xxh3_64_intdigest(piece), read_as, contents)
                if view:  # Without that comma, it could match a longer element.
                    self._remember(_key(piece), block)
            if len(view) > wire.LARGE_BYTES:
                # Each hash lets go of the interpreter, too briefly for the event loop to take it,
                # and often enough that Python never forces a switch.
                time.sleep(0)
            yield block
            first, length = count, 0

    def _join(self, view: memoryview, blocks: list[_Block]) -> None:
        """A thread that grows a step at a time would otherwise be all small blocks."""
        first, length = 0, 0
        for count, block in enumerate(blocks, 1):
            length += block.length
            if length < _LARGE_BLOCK:
                continue
            piece, view = view[:length], view[length:]
            if count - first > 1:
                contents = _Contents.of(blocks[first:count])
                joined = _Block(length, xxh3_64_intdigest(piece), block.read_as, contents)
                self._remember(_key(piece), joined)
            first, length = count, 0

    def _block_at(self, view: memoryview, at: int) -> _Block | None:
        key = _key(view[at:])
        if (block := self._blocks.get(key)) is None and (block := self._older.get(key)):
            self._remember(key, block)
        matches = block and block.hash == xxh3_64_intdigest(view[at : at + block.length])
        return block if matches else None

    def _remember(self, key: int, block: _Block) -> None:
        """In two generations, so that what is in use is never forgotten."""
        self._items += len(block.contents.items) + 1
        if self._items > _REMEMBERED_ITEMS:
            self._older, self._blocks, self._items = self._blocks, {}, 0
        self._blocks[key] = block

    def _sizer(self, api: Api, head: Head, fields: Json) -> Sizer:
        family = family_of(api.requests.model(head, fields))
        return self._sizers.get(family) or self._sizers.setdefault(family, Sizer(family))


def _parsed(api: Api, sizer: Sizer, listed: bytes, lengths: list[int]) -> _Contents:
    items: list[Item] = []
    counts, items_of = [], api.requests.items
    for element in wire.parse(listed)[: len(lengths)]:
        items += (own := items_of(element, sizer))
        counts.append(len(own))
    return _Contents(tuple(lengths), tuple(counts), tuple(items), tuple(totals(items)))


def _key(view: memoryview) -> int:
    return xxh3_64_intdigest(view[:_SMALL_BLOCK])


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
