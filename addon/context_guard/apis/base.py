"""What each wire format provides, so that the rest of the guard need not know any of them.

`Requests` turns a history into items and carries out edits on it. A `Reader` follows one reply. A
`Writer` renders the guard's own answers. An `Api` bundles the three with the paths that they serve.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, NamedTuple
from urllib.parse import parse_qsl, unquote
from uuid import uuid4

from msgspec import Struct

from context_guard.apis import wire
from context_guard.apis.edits import Content, Edits
from context_guard.apis.framing import Framing
from context_guard.apis.sizer import Sizer, texts
from context_guard.apis.sse import SSE
from context_guard.apis.transcript import Transcript
from context_guard.apis.wire import Json
from context_guard.core.items import Item
from context_guard.core.model import Kind, Outcome, Request
from context_guard.estimate.families import Family

OWN_MARK = "ctxguard"
"""In the id or the error of every answer, so that another guard on the way learns nothing."""
_MOST_TRANSCRIBED = 32 * 2**20
_OUTPUT = re.compile(rb'"(?:delta|\w*content|text|arguments|thinking)": ?"[^"]|_call"|tool_use"')
_USAGE = re.compile(rb'(?:input_t|inputT|prompt_t|promptT)oken\w+": ?\d')
_UNUSUAL_STOP = re.compile(rb'(?i)(?:reason|refusal)": ?"(?!stop|end_turn|length|max_|")')


class Head(Struct, frozen=True):
    """All of a request but its body."""

    host: str
    path: str
    headers: Mapping[str, str]
    """Names are in lower case."""
    query: str = ""

    def parameter(self, name: str) -> str | None:
        return dict(parse_qsl(self.query)).get(name) if self.query else None

    @property
    def model(self) -> str:
        """As Google names it in a path."""
        return unquote(self.path.rpartition("/")[2].rpartition(":")[0])

    @property
    def signed(self) -> bool:
        return self.headers.get("authorization", "").startswith("AWS4-")


class Streaming(Enum):
    NONE = auto()
    EVENTS = auto()
    ARRAY = auto()
    """One JSON array, which is read when it ends."""


class Requests(ABC):
    history: tuple[str, ...]
    """The path to the field that holds the conversation."""
    output_keys: tuple[str, ...]
    """The fields that limit the reply."""
    attachments_in_outputs = True
    results_follow_calls = True
    """With nothing in between."""

    @abstractmethod
    def items(self, element: Json, sizer: Sizer) -> Sequence[Item]: ...

    @abstractmethod
    def complete(self, request: Request, head: Head, fields: Json, sizer: Sizer) -> Request:
        """The request with what its other fields say."""

    @abstractmethod
    def contents(self, element: Json) -> Sequence[Content]:
        """What each of the element's items holds."""

    @abstractmethod
    def rewrite(self, element: Json, edits: Edits, family: Family) -> Json | None:
        """None leaves the element out."""

    def message(self, text: str) -> Json:
        """An element in the user's role."""
        return {"role": "user", "content": text}

    def with_reasoning(self, reply: Json) -> list[Json]:
        """The first element of a reply, with a placeholder if it has no reasoning."""
        return [reply]

    def joined(self, elements: list[Json]) -> list[Json]:
        """The messages that a fold has made neighbours, in an order that the API accepts."""
        return elements

    def with_max_output(self, fields: Json, tokens: int) -> Json:
        keys = [key for key in self.output_keys if wire.output_limit(fields, key)]
        return fields | dict.fromkeys(keys, tokens)

    def model(self, head: Head, fields: Json) -> str:
        return wire.label(fields.get("model") or head.model)

    def holder(self, fields: Json) -> Json:
        """The object that has the history as a field."""
        for key in self.history[:-1]:
            fields = fields[key]
        return fields

    def streaming(self, head: Head, fields: Json) -> Streaming:
        return Streaming.EVENTS if fields.get("stream") is True else Streaming.NONE

    def instructions(self, fields: Json) -> list[str]:
        return []

    def texts(self, element: Json) -> list[str]:
        return texts(element.get("content"))


