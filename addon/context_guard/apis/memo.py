"""A bounded cache for work that the next request is likely to need again."""

from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(Generic[Key, Value]):
    """Two generations, of which the older is dropped whole. What is in use moves to the newer.

    Unlike evicting entries one by one, that is safe while another thread reads a large request.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._newer: dict[Key, Value] = {}
        self._older: dict[Key, Value] = {}

    def make_room(self) -> None:
        """Called between requests, so that one of any length is remembered whole."""
        if len(self._newer) > self._size:
            self._older, self._newer = self._newer, {}

    def get(self, key: Key) -> Value | None:
        value = self._newer.get(key)
        if value is None and (value := self._older.get(key)) is not None:
            self._newer[key] = value
        return value

    def put(self, key: Key, value: Value) -> Value:
        self._newer[key] = value
        return value
