"""What the rules know of traffic: numbers, ids and names, whatever the client and the API.

`apis` and `clients` turn bytes into a `Request`, and the backend's answer into an `Outcome`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from msgspec import Struct

from context_guard.core.items import Item, Part, TokensByKind
from context_guard.core.mends import Defect

_NEXT_TO_NOTHING = 4


class Kind(StrEnum):
    TURN = "turn"
    COMPACTION = "compaction"
    SIDE = "side"
    """A title, prewarm or token count: never interrupted, and never moves a thread's figure."""


class Sender(Enum):
    AGENT = auto()
    """A known client."""
    DECLARED = auto()
    """A program that says which thread it continues, and so may be given notices."""
    ANONYMOUS = auto()


class Habits(NamedTuple):
    """What a known agent does by itself."""

    recovers_alone: bool = False
    """It compacts when a turn is refused in the wording that it knows."""
    resends_chain: bool = False
    """When a chained request fails, it sends the whole history instead."""
    turns_between_compactions: int = 0
    """It aborts if compactions keep coming closer together than this."""
    summarises_unseen: bool = False
    """When cued, it summarises what the model has not seen yet, rather than sending it whole."""
    mends: frozenset["Unit | Defect"] = frozenset()
    """The kinds of error after which it takes the cause out of its history by itself."""
    counts_low: bool = False
    """It goes by usage that leaves out reasoning, so its own compaction can always be too late."""


class Labels(Struct, frozen=True):
    """What tells a person which thread is which."""

    folder: str = ""
    label: str = ""
    run: str = ""
    """The `ctxguard run` that it last passed through."""
    parent: str = ""
    """For a subagent, the thread that started it."""
    agent: str = ""
    """The command of the known agent that this run started."""


class Origin(Struct, frozen=True):
    """Who sent a request, as read by the module for its client."""

    client: str = ""
    thread: str = ""
    """Empty if the sender names none."""
    habits: Habits | None = None
    """None unless it is a known agent."""
    attended: bool = True
    typed: int = 0
    """The tokens that a person typed at the end of the request. The client's own text is none."""
    typed_at: Callable[[int], bool] = lambda _: False
    """Whether the item with that index holds what a person typed."""
    opens_with_summary: Callable[[], bool] = bool
    """Whether the history has been compacted, and the summary stands as the model's first reply."""
    results_as_text: bool = False
    """It has no tools, and sends what its commands print as the user's messages."""
    rescued: bool = False
    """It is an agent that only its command shows, so `auto` acts on it as `rescue` does."""
    compacts_at: float = math.inf
    """The size at which it would compact by itself, if that is known."""
    generation: int | None = None
    """A number that the client raises with each compaction."""
    hint: str = ""
    """A cache key or the like. It declares a thread only on a request that continues one."""
    hint_is_id: bool = False
    """The program called the hint a thread's id. An SDK may add a cache key by itself."""
    automated: bool = False
    """Its replies are read by code, which would take a notice for the answer."""
    opening_line_hashes: Callable[[], Iterable[int]] = tuple
    """Hashes of the lines of its opening, among which may be those of a summary."""
    may_be_compaction: bool = False
    too_short_to_compact: bool = False
    started_by: str = ""
    """For a subagent, its parent's thread."""


class Request(Struct, frozen=True):
    host: str
    model: str
    items: Sequence[Item]
    preamble: Sequence[Item] = ()
    """Instructions and tools that each request states anew, so that a chain does not carry them."""
    kind: Kind = Kind.TURN
    origin: Origin = Origin()
    bytes: int = 0
    max_output: int = 0
    parent: str | None = None
    """The reply or stored conversation that `items` continue. None for a full resend."""
    replayable: bool = False
    """Its API has an error that obliges the sender of a chain to send the whole history."""
    stores_preamble: bool = False
    """The server keeps the instructions and tools with the chain."""
    account: str = ""
    profile: str = ""
    """The section of the window table that applies."""
    long_context: bool = False
    judged_whole: bool = False
    """A full resend is judged by all it carries, even what usage so far has left out."""
    self_managed: bool = False
    """The server has been asked to keep the context within the window."""
    pruned: bool = False
    """The server has been asked to leave things out, so its usage may lag behind the history."""
    binds_reasoning: bool = False
    """The model refuses its own reasoning once anything before that has changed."""
    opens_turn_with_reasoning: bool = False
    """The backend refuses a turn in progress whose first step has no reasoning."""
    scale: float = 1
    """The model's tokens for each token of the estimator's."""
    may_recall: bool = False
    """The model could ask for removed text, and would get it."""
    mended: int | None = None
    """If mends have changed it, the tokens that they took out."""
    signed: bool = False
    """Any edit would void its signature."""

    @property
    def resent_on_failure(self) -> bool:
        """If a chained request fails, the client sends the whole history instead."""
        return self.replayable or bool(self.origin.habits and self.origin.habits.resends_chain)

    @property
    def has_tools(self) -> bool:
        return any(item.part is Part.DEFINITION for item in self.preamble)


