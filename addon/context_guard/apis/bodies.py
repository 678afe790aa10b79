"""Reading bodies without parsing what has been read before.

A long request mostly repeats the one before. So a history is taken in blocks of whole elements, and
a block that a hash of all its bytes shows to be known is not parsed again.
"""

import re
import time
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice, repeat
from operator import sub
from typing import Any, Final

from msgspec import Raw, Struct, defstruct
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
_UNSETTLED_BLOCKS = 4
"""The last ones stay small, since a client still moves its marks there, or takes back a step."""
_JOINED_AT_ONCE = 6
_KEY_BYTES = 512
_MOST_NAMESAKES = 16
"""Blocks that begin alike, as the threads of one project do."""
_REMEMBERED_ITEMS = 50_000
_ITEMS_PER_BLOCK = 4
"""The memory that a block takes by itself, in items."""
_MOST_FALSE_STARTS = 4
_PAUSE_EVERY = 4 * _LARGE_BLOCK
_NUMBERS: Final = "l"
_NO_SUMS = totals(())
_SEPARATOR = re.compile(rb"\s*,?\s*")

_ReadAs = tuple[Api, Sizer]


class _Block(Struct, frozen=True, gc=False):
    """Flat, since a container for each element would keep the garbage collector busy."""

    length: int
    hash: int
    read_as: _ReadAs
    lengths: Sequence[int]
    counts: Sequence[int]
    items: Sequence[Item]
    sums: Sequence[int]


