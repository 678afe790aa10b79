"""A reply's bytes as they stream past, for as long as they stay under a limit."""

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
        else:
            self._chunks.clear()
        return chunk

    @property
    def data(self) -> bytes | None:
        """None if it was too much to keep."""
        self._chunks = [b"".join(self._chunks)]
        return self._chunks[0] if self._room >= 0 else None
