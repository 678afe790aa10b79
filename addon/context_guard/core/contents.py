"""Which tools fill a conversation. Names and sizes only."""

from collections.abc import Iterable, Mapping
from heapq import nlargest
from typing import NamedTuple

from msgspec import Struct

from context_guard.core.items import Item, Part

UNKNOWN_TOOL = "(unknown)"
_MOST_LARGEST = 5
_MOST_TOOLS = 500
_RESULTS = frozenset({Part.OUTPUT, Part.HOSTED})


class Output(NamedTuple):
    tokens: int
    tool: str
    key: int


class Contents(Struct, frozen=True):
    """Estimated tokens, by the name of the tool."""

    definitions: Mapping[str, int] = {}
    outputs: Mapping[str, int] = {}
    largest: tuple[Output, ...] = ()
    """Of all time, since a compaction takes them out of sight."""
    calls: Mapping[str, str] = {}
    """The tool of each call that awaits its output. On a chain, only the reply names it."""

    def plus(self, items: Iterable[Item]) -> "Contents":
        definitions, outputs, calls = dict(self.definitions), dict(self.outputs), dict(self.calls)
        largest, least = self.largest, _least(self.largest)
        a_call = Part.CALL  # Looked up once, since this runs for every item of a history.
        for item in items:
            if item.call and item.part is a_call:
                calls[item.call] = item.tool
            elif item.call or item.part in _RESULTS:
                tool = calls.get(item.call) or item.tool or UNKNOWN_TOOL
                outputs[tool] = outputs.get(tool, 0) + item.tokens
                if item.tokens > least and (item.tokens, tool, item.key) not in largest:
                    largest = _largest([*largest, Output(item.tokens, tool, item.key)])
                    least = _least(largest)
            elif item.tool and item.part is Part.DEFINITION:
                definitions[item.tool] = item.tokens
        return Contents(_bounded(definitions), _bounded(outputs), largest)


def _largest(outputs: list[Output]) -> tuple[Output, ...]:
    distinct = {output.key: output for output in sorted(outputs)}
    return tuple(sorted(distinct.values(), reverse=True)[:_MOST_LARGEST])


def _least(largest: tuple[Output, ...]) -> int:
    return largest[-1].tokens if len(largest) == _MOST_LARGEST else 0


def _bounded(sizes: dict[str, int]) -> dict[str, int]:
    if len(sizes) <= _MOST_TOOLS:
        return sizes
    return {name: sizes[name] for name in nlargest(_MOST_TOOLS, sizes, sizes.__getitem__)}