@dataclass
class Bodies:
    _blocks: dict[int, tuple[_Block, ...]] = field(default_factory=dict)
    _older: dict[int, tuple[_Block, ...]] = field(default_factory=dict)
    _sizers: dict[Family, Sizer] = field(default_factory=dict)
    _items: int = 0

    def read(self, api: Api, head: Head, data: bytes) -> Body:
        key = api.requests.history[-1]
        for opening in islice(_opening(key).finditer(data), _MOST_FALSE_STARTS):
            known = [*self._known(memoryview(data), opening.end())]
            if body := self._read_from(opening.end(), known, api, head, data):
                return body
        fields = wire.parse_object(data)
        sizer, text = self._sizer(api, head, fields), api.requests.holder(fields).get(key)
        if text is not None and not isinstance(text, str):
            raise Unreadable(f"its {key} is not a list")
        items = api.requests.items({"role": "user", "content": text}, sizer) if text else []
        return Body(api, sizer, data, fields, items, [len(items)] if items else [])

    def _known(self, view: memoryview, at: int) -> Iterator[_Block]:
        while block := self._block_opening(view[at:]):
            yield block
            at += block.length

    def _read_from(
        self, start: int, known: list[_Block], api: Api, head: Head, data: bytes
    ) -> Body | None:
        """None if the list that starts there is not the history, and only has its name."""
        path, view = api.requests.history, memoryview(data)
        at = start + sum([block.length for block in known])
        # A zero stands in for the known elements.
        rest = wire.parse(b"0".join([view[:start], view[at:]]) if known else data, _splitter(path))
        for _ in path:
            rest = rest.inner if rest else []
        if known and not rest:
            return None
        rest = rest[bool(known) :]
        if sum([len(block.lengths) for block in known]) + len(rest) > MOST_ELEMENTS:
            raise Unreadable(f"its history has over {MOST_ELEMENTS:,} elements")
        offsets = array(_NUMBERS, [at])
        for raw in rest:
            separator = _SEPARATOR.match(data, at)
            assert separator
            offsets.append(at := separator.end() + len(raw))
        try:
            fields = wire.parse_object(data[:start] + data[at:])
        except Unreadable:
            return None
        if api.requests.holder(fields).get(path[-1]) != []:
            return None

        read_as = api, self._sizer(api, head, fields)
        if {block.read_as for block in known} - {read_as}:  # They were sized for another model.
            return self._read_from(start, [], api, head, data)
        self._join(view[start:], known[:-_UNSETTLED_BLOCKS])
        lengths, counts, items = _joined([*known, *self._split(read_as, view, rest, offsets)])
        return Body(*read_as, data, fields, items, counts, start, lengths)

    def _split(
        self, read_as: _ReadAs, view: memoryview, elements: list[Raw], offsets: Sequence[int]
    ) -> Iterator[_Block]:
        first, last = 0, len(elements)
        while first < last:
            at, left = offsets[first], offsets[last] - offsets[first]
            enough = min(max(left // _UNSETTLED_BLOCKS, _SMALL_BLOCK), _LARGE_BLOCK)
            end = bisect_left(offsets, at + enough, first, last)
            piece = view[at : offsets[end]]
            block = self._block_opening(piece)
            if not (block and block.length == len(piece) and block.read_as == read_as):
                lengths = map(sub, offsets[first + 1 : end + 1], offsets[first:end])
                block = _block(read_as, piece, lengths, *_items(*read_as, elements[first:end]))
                if len(piece) >= _KEY_BYTES:  # A shorter one would never be found.
                    self._remember(_key(piece), block)
            if left > wire.LARGE_BYTES and at // _PAUSE_EVERY < offsets[end] // _PAUSE_EVERY:
                # Each hash lets go of the interpreter, too briefly for the event loop to take it,
                # and often enough that Python never forces a switch.
                time.sleep(0)
            yield block
            first = end

    def _join(self, view: memoryview, blocks: list[_Block]) -> None:
        """A thread that grows a step at a time would otherwise be all small blocks."""
        first, length = 0, 0
        for count, block in enumerate(blocks, 1):
            length += block.length
            if length < _LARGE_BLOCK and count - first < _JOINED_AT_ONCE:
                continue
            piece, view = view[:length], view[length:]
            if count - first > 1:
                joined = _block(block.read_as, piece, *_joined(blocks[first:count]))
                self._remember(_key(piece), joined)
            first, length = count, 0

    def _block_opening(self, view: memoryview) -> _Block | None:
        key = _key(view)
        for generation in self._blocks, self._older:
            for block in generation.get(key, ()):
                if block.hash == xxh3_64_intdigest(view[: block.length]):
                    if generation is self._older:
                        self._remember(key, block)
                    return block
        return None

    def _remember(self, key: int, block: _Block) -> None:
        """In two generations, so that what is in use is never forgotten."""
        self._items += len(block.items) + _ITEMS_PER_BLOCK
        if self._items > _REMEMBERED_ITEMS:
            self._older, self._blocks, self._items = self._blocks, {}, 0
        self._blocks[key] = (block, *self._blocks.get(key, ()))[:_MOST_NAMESAKES]

    def _sizer(self, api: Api, head: Head, fields: Json) -> Sizer:
        family = family_of(api.requests.model(head, fields))
        return self._sizers.get(family) or self._sizers.setdefault(family, Sizer(family))


def _items(api: Api, sizer: Sizer, elements: list[Raw]) -> tuple[Iterable[int], list[Item]]:
    """How many each element has, and all of them."""
    each = [*map(api.requests.items, wire.parse_each(elements), repeat(sizer))]
    return map(len, each), [*chain.from_iterable(each)]


def _block(
    read_as: _ReadAs,
    piece: memoryview,
    lengths: Iterable[int],
    counts: Iterable[int],
    items: Sequence[Item],
) -> _Block:
    contents = array(_NUMBERS, lengths), array(_NUMBERS, counts), tuple(items), tuple(totals(items))
    return _Block(len(piece), xxh3_64_intdigest(piece), read_as, *contents)


def _joined(blocks: Sequence[_Block]) -> tuple[Sequence[int], Sequence[int], Items]:
    lengths, counts = array(_NUMBERS), array(_NUMBERS)
    items = Items((), [*map(sum, zip(_NO_SUMS, *[block.sums for block in blocks], strict=True))])
    for block in blocks:
        lengths.extend(block.lengths)
        counts.extend(block.counts)
        items += block.items
    return lengths, counts, items


def _key(view: memoryview) -> int:
    return xxh3_64_intdigest(view[:_KEY_BYTES])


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
