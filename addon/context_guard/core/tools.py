"""Which tools fill a conversation, for `ctxguard show` and the report. Names and sizes only."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import chain
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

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
    arguments: Mapping[str, int] = {}
    hidden: Mapping[str, int] = {}
    """What the client sent besides, and the model did not get."""

    def plus(
        self, preamble: Iterable[Item], sent: Sequence[Item], kept: Sequence[Item]
    ) -> "TokensByTool":
        """`kept` is what is left of the items that the client `sent`."""
        definitions = dict(self.definitions)
        for item in chain(preamble, sent):
            if item.part is Part.DEFINITION and item.tool:
                definitions[item.tool] = item.tokens
        arguments, outputs, results = self._traffic(sent)
        hidden = Counter(self.hidden)
        if kept is not sent:
            hidden += arguments + outputs
            arguments, outputs, _ = self._traffic(kept)
            hidden -= arguments + outputs
        return TokensByTool(
            _bounded(definitions),
            _bounded(outputs),
            _largest(self.largest, results),
            arguments=_bounded(arguments),
            hidden=_bounded(hidden),
        )

    def with_calls(self, calls: Mapping[str, str], tokens: int) -> "TokensByTool":
        """A chain does not repeat a reply's calls, so they share that reply's tokens."""
        arguments = Counter(self.arguments)
        for tool in calls.values():
            arguments[tool] += tokens // len(calls)
        return replace(self, calls=calls, arguments=_bounded(arguments))

    def _traffic(
        self, items: Iterable[Item]
    ) -> tuple[Counter[str], Counter[str], list[tuple[int, str, int]]]:
        arguments, outputs = defaultdict(int, self.arguments), defaultdict(int, self.outputs)
        calls, results = dict(self.calls), []
        for item in items:
            if item.part is Part.CALL:
                calls[item.call] = tool = item.tool or UNKNOWN_TOOL
                arguments[tool] += item.tokens
            elif item.call or item.part in _RESULTS:
                tool = (item.call and calls.get(item.call)) or item.tool or UNKNOWN_TOOL
                outputs[tool] += item.tokens
                results.append((item.tokens, tool, item.key))
        return Counter(arguments), Counter(outputs), results


def _largest(before: Iterable[Output], now: list[tuple[int, str, int]]) -> tuple[Output, ...]:
    candidates = sorted([*before, *map(Output._make, nlargest(_MOST_LARGEST, now))])
    distinct = {output.key: output for output in candidates}
    return tuple(nlargest(_MOST_LARGEST, distinct.values()))


def _bounded(sizes: Mapping[str, int]) -> dict[str, int]:
    if len(sizes) <= _MOST_TOOLS:
        return dict(sizes)
    return {name: sizes[name] for name in nlargest(_MOST_TOOLS, sizes, sizes.__getitem__)}
