"""Reading bodies without parsing what has been read before.

A long request mostly repeats the one before, so only what follows its known blocks is parsed.
"""

import re
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, repeat
from operator import sub
from typing import Any

from msgspec import Raw, defstruct
from msgspec.json import Decoder

from context_guard.apis import wire
from context_guard.apis.base import Api, Head
from context_guard.apis.blocks import LARGE_BLOCK, SMALL_BLOCK, Block, Blocks, ReadAs, joined
from context_guard.apis.body import Body
from context_guard.apis.elements import ends, guess_run
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json, Unreadable
from context_guard.estimate.families import Family, family_of

MOST_ELEMENTS = 100_000

_UNSETTLED_BLOCKS = 4
"""The last ones stay small, since a client still moves its marks there, or takes back a step."""
_GUESSED_SIZES = range(LARGE_BLOCK, _UNSETTLED_BLOCKS * LARGE_BLOCK)
_MOST_FALSE_STARTS = 4
_PAUSE_EVERY = 4 * LARGE_BLOCK


class Bodies:
    def __init__(self) -> None:
        self._blocks = Blocks()
        self._sizers: dict[Family, Sizer] = {}

    def read(self, api: Api, head: Head, data: bytes) -> Body:
        key = api.requests.history[-1]
        for opening in islice(_opening(key).finditer(data), _MOST_FALSE_STARTS):
            known = [*self._leading(opening.end(), api, head, data)]
            if body := self._read_from(opening.end(), known, api, head, data):
                return body
        fields = wire.parse_object(data)
        sizer, text = self._sizer(api, head, fields), api.requests.holder(fields).get(key)
        if text is not None and not isinstance(text, str):
            raise Unreadable(f"its {key} is not a list")
        items = api.requests.items({"role": "user", "content": text}, sizer) if text else []
        return Body(api, sizer, data, fields, items, [len(items)] if items else [])

    def _leading(self, start: int, api: Api, head: Head, data: bytes) -> Iterator[Block]:
        """The blocks that are known, or can be found without splitting the whole history."""
        view, at, elements, sizer = memoryview(data), start, 0, None
        while elements <= MOST_ELEMENTS:
            block = self._blocks.opening(view[at:])
            if block is None and len(data) - at > _GUESSED_SIZES.stop:
                sizer = sizer or self._sizer_ahead(start, api, head, data)
                block = self._guessed((api, sizer), data, at) if sizer else None
            if block is None:
                return
            yield block
            at, elements = at + block.length, elements + len(block.counts)

    def _sizer_ahead(self, start: int, api: Api, head: Head, data: bytes) -> Sizer | None:
        """None unless the list at `start` is the history, and the model is named before it."""
        wire.check_limits(data)
        try:
            fields = wire.parse_object(data[:start] + b"]" + b"}" * len(api.requests.history))
        except Unreadable:
            return None
        return self._sizer(api, head, fields) if api.requests.model(head, fields) else None

    def _guessed(self, read_as: ReadAs, data: bytes, at: int) -> Block | None:
        if run := guess_run(data, at, _GUESSED_SIZES, read_as[0].requests.first_keys):
            end, elements = run
            lengths = [*repeat(0, len(elements) - 1), end - at]
            return self._new(read_as, memoryview(data), at, lengths, elements)
        return None

    def _read_from(
        self, start: int, known: list[Block], api: Api, head: Head, data: bytes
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
        offsets = [at, *ends(data, at, rest)]
        try:
            fields = wire.parse_object(data[:start] + data[offsets[-1] :])
        except Unreadable:
            return None
        if api.requests.holder(fields).get(path[-1]) != []:
            return None

        read_as = api, self._sizer(api, head, fields)
        if {block.read_as for block in known} - {read_as}:  # They were sized for another model.
            return self._read_from(start, [], api, head, data)
        self._blocks.join(view[start:], known[:-_UNSETTLED_BLOCKS])
        lengths, counts, items = joined([*known, *self._split(read_as, view, rest, offsets)])
        return Body(*read_as, data, fields, items, counts, start, lengths)

    def _split(
        self, read_as: ReadAs, view: memoryview, elements: list[Raw], offsets: Sequence[int]
    ) -> Iterator[Block]:
        first, last = 0, len(elements)
        while first < last:
            at, left = offsets[first], offsets[last] - offsets[first]
            enough = min(max(left // _UNSETTLED_BLOCKS, SMALL_BLOCK), LARGE_BLOCK)
            end = bisect_left(offsets, at + enough, first, last)
            piece = view[at : offsets[end]]
            block = self._blocks.opening(piece)
            if not (block and block.length == len(piece) and block.read_as == read_as):
                lengths = [*map(sub, offsets[first + 1 : end + 1], offsets[first:end])]
                block = self._new(read_as, view, at, lengths, wire.parse_each(elements[first:end]))
            yield block
            first = end

    def _new(
        self, read_as: ReadAs, view: memoryview, at: int, lengths: list[int], parsed: Iterable[Json]
    ) -> Block:
        block = self._blocks.add(read_as, view[at:], lengths, parsed)
        if len(view) - at > wire.LARGE_BYTES and at % _PAUSE_EVERY + block.length >= _PAUSE_EVERY:
            # Each hash lets go of the interpreter, too briefly for the event loop to take it,
            # and often enough that Python never forces a switch.
            time.sleep(0)
        return block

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
