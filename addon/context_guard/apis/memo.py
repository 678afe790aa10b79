"""A bounded cache for work that the next request is likely to need again."""

from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo(Generic[Key, Value]):
    """Two generations, of which the older is dropped whole. What is in use moves to the newer.

    Unlike evicting entries one by one, that is safe while another thread reads a large request.
    """

    def __init__(self, size: int, weigh: Callable[[Value], int] = lambda _: 1) -> None:
        """`size` is what the values of one generation may weigh."""
        self._size, self._weigh, self._weight = size, weigh, 0
        self._newer: dict[Key, Value] = {}
        self._older: dict[Key, Value] = {}

    def make_room(self) -> None:
        """Called between requests, so that one of any length is remembered whole."""
        if self._weight > self._size:
            self._older, self._newer, self._weight = self._newer, {}, 0

    def get(self, key: Key) -> Value | None:
        value = self._newer.get(key)
        if value is None and (value := self._older.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Key, value: Value) -> Value:
        self._newer[key] = value
        self._weight += self._weigh(value)
        return value
