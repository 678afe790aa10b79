"""A conversation as the rules see it: a list of sized items, in one form for every API.

An item is one message, tool call, tool output, image or piece of reasoning. It holds a hash and
sizes but no text, so nothing in `core` can leak what was said.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from itertools import groupby
from operator import add, attrgetter
from typing import NamedTuple

from msgspec import Struct


class Part(IntEnum):
    INSTRUCTIONS = 0
    DEFINITION = auto()
    """A tool that the model is offered."""
    USER = auto()
    ASSISTANT = auto()
    SUMMARY = auto()
    """A summary that the backend wrote, in a form of its own."""
    FILE = auto()
    """An attachment, or a reference to something stored. Only the backend knows its size."""
    CALL = auto()
    OUTPUT = auto()
    HOSTED = auto()
    """A tool that the backend ran itself, or what came of that."""
    REASONING = auto()
    IMAGE = auto()


class Purpose(IntEnum):
    """What sets an item apart from the others of its `Part`."""

    NONE = 0
    RECALL = auto()
    """A short call with a handle in its arguments."""
    PLAN = auto()
    """A call that writes the plan or the to-do list anew."""
    BRIEF = auto()
    """A call whose output tells the model what to do: a skill, or a question to the user."""
    ERROR = auto()
    """The output of a call that failed."""
    UNCHANGED = auto()
    """An output that only says that an earlier one still holds."""
    NOTICE = auto()
    """A reply of the guard's own, which the backend has never seen."""
    SETTING = auto()
    """It changes the tools or the effort, for the rest of the conversation."""
    NEEDED = auto()
    """It loads tools, or the guard does not know what it does."""
    IGNORED = auto()
    """The server leaves it out of the context."""


FROM_THE_MODEL = frozenset({Part.ASSISTANT, Part.CALL, Part.HOSTED, Part.REASONING})
ATTACHMENTS = Part.IMAGE, Part.FILE


class Item(Struct, frozen=True, gc=False):
    key: int
    """A hash of all its content, but for the cache marks that clients move."""
    part: Part
    tokens: int
    bytes: int
    length: int = 0
    """The characters of its text."""
    call: str = ""
    """The id that joins a call to its output, and to the images in that output."""
    tool: str = ""
    uncuttable: bool = False
    """Its API has no way to make it smaller."""
    placeholder_tokens: int = 0
    """The size of what has to stand in its place if it is dropped."""
    opens: bool = False
    """It is the first item of an element of the API's own list, such as a message."""
    extent: int = 0
    """An image's longest side in pixels, or a file's pages. 0 if that is not known."""
    has_server_id: bool = False
    """The backend expects an item with an id verbatim, and together with its reasoning."""
    cites: bool = False
    """It points at a search result or a document by position."""
    purpose: Purpose = Purpose.NONE
    awaits: bool = False
    """A later item with its `call` has to answer it."""
    caller: str = ""
    """The id of the hosted program that made this call."""
    gist: int = 0
    """A hash that its repeats share: of a message without its figures, or a call without its id."""
    files: tuple[int, ...] = ()
    """Hashes of the names of the files that a call changes."""

    @property
    def asks_recall(self) -> bool:
        return self.purpose is Purpose.RECALL


class TokensByKind(NamedTuple):
    """Estimated tokens, by the kind of content."""

    instructions: int = 0
    messages: int = 0
    tool_output: int = 0
    reasoning: int = 0
    images: int = 0

    @classmethod
    def of(cls, items: Iterable[Item]) -> "TokensByKind":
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

    def plus(self, other: "TokensByKind") -> "TokensByKind":
        return TokensByKind(*map(add, self, other))


KIND_LABELS = "instructions and tools", "messages", "tool output", "reasoning", "images"


def totals(items: Iterable[Item]) -> Sequence[int]:
    """The tokens in each `Part`."""
    sums = [0] * len(Part)
    for item in items:
        sums[item.part] += item.tokens
    return sums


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


def is_reply(item: Item) -> bool:
    """An item that only the server can name, such as a reference, came from it too."""
    return item.part in FROM_THE_MODEL or (item.uncuttable and item.part in ATTACHMENTS)


def ignoring_before_summary(items: Sequence[Item]) -> Sequence[Item]:
    """A server that compacts by itself leaves out all that comes before its newest summary."""
    summary = max((at for at, item in enumerate(items) if item.part is Part.SUMMARY), default=0)
    ignored = (
        Item(one.key, Part.INSTRUCTIONS, 0, one.bytes, opens=one.opens, purpose=Purpose.IGNORED)
        for one in items[:summary]
    )
    return *ignored, *items[summary:]


def has_notice(items: Iterable[Item]) -> bool:
    return Purpose.NOTICE in map(attrgetter("purpose"), items)


def count_replies(items: Iterable[Item]) -> int:
    return sum(replying for replying, _ in groupby(items, is_reply))


def step_ends(items: Sequence[Item], start: int = 0) -> list[int]:
    """Where each step ends, from the one that begins at `start`.

    A step is a reply of the model's with all that follows it up to the next reply.
    """
    ends, replying = [], start > 0
    for at in range(start, len(items)):
        item, before, replying = items[at], replying, is_reply(items[at])
        if replying and not before and item.opens:
            ends.append(at)
    return [*ends, len(items)]


def start_of_turn(items: Sequence[Item]) -> int:
    """Where the last user message is that did not come with a tool's output."""
    turn, mid_task = 0, False
    for at, item in enumerate(items):
        mid_task = item.part is Part.OUTPUT or (mid_task and item.part not in FROM_THE_MODEL)
        turn = at if item.part is Part.USER and not mid_task else turn
    return turn
