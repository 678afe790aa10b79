"""What each client's module provides.

A `Client` recognises its own requests, says which text in them a person typed, and knows the
answer that its agent understands for each of the guard's actions.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from itertools import chain, islice
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from context_guard.apis import wire
from context_guard.apis.base import Answer, Error, Head, Say
from context_guard.apis.body import OPENING_MESSAGES, Body
from context_guard.clients.mcp import largest_tools
from context_guard.clients.program import Program
from context_guard.core.items import Part, typed_message
from context_guard.core.model import Habits, Kind, Origin, Request
from context_guard.core.thresholds import Action
from context_guard.core.verdict import Verdict
from context_guard.estimate.text import text_tokens

RETRYING = "ctxguard is editing the history, so send it again"
_REFERENCED_FILES = "--- Content from referenced files ---"
"""Gemini CLI and its forks put this between a message and the files that it names with an @."""
_PROMPT = {Part.INSTRUCTIONS, Part.USER}
_MOST_PROMPT_MESSAGES = 6
_LONGEST_FOLDER = 500


class Words(NamedTuple):
    """What a notice tells its user to do."""

    compact: str = "/compact"
    clear: str = "/clear"
    own_limit: str = "the context limit in its settings"


class Occasion(NamedTuple):
    """What an answer is made from."""

    verdict: Verdict
    notice: str
    reply_id: str
    """The id of a reply that the backend knows."""
    last_input: int
    """The input tokens that the backend last reported."""


class Client(ABC):
    name: ClassVar[str]
    """Also the name of its section in the window table."""
    answers: ClassVar[Mapping[Action, Callable[[Occasion], Answer]]]
    """The guard takes no other action on it, but for a 307, which needs no answer of its own."""
    need_a_status: ClassVar[frozenset[Action]] = frozenset()
    """The answers that it does not understand inside a stream that has begun."""
    program: ClassVar[Program | None] = None
    words: ClassVar[Words] = Words()
    backend_path: ClassVar[str | None] = None
    """A backend of its own, on which its windows apply to every client."""
    keeps_typed: ClassVar[int] = 0
    """The tokens of the user's messages that it keeps through a compaction by itself."""
    own_texts: ClassVar[tuple[str, ...]] = ()
    """How the texts begin that it sends in the user's name."""
    summary_openings: ClassVar[tuple[str, ...]] = ()
    """How the message begins that holds its summary, after a compaction."""
    interjection: ClassVar[re.Pattern[bytes] | None] = None
    """The sign of the user's words inside a tool's output, where a file can imitate them."""
    flattens: ClassVar[bool] = False
    """It sends the history to be summarised as one text."""
    summary_system: ClassVar[str] = ""
    """A pattern for how the system prompt begins when it asks for a summary."""
    summary_message: ClassVar[str] = ""
    """The same for a text of the last user message. Either is enough."""
    folder_sign: ClassVar[str] = r"[Ww]orking directory: "
    """A pattern for what comes before the project's folder, in its prompt."""

    @abstractmethod
    def claim(self, head: Head, body: Body, request: Request) -> Request | None:
        """The request with its origin and kind, or None if it is another client's."""

    def unnamed(self, body: Body, request: Request, habits: Habits) -> Request:
        """The claim of an agent that names no thread, and shows no sure sign of a person."""
        origin = Origin(
            self.name, "", habits, attended=False, opening_line_hashes=body.opening_line_hashes
        )
        return replace(request, origin=origin, kind=Kind.TURN if request.has_tools else Kind.SIDE)

    def folder(self, body: Body) -> str:
        path = re.compile(rf"(?:{self.folder_sign})((?:/|[A-Za-z]:\\)[^\n<]*)")
        places = range(min(len(body.elements), _MOST_PROMPT_MESSAGES))
        opening = (body.texts(at) for at in places if body.parts(at) & _PROMPT)
        texts = chain([body.system], chain.from_iterable(opening))
        found = next(filter(None, map(path.search, texts)), None)
        return wire.label(found[1].strip(), _LONGEST_FOLDER) if found else ""

    def compacts_at(self, window: int) -> float:
        """The size at which it compacts by itself, with its default settings."""
        return window

    def believed_window(self, model: str, listed: int | None) -> int | None:
        """The window that it works to, given the published one. None if no request shows that."""
        return listed

    def own_threshold(self, model: str, listed: int | None) -> float:
        window = self.believed_window(model, listed)
        return self.compacts_at(window) if window else math.inf

    def shows_passing_lines(self, head: Head, origin: Origin) -> bool:
        return False

    def typed(self, text: str) -> str:
        """What the user typed of a text in a message of theirs."""
        return "" if text.lstrip().startswith(self.own_texts + self.summary_openings) else text

    def typed_in(self, body: Body, at: int) -> list[str]:
        """What a person typed in one user message. Every rule that needs to know asks here."""
        own = []
        for text in body.texts(at):
            before, files_follow, _ = text.partition(_REFERENCED_FILES)
            own.append(self.typed(before).strip())
            if files_follow:
                break
        return [*filter(None, own)]

    def just_typed(self, body: Body) -> int:
        """The tokens that a person has typed since the last reply."""
        if not typed_message(body.items):
            return 0
        texts = (text for at in body.unanswered for text in self.typed_in(body, at))
        only_attachments = not any(body.last_user_texts)
        return round(sum(map(text_tokens, texts)) * body.sizer.family.scale) + only_attachments

    def typed_at(self, body: Body, item: int) -> bool:
        at = body.element_of(item)
        if body.items[item].part is Part.OUTPUT:
            return bool(self.interjection and self.interjection.search(body.elements[at]))
        text = body.content_of(item)
        return isinstance(text, str) and bool(self.typed(text).strip() and self.typed_in(body, at))

    def opens_with_summary(self, body: Body) -> bool:
        return False

    def earlier_summary(self, body: Body) -> str | None:
        """The summary with which the history begins, if it has been compacted before."""
        for at in islice(body.holding(Part.USER), OPENING_MESSAGES):
            for text in body.texts(at):
                if text.lstrip().startswith(self.summary_openings):
                    return text
        return None

    def history_in(self, text: str) -> str:
        """What belongs to the conversation, of a text in its request for a summary."""
        return self.typed(text)

    def summary_in(self, reply: str) -> str:
        """What it takes from the reply to that request."""
        return reply


