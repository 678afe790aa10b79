"""Reading a request's body without parsing again what has been read before.

A long request mostly repeats the one before it. So its history is only split into elements, and
each element is parsed and sized the first time that its bytes are seen.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from msgspec import Raw, defstruct
from msgspec.json import Decoder
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from context_guard.apis import wire
from context_guard.apis.base import Api, Head
from context_guard.apis.body import Body
from context_guard.apis.memo import Memo
from context_guard.apis.sizer import Sizer
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.items import Item
from context_guard.estimate.families import Family, family_of

MOST_ELEMENTS = 100_000

_REMEMBERED_ELEMENTS = 15_000
_MOST_NAMESAKES = 4
_SEPARATOR = re.compile(rb"\s*,?\s*")


class Bodies:
    def __init__(self) -> None:
        self._items: Memo[int, Sequence[Item]] = Memo(_REMEMBERED_ELEMENTS)
        self._sizers: dict[Family, Sizer] = {}

    def read(self, api: Api, head: Head, data: bytes) -> Body:
        fields, bounds, elements = _split(api, data)
        family = family_of(api.requests.model(head, fields))
        sizer = self._sizers.get(family) or self._sizers.setdefault(family, Sizer(family))
        # The same bytes have other sizes in another API, or for another family of models.
        seed = hash((api, family)) % 2**64
        hashes = [xxh3_64_intdigest(element, seed) for element in elements]
        known = self._items
        known.make_room()
        sized = [
            known.get(hash) or known.put(hash, _items(api, element, sizer))
            for hash, element in zip(hashes, elements, strict=True)
        ]
        return Body(api, sizer, data, fields, bounds, elements, hashes, sized)


def _items(api: Api, element: bytes, sizer: Sizer) -> Sequence[Item]:
    items = [*api.requests.items(wire.parse(element), sizer)]
    if items:
        items[0] = replace(items[0], opens=True)
        # Escapes and framing count towards a limit on bytes, and go when their element goes.
        at = max(range(len(items)), key=lambda at: items[at].length)
        rest = len(element) + 1 - sum(item.bytes for item in items)
        items[at] = replace(items[at], bytes=max(1, items[at].bytes + rest))
    return tuple(items)


def _split(api: Api, data: bytes) -> tuple[Json, tuple[int, int], list[bytes]]:
    """The other fields, where the history's elements begin and end, and the bytes of each."""
    *_, key = path = api.requests.history
    found = wire.parse(data, _splitter(path))
    for _ in path:
        found = found.inner if found else None
    if not found or isinstance(found, str):
        text = [wire.dump({"role": "user", "content": found})] if found else []
        return wire.parse_object(data), (0, 0), text
    if len(found) > MOST_ELEMENTS:
        raise Unreadable(f"its history has over {MOST_ELEMENTS:,} elements")
    # The parser gives no positions, and a list elsewhere in the body may have the same name.
    for opening in islice(re.finditer(rb'"%b"\s*:\s*\[' % key.encode(), data), _MOST_NAMESAKES):
        end, elements = opening.end(), []
        for raw in found:
            start = _SEPARATOR.match(data, end).end()  # type: ignore[union-attr]
            elements.append(data[start : (end := start + len(raw))])
        with suppress(Unreadable):
            fields = wire.parse_object(data[: opening.end()] + data[end:])
            if api.requests.holder(fields).get(key) == []:
                return fields, (opening.end(), end), elements
    raise Unreadable(f"its {key} cannot be found")


@cache
def _splitter(path: tuple[str, ...]) -> Decoder[Any]:
    """Checks that the body is JSON, and finds the history's elements without parsing them."""
    shape: Any = list[Raw] | str
    for key in reversed(path):
        shape = defstruct("Split", [("inner", shape | None, None)], rename={"inner": key})
    return Decoder(shape)
