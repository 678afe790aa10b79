"""What each client's module provides."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from context_guard.apis.base import Answer, Head, Prompt, Say
from context_guard.apis.wire import Json
from context_guard.core import notices
from context_guard.core.model import Origin
from context_guard.core.verdict import Verdict


class Program(NamedTuple):
    command: str
    tested_version: str
    proxy_arguments: tuple[str, ...] = ()
    """What it needs on its command line to use the proxy that its environment names."""


class Client(ABC):
    name: ClassVar[str]
    """Also the name of its section in the window table."""
    program: ClassVar[Program | None] = None
    backend_path: ClassVar[str | None] = None
    """A backend of its own, on which its windows apply to every client."""

    @abstractmethod
    def origin(self, head: Head, body: Json, prompt: Prompt) -> Origin | None:
        """None if the request is another client's."""

    def asks_for_summary(self, prompt: Prompt) -> bool:
        """Whether the wording alone marks the request as this client's compaction."""
        return False

    def shows_passing_lines(self, head: Head, origin: Origin) -> bool:
        return False

    def answer(self, verdict: Verdict, reply_id: str) -> Answer:
        """The reply that carries out the verdict's action. `reply_id` is one the backend knows."""
        # Clients meter themselves by the last usage they saw, and zeros would reset that.
        anchor = verdict.thread.meter.anchor
        return Say(
            notices.notice(verdict),
            id=reply_id,
            input_tokens=anchor.usage.input if anchor else verdict.size,
        )
