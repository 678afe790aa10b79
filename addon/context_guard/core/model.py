"""What the rules know of traffic: numbers and ids, whatever the client and the wire format."""

from enum import StrEnum
from operator import add
from typing import NamedTuple


class Kind(StrEnum):
    TURN = "turn"
    COMPACTION = "compaction"
    SIDE = "side"
    """A title, prewarm or token count: never interrupted, and never moves a thread's figure."""


class Makeup(NamedTuple):
    """Estimated tokens by kind of content."""

    instructions: int = 0
    messages: int = 0
    tool_output: int = 0
    reasoning: int = 0
    images: int = 0

    @property
    def total(self) -> int:
        return sum(self)

    def plus(self, other: "Makeup") -> "Makeup":
        return Makeup(*map(add, self, other))


MAKEUP_LABELS = "instructions and tools", "messages", "tool output", "reasoning", "images"


class Content(NamedTuple):
    """What a request holds, as read by the module for its wire format."""

    model: str
    items: Makeup
    preamble: int = 0
    """Instructions and tools that each request states anew, so that a chain does not carry them."""
    parent: str | None = None
    """The reply or stored conversation that `items` continue. None for a full resend."""
    newest_message: int = 0
    """The size of the user's message, if the request ends with one."""
    uncertain: bool = False
    """It holds files, audio or references, whose size only the backend knows."""
    judged_whole: bool = False
    """A full resend is judged by all it carries, even what usage so far has left out."""
    long_context: bool = False
    starts_over: bool = False
    """It holds a summary before which the backend ignores everything, and so does `items`."""


class Abilities(NamedTuple):
    """What a client can be made to do."""

    compacts_on_cue: bool = False
    recovers_alone: bool = False
    """It deals with the backend's own overflow error, which must therefore reach it."""
    resends_compaction: bool = False
    """Its compactions may be fitted, and it sends a failed one again in full."""


class Origin(NamedTuple):
    """Who sent a request and why, as read by the module for its client."""

    client: str
    thread: str
    kind: Kind = Kind.TURN
    named: bool = True
    """False if `thread` is only a guess, to be used when the request's chain is unknown."""
    attended: bool = True
    generation: int | None = None
    """A number that the client raises with each compaction."""
    abilities: Abilities = Abilities()


class Request(NamedTuple):
    host: str
    origin: Origin
    content: Content
    profile: str = ""
    """The section of the window table that applies."""


class Usage(NamedTuple):
    input: int
    output: int


class Reply(NamedTuple):
    """A reply that the backend finished."""

    usage: Usage | None = None
    items: Makeup = Makeup()
    id: str = ""
    several_passes: bool = False
    """Hosted tools ran, so `usage` adds up several passes and is not the context's size."""
    compacted: bool = False
    """The backend itself replaced the history with a summary."""

    @property
    def context(self) -> Usage | None:
        """The usage, if it measures the context."""
        return self.usage if self.usage and self.usage.input and not self.several_passes else None


class Overflow(NamedTuple):
    """The backend refused a request as too long."""

    limit: int | None = None
