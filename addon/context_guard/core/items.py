"""A conversation as the rules see it, in one form for every API: a list of sized items."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, auto
from itertools import groupby
from operator import add
from typing import NamedTuple

from msgspec import Struct


class Part(IntEnum):
    INSTRUCTIONS = 0
    DEFINITION = auto()
    """A tool that the model is offered."""
    USER = auto()
    ASSISTANT = auto()
    SUMMARY = auto()
    """One that the backend wrote, in a form of its own."""
    FILE = auto()
    """An attachment, or a reference to something stored. Only the backend knows its size."""
    CALL = auto()
    OUTPUT = auto()
    HOSTED = auto()
    """A tool that the backend ran itself, or what came of that."""
    REASONING = auto()
    IMAGE = auto()


_PARTS = len(Part)
FROM_THE_MODEL = frozenset({Part.ASSISTANT, Part.CALL, Part.HOSTED, Part.REASONING})


class Item(Struct, frozen=True, gc=False):
    key: int
    """A hash of all its content, but for the cache marks that clients move."""
    part: Part
    tokens: int
    bytes: int
    call: str = ""
    """The id that joins a call to its output, and to the images in that."""
    tool: str = ""
    rigid: bool = False
    """Its format has no way to make it smaller."""
    stub: int = 0
    """The tokens of what has to stand in its place if it is dropped."""


Changes = Mapping[int, int]
"""By an item's key, the tokens that it keeps: fewer than it has to cut it, DROP to leave it out."""

DROP = 0


class Makeup(NamedTuple):
    """Estimated tokens by kind of content."""

    instructions: int = 0
    messages: int = 0
    tool_output: int = 0
    reasoning: int = 0
    images: int = 0

    @classmethod
    def of(cls, items: Iterable[Item]) -> "Makeup":
        sums = totals(items)
        return cls(
            sum(sums[: Part.USER]),
            sum(sums[Part.USER : Part.OUTPUT]),
            sums[Part.OUTPUT] + sums[Part.HOSTED],
            sums[Part.REASONING],
            sums[Part.IMAGE],
        )

    @property
    def total(self) -> int:
        return sum(self)

    def plus(self, other: "Makeup") -> "Makeup":
        return Makeup(*map(add, self, other))


MAKEUP_LABELS = "instructions and tools", "messages", "tool output", "reasoning", "images"


class Items(list[Item]):
    """A list that knows its totals, so that a long history is not walked for each request."""

    def __init__(self, items: Iterable[Item], sums: Sequence[int]) -> None:
        super().__init__(items)
        self.sums = sums


def totals(items: Iterable[Item]) -> Sequence[int]:
    """The tokens in each `Part`."""
    if isinstance(items, Items):
        return items.sums
    sums = [0] * _PARTS
    for item in items:
        sums[item.part] += item.tokens
    return sums


def changed(items: Sequence[Item], changes: Changes) -> Sequence[Item]:
    """The items as they are sent."""
    if not changes:
        return items
    return [kept(item, changes[item.key]) if item.key in changes else item for item in items]


def kept(item: Item, tokens: int) -> Item:
    if tokens == DROP:
        return Item(item.key, Part.INSTRUCTIONS, item.stub, 5 * item.stub)
    return Item(
        item.key,
        item.part,
        tokens,
        item.bytes * tokens // max(item.tokens, tokens),
        item.call,
        item.tool,
    )


def typed_message(items: Sequence[Item]) -> int:
    """The size of the user's message that ends the list. 0 in the middle of a task."""
    tokens = 0
    for item in reversed(items):
        if item.part in FROM_THE_MODEL or item.part is Part.SUMMARY:
            break
        if item.part is Part.OUTPUT:
            return 0
        if item.part is not Part.INSTRUCTIONS:
            tokens += item.tokens
    return tokens


def count_replies(items: Iterable[Item]) -> int:
    return sum(is_reply for is_reply, _ in groupby(item.part in FROM_THE_MODEL for item in items))


def without_old_reasoning(items: Sequence[Item]) -> Sequence[Item]:
    """Without the reasoning that came before the last typed message."""
    turn, mid_task = 0, False
    for at, item in enumerate(items):
        mid_task = item.part is Part.OUTPUT or (mid_task and item.part not in FROM_THE_MODEL)
        turn = at if item.part is Part.USER and not mid_task else turn
    return [item for at, item in enumerate(items) if at > turn or item.part is not Part.REASONING]