def say_notice(occasion: Occasion) -> Say:
    # Clients meter themselves by the last usage they saw, and zeros would reset that.
    return Say(occasion.notice, id=occasion.reply_id, input_tokens=occasion.last_input)


def stop_with_notice(occasion: Occasion) -> Answer:
    """After a plain message, a run with nobody there would exit 0."""
    if occasion.verdict.request.origin.attended:
        return say_notice(occasion)
    return Error("invalid_request_error", occasion.notice)


def too_long(occasion: Occasion) -> Error:
    """OpenAI's code and Anthropic's words, of which most agents know one."""
    refusal, excess = occasion.verdict.refusal, "it exceeds the context window"
    if refusal and refusal.tokens and refusal.room:
        excess = f"{refusal.tokens} tokens > {refusal.room} maximum"
    return Error("context_length_exceeded", f"prompt is too long: {excess} {signature(occasion)}")


def signature(occasion: Occasion) -> str:
    """Ends a reworded refusal. No compaction makes room for tools, so it names those."""
    return f"(ctxguard{largest_tools(occasion.verdict)}{occasion.verdict.bearer_hint})"


def overloaded(_: Occasion) -> Error:
    """The error that clients retry, also inside a stream."""
    return Error("overloaded_error", f"Overloaded: {RETRYING}", in_stream=True)


class CuedByError(Client):
    """An agent that compacts and carries on when a request is refused as too long."""

    answers: ClassVar = {
        Action.PAUSE: say_notice,
        Action.COMPACT: too_long,
        Action.REWORD: too_long,
        Action.OVERFLOW: stop_with_notice,
    }
    need_a_status = frozenset({Action.COMPACT, Action.REWORD})
