"""Which tools fill a conversation, for `ctxguard show` and the report. Names and sizes only."""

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


class TokensByTool(Struct, frozen=True):
    """Estimated tokens, by the name of the tool."""

    definitions: Mapping[str, int] = {}
    outputs: Mapping[str, int] = {}
    largest: tuple[Output, ...] = ()
    """The largest outputs that the thread ever had, since a compaction takes them out of sight."""
    calls: Mapping[str, str] = {}
    """The tool of each call that awaits its output. On a chain, only the reply names it."""

    def plus(self, items: Iterable[Item]) -> "TokensByTool":
        definitions, outputs, calls = dict(self.definitions), dict(self.outputs), dict(self.calls)
        results = []
        for item in items:
            if item.call and item.part is Part.CALL:
                calls[item.call] = item.tool
            elif item.call or item.part in _RESULTS:
                tool = calls.get(item.call) or item.tool or UNKNOWN_TOOL
                outputs[tool] = outputs.get(tool, 0) + item.tokens
                results.append((item.tokens, tool, item.key))
            elif item.tool and item.part is Part.DEFINITION:
                definitions[item.tool] = item.tokens
        return TokensByTool(
            _bounded(definitions), _bounded(outputs), _largest(self.largest, results)
        )


def _largest(before: Iterable[Output], now: list[tuple[int, str, int]]) -> tuple[Output, ...]:
    candidates = sorted([*before, *map(Output._make, nlargest(_MOST_LARGEST, now))])
    distinct = {output.key: output for output in candidates}
    return tuple(nlargest(_MOST_LARGEST, distinct.values()))


def _bounded(sizes: dict[str, int]) -> dict[str, int]:
    if len(sizes) <= _MOST_TOOLS:
        return sizes
    return {name: sizes[name] for name in nlargest(_MOST_TOOLS, sizes, sizes.__getitem__)}
