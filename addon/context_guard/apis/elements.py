"""Finding the elements of a JSON list among its bytes. A separator belongs to the one after it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from context_guard.apis import wire

BETWEEN = b", \t\r\n"

_SEPARATOR = re.compile(rb"\s*,?\s*")
_UNPARSED = Decoder(list[Raw])
_MOST_GUESSES = 4


def ends(data: bytes, at: int, elements: Iterable[Raw]) -> Iterator[int]:
    for element in elements:
        separator = _SEPARATOR.match(data, at)
        assert separator
        yield (at := separator.end() + len(element))


def ends_within(data: bytes, start: int, end: int) -> Iterator[int]:
    return ends(data, start, wire.parse(_as_list(data[start:end]), _UNPARSED))


def guess_run(data: bytes, at: int, sizes: range, first_keys: str) -> tuple[int, list[Any]] | None:
    """The end of some elements that begin at `at`, and those elements.

    This saves a pass over the list. Only a right guess leaves a list that parses.
    """
    boundaries = _boundary(first_keys).finditer(data, at + sizes.start, at + sizes.stop)
    for boundary in islice(boundaries, _MOST_GUESSES):
        with suppress(wire.Unreadable):
            return boundary.end(), wire.parse(_as_list(data[at : boundary.end()]))
    return None


def _as_list(run: bytes) -> bytes:
    return b"[%b]" % run.lstrip(BETWEEN)


@cache
def _boundary(first_keys: str) -> re.Pattern[bytes]:
    return re.compile(rb'\}(?=\s*+,\s*+\{\s*+"(?:%b)")' % first_keys.encode())