class Reader(ABC):
    """Follows one reply."""

    notable: ClassVar[re.Pattern[bytes]]
    """Only events in which this is found are parsed."""

    opened = False
    """The event that opens the reply has passed."""
    id = ""
    """The id that it gave the reply."""

    def __init__(self, sizer: Sizer) -> None:
        self.sizer = sizer
        self.transcript = Transcript(_MOST_TRANSCRIBED)
        """The event stream so far, which the relay adds to."""

    @property
    def has_output(self) -> bool:
        """The model has begun to write, or a hosted tool to run."""
        return bool(_OUTPUT.search(self.transcript.whole or b""))

    def ended_as_usual(self, ending: bytes) -> bool:
        """It gave its usage, and no odd reason for stopping, such as a content filter."""
        reply = self.events_so_far() + ending
        return bool(_USAGE.search(reply)) and not _UNUSUAL_STOP.search(reply)

    def events_so_far(self) -> bytes:
        return self.transcript.kept

    @abstractmethod
    def event(self, event: Json) -> Outcome | None:
        """The outcome, if this event ends the reply."""

    @abstractmethod
    def whole(self, body: Json) -> Outcome:
        """The outcome of a reply that was not streamed."""

    def end(self) -> Outcome | None:
        """The outcome, for a format whose streams end without a JSON event to say so."""
        return None

    def passing_line(self, text: str) -> Sequence[Json]:
        """Events that show a line at the reply's end, and keep it out of the history."""
        return ()


class Say(Struct, frozen=True):
    """A synthetic reply."""

    text: str = ""
    id: str = ""
    input_tokens: int | None = None
    """None leaves usage out, where the format allows."""
    cached_tokens: int = 0
    total_tokens: int | None = None
    ends_turn: bool = True


class Error(Struct, frozen=True):
    """A synthetic error."""

    code: str
    message: str
    in_stream: bool = False
    """The client looks for it in a 200 stream, and not under an error status."""


Answer = Say | Error


class Rendered(NamedTuple):
    """One answer in both forms. Events are for a stream, and `opening` for one not yet open."""

    body: Json
    events: Sequence[Json]
    opening: Sequence[Json] = ()
    status: int = 200
    headers: Mapping[str, str] = {}


class Appender(ABC):
    """Adds text to the end of a reply's own. A reply that calls a tool is left alone."""

    def __init__(self, addition: Callable[[str], str]) -> None:
        self.addition = addition
        """What to add, given what the model wrote."""

    @abstractmethod
    def event(self, event: Json) -> Sequence[Json] | None:
        """The events to send in this one's place, or None to pass it as it is."""

    @abstractmethod
    def whole(self, body: Json) -> Json | None: ...


class Writer(ABC):
    appender: ClassVar[type[Appender]]
    framing: ClassVar[Framing] = SSE
    lost_chain: ClassVar[Rendered | None] = None
    """The error on which the sender of a replayable chain sends its whole history."""

    @abstractmethod
    def render(self, answer: Answer, model: str) -> Rendered: ...

    def out_of_stream(self, error_event: bytes) -> Rendered | None:
        """The same error as a reply of its own, for SDKs that could not read it otherwise."""
        return None

    def stream(self, events: Sequence[Json], *, last: bool) -> bytes:
        return b"".join(map(self.framing.encode, events))


class Frames(NamedTuple):
    """The types of the WebSocket frames that mark where one reply ends and the next begins."""

    request: str
    opening: bytes
    failure: bytes


@dataclass(frozen=True, eq=False)
class Api:
    routes: Mapping[str, Kind]
    """Path endings, each with the kind of request it takes."""
    requests: Requests
    reader: type[Reader]
    writer: Writer
    frames: Frames | None = None
    below: str = ""
    """What else its paths hold, where their endings are too common to go by."""
    redirectable: bool = True
    """Its SDKs follow a 307."""

    @property
    def framing(self) -> Framing:
        return self.writer.framing

    def serves(self, path: str) -> bool:
        return path.endswith(tuple(self.routes)) and self.below in path

    def kind_at(self, path: str) -> Kind:
        return next(kind for ending, kind in self.routes.items() if path.endswith(ending))


def fresh_id(prefix: str) -> str:
    """Clients merge replies that share an id."""
    return f"{prefix}{OWN_MARK}{uuid4().hex}"