class Usage(NamedTuple):
    input: int
    output: int
    cached: int | None = None
    """The part of the input that was read from the prompt cache, if the provider says."""

    @property
    def total(self) -> int:
        return self.input + self.output


class Reply(Struct, frozen=True):
    """A reply that the backend finished."""

    usage: Usage | None = None
    by_kind: TokensByKind = TokensByKind()
    id: str = ""
    several_passes: bool = False
    """Hosted tools ran, so `usage` adds up several passes and is not the context's size."""
    compacted: bool = False
    """The backend itself replaced the history with a summary."""
    ran_out: bool = False
    """It stopped for want of tokens."""
    hidden: int = 0
    """Output that `usage` leaves out, since it may not be sent back."""
    calls: int = 0
    """A hash of the arguments of its calls, or 0 if it made none."""
    asks_recall: bool = False
    tools: Mapping[str, str] = {}
    """The tool of each call, by the call's id, where a chain will not repeat the calls."""
    summary_line_hash: int = 0
    """A hash of its longest line, by which a summary is known again."""

    @property
    def context(self) -> Usage | None:
        """The usage, if it measures the context."""
        return self.usage if self.usage and self.usage.input and not self.several_passes else None

    @property
    def is_empty(self) -> bool:
        """It holds no more than the framing of a message, and next to nothing was billed."""
        billed = self.usage.total if self.usage else 0
        return max(billed, self.by_kind.total) <= _NEXT_TO_NOTHING and not self.summary_line_hash


class Unit(StrEnum):
    """What a request can have too much of. Shortening sees to them in this order."""

    IMAGE_BYTES = "bytes in one image"
    IMAGE_PIXELS = "pixels in one image"
    STRING = "characters in one string"
    PAGES = "PDF pages"
    IMAGES = "images"
    FILES = "images and files"
    ELEMENTS = "messages"
    BYTES = "bytes"
    RATE = "tokens per minute"
    """Only where this one request is above the limit, so that no wait would help."""
    TOKENS = "tokens"
    OUTPUT = "tokens of input and output"
    TOOLS = "tools"
    STALE_REASONING = "stale reasoning"
    """Reasoning that follows a change, to a model that binds it to all that came before."""


class Refusal(NamedTuple):
    """Any answer that means "too large"."""

    unit: Unit = Unit.TOKENS
    limit: int | None = None
    """As stated."""
    output: int = 0
    """The output asked for, if the limit counts that too."""
    after_output: bool = False
    """The reply ran into the limit, and the client is to keep what it got."""
    certain: bool = True
    """If not, it only speaks of size, and may be about something else."""
    configured: bool = False
    """The limit is the server's own setting, which may have been changed since it took more."""
    tokens: int | None = None
    """The size of the request in tokens, as stated."""
    size: int | None = None
    """Its size in any other unit, as stated."""
    original: tuple[int, bytes] | None = None
    """The status and body that it came with over HTTP."""
    fleeting: bool = False
    """It looks like a fault of the server's, which may pass by itself."""

    @property
    def room(self) -> int | None:
        """What the stated limit leaves for the input."""
        return self.limit and self.limit - self.output


class Failure(NamedTuple):
    """A reply that ended with no measure of the context."""

    dropped: bool = False
    """The connection broke or timed out."""
    invalid: bool = False
    """The backend found fault with the request, and not with its size or its sender."""
    message: str = ""
    """What it said, without what it quoted of the request."""
    defects: tuple[Defect, ...] = ()
    """Those that it may be about."""
    bare: bool = False
    """It names no cause at all."""
    figures: tuple[int, ...] = ()
    original: tuple[int, bytes] | None = None
    fleeting: bool = False


Outcome = Reply | Refusal | Failure
