"""Remembering histories, in blocks of whole elements that a hash of all their bytes identifies."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Final

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from context_guard.apis.base import Api
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json
from context_guard.core.items import Item, Items, totals

SMALL_BLOCK, LARGE_BLOCK = 8 * 1024, 64 * 1024

_JOINED_AT_ONCE = 6
_KEY_BYTES = 512
_MOST_NAMESAKES = 16
"""Blocks that begin alike, as the threads of one project do."""
_REMEMBERED_ITEMS = 50_000
_ITEMS_PER_BLOCK = 4
"""The memory that a block takes by itself, in items."""
_NUMBERS: Final = "l"
_NO_SUMS = totals(())

ReadAs = tuple[Api, Sizer]


class Block(Struct, frozen=True, gc=False):
    """Flat, since a container for each element would keep the garbage collector busy."""

    length: int
    hash: int
    read_as: ReadAs
    lengths: Sequence[int]
    counts: Sequence[int]
    items: Sequence[Item]
    sums: Sequence[int]


class Blocks:
    def __init__(self) -> None:
        self._newer: dict[int, tuple[Block, ...]] = {}
        self._older: dict[int, tuple[Block, ...]] = {}
        self._items = 0

    def opening(self, view: memoryview) -> Block | None:
        """The known block with which `view` begins."""
        key = _key(view)
        for generation in self._newer, self._older:
            for block in generation.get(key, ()):
                if block.hash == xxh3_64_intdigest(view[: block.length]):
                    if generation is self._older:
                        self._remember(view, block)
                    return block
        return None

    def add(
        self, read_as: ReadAs, view: memoryview, lengths: Sequence[int], elements: Iterable[Json]
    ) -> Block:
        """Sizes the elements with which `view` begins."""
        (api, sizer), piece = read_as, view[: sum(lengths)]
        each = [*map(api.requests.items, elements, repeat(sizer))]
        block = _block(read_as, piece, lengths, map(len, each), [*chain.from_iterable(each)])
        if block.length >= _KEY_BYTES:  # A shorter one would never be found.
            self._remember(piece, block)
        return block

    def join(self, view: memoryview, blocks: list[Block]) -> None:
        """A thread that grows a step at a time would otherwise be all small blocks."""
        first, length = 0, 0
        for count, block in enumerate(blocks, 1):
            length += block.length
            if length < LARGE_BLOCK and count - first < _JOINED_AT_ONCE:
                continue
            piece, view = view[:length], view[length:]
            if count - first > 1:
                self._remember(piece, _block(block.read_as, piece, *joined(blocks[first:count])))
            first, length = count, 0

    def _remember(self, view: memoryview, block: Block) -> None:
        """In two generations, so that what is in use is never forgotten."""
        self._items += len(block.items) + _ITEMS_PER_BLOCK
        if self._items > _REMEMBERED_ITEMS:
            self._older, self._newer, self._items = self._newer, {}, 0
        key = _key(view)
        self._newer[key] = (block, *self._newer.get(key, ()))[:_MOST_NAMESAKES]


def joined(blocks: Sequence[Block]) -> tuple[Sequence[int], Sequence[int], Items]:
    lengths, counts = array(_NUMBERS), array(_NUMBERS)
    items = Items((), [*map(sum, zip(_NO_SUMS, *[block.sums for block in blocks], strict=True))])
    for block in blocks:
        lengths.extend(block.lengths)
        counts.extend(block.counts)
        items += block.items
    return lengths, counts, items


def _block(
    read_as: ReadAs,
    piece: memoryview,
    lengths: Iterable[int],
    counts: Iterable[int],
    items: Sequence[Item],
) -> Block:
    contents = array(_NUMBERS, lengths), array(_NUMBERS, counts), tuple(items), tuple(totals(items))
    return Block(len(piece), xxh3_64_intdigest(piece), read_as, *contents)


def _key(view: memoryview) -> int:
    return xxh3_64_intdigest(view[:_KEY_BYTES])
