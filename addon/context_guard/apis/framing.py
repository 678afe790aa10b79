"""How the events of a streamed reply are laid out in its bytes."""

from abc import ABC, abstractmethod
from typing import ClassVar

from context_guard.apis.wire import Json


class Tokenizer(ABC):
    """Holds back the one incomplete event."""

    def __init__(self) -> None:
        self.held = bytearray()

    @abstractmethod
    def feed(self, chunk: bytes) -> bytes:
        """The events that `chunk` completes. If this raises, `chunk` is held."""

    def flush(self) -> bytes:
        return self._release(len(self.held))

    def _release(self, end: int) -> bytes:
        released = bytes(self.held[:end])
        del self.held[:end]
        return released


class Framing(ABC):
    content_type: ClassVar[str]
    tokenizer: ClassVar[type[Tokenizer]]

    @abstractmethod
    def split(self, events: bytes) -> list[bytes]:
        """One entry for each event. Joined, they are `events` again."""

    @abstractmethod
    def data(self, event: bytes) -> bytes:
        """The event's JSON, or nothing if it has none."""

    @abstractmethod
    def encode(self, event: Json) -> bytes: ...
