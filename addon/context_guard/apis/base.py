"""What each wire format provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple
from uuid import uuid4

from context_guard.apis import sse
from context_guard.apis.wire import Json, dump
from context_guard.core.model import Content, Kind, Overflow, Reply
from context_guard.core.verdict import FitPlan


class Head(NamedTuple):
    host: str
    path: str
    headers: Mapping[str, str]
    """Names are in lower case."""


class Prompt(NamedTuple):
    """A request's content, and the few passages that tell what a client means by it."""

    content: Content
    kind: Kind
    system: str
    last_user_texts: Sequence[str]
    opening: Sequence[Any]
    """The items up to the first user message, which stay the same as a conversation grows."""
    length: int
    tools: int
    previous_reply: str = ""
    """The id that the request chains on, exactly as it was given."""


@dataclass(frozen=True, slots=True)
class Say:
    """A synthetic reply."""

    text: str = ""
    id: str = ""
    input_tokens: int | None = None
    """None leaves usage out, where the format allows."""
    cached_tokens: int = 0
    total_tokens: int | None = None
    ends_turn: bool = True


@dataclass(frozen=True, slots=True)
class Fail:
    """A synthetic error."""

    code: str
    message: str


Answer = Say | Fail


class Rendered(NamedTuple):
    """One answer in both forms. The first event opens the stream; no events means no stream."""

    body: Json
    events: Sequence[Json] = ()
    status: int = 200


class Fitted(NamedTuple):
    body: Json
    removed: int
    fits: bool
    losses: str


@dataclass(frozen=True, slots=True)
class Failure:
    """A reply that ended with nothing to learn from."""


Outcome = Reply | Overflow | Failure


class Reader(ABC):
    """Follows one reply."""

    notable: ClassVar[re.Pattern[bytes]]
    """Only events in which this is found are parsed."""

    opened = False
    """The event that opens the reply has passed."""
    id = ""
    """The id that it gave the reply, where the events after it have to repeat that."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.transcript = bytearray()
        """The event stream so far, which the transport keeps up to date."""

    @abstractmethod
    def event(self, event: Json) -> Outcome | None:
        """The outcome, if this event ends the reply."""

    @abstractmethod
    def whole(self, body: Json) -> Outcome:
        """The outcome of a reply that was not streamed."""

    def end(self) -> Outcome | None:
        """The outcome, for a format whose streams end without a JSON event to say so."""
        return None


class History(NamedTuple):
    """How to find the items of a conversation in a request's bytes, without parsing them."""

    key: str
    opening: re.Pattern[bytes]
    boundary: re.Pattern[bytes]

    @classmethod
    def under(cls, key: str, item_start: str) -> "History":
        """`item_start` matches how an item begins, and how nothing nested in one does."""
        opening, boundary = rf'"{key}": ?\[', rf"\}}, ?\{{(?:{item_start})"
        return cls(key, re.compile(opening.encode()), re.compile(boundary.encode()))


class Frames(NamedTuple):
    """The types of the WebSocket frames that mark where one reply ends and the next begins."""

    request: str
    opening: bytes
    failure: bytes


class Api(ABC):
    frames: ClassVar[Frames | None] = None
    routes: ClassVar[Mapping[str, Kind]]
    """Path endings, each with the kind of request it takes."""
    history: ClassVar[History]
    reader: ClassVar[type[Reader]]

    @abstractmethod
    def read(self, head: Head, body: Json) -> Prompt: ...

    @abstractmethod
    def render(self, answer: Answer, model: str) -> Rendered: ...

    def event_stream(self, events: Sequence[Json]) -> bytes:
        return b"".join(sse.encode(dump(event), event["type"]) for event in events)

    def passing_line(self, text: str) -> Sequence[Json]:
        """Events that show a line without putting it in the history, if the format has them."""
        return ()

    def fit(self, body: Json, estimate: int, plan: FitPlan) -> Fitted | None:
        """A smaller compaction request, if the format's histories may be edited."""
        return None

    def kind_at(self, path: str) -> Kind:
        return next(kind for ending, kind in self.routes.items() if path.endswith(ending))


def opening(items: list[Json]) -> list[Json]:
    first = next((at for at, item in enumerate(items) if item.get("role") == "user"), 0)
    return items[: first + 1]


def last_with_role(items: list[Json], *roles: str) -> Json:
    return next((item for item in reversed(items) if item.get("role") in roles), {})


def texts(content: Any) -> list[str]:
    """The text in a message's content, which every format gives as a string or as parts."""
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or () if isinstance(part.get("text"), str)]


def fresh_id(prefix: str) -> str:
    """Clients merge replies that share an id."""
    return f"{prefix}ctxguard{uuid4().hex}"
