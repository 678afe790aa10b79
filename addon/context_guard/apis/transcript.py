"""A reply's bytes as they stream past, up to a limit."""

from context_guard.apis.wire import MOST_BYTES


class Transcript:
    def __init__(self, most: int = MOST_BYTES) -> None:
        self._room = most
        # A buffer that grows with each event costs the proxy far more than a list does.
        self._chunks: list[bytes] = []

    def add(self, chunk: bytes) -> bytes:
        self._room -= len(chunk)
        if self._room >= 0:
            self._chunks.append(chunk)
        return chunk

    @property
    def kept(self) -> bytes:
        """As much of the beginning as there was room for."""
        self._chunks = [b"".join(self._chunks)]
        return self._chunks[0]

    @property
    def whole(self) -> bytes | None:
        return self.kept if self._room >= 0 else None
