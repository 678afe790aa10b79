"""Reading a long request without parsing again the history that it repeats.

The history is cut, at item boundaries, into blocks. A block that has been seen before is known by a
sample of its bytes, and only its figures are kept. What is left to parse is the same small amount
however long the conversation has become: its opening, its last items, and the other fields.
"""

from dataclasses import dataclass

from context_guard.apis import wire
from context_guard.apis.base import Api, Head, Prompt
from context_guard.apis.wire import Unreadable
from context_guard.core.model import Content, Makeup

_BLOCK_BYTES = 8 * 1024
_LONGEST_ITEM = 4 * 2**20
_LAST_ITEMS = 8
"""Always parsed, since they tell what kind of request it is."""
_REMEMBERED = 40_000
_GAP = {"ctxguard": "gap"}
_GAP_BYTES = wire.dump(_GAP)


@dataclass(slots=True)
class _Block:
    length: int
    sample: int
    items: int
    from_user: bool
    sized_for: tuple[Api, str] | None = None
    size: Content = Content("", Makeup())


_blocks: dict[int, _Block] = {}


class Resend:
    def __init__(self, api: Api, data: bytes) -> None:
        self._api, self._data = api, data
        self._skipped = self._middle() if len(data) > 6 * _BLOCK_BYTES else []
        self.body = self._abridged() or self.whole()
        """The request, perhaps without the middle of its history."""

    def whole(self) -> wire.Json:
        self._skipped = []
        return wire.parse_object(self._data)

    def read(self, head: Head) -> Prompt:
        prompt = self._api.read(head, self.body)
        if not self._skipped:
            return prompt
        content = prompt.content
        sizes = [content, *(self._size(*placed, head, content.model) for placed in self._skipped)]
        if any(size.starts_over for size in sizes):
            return self._api.read(head, self.whole())
        items = Makeup._make(map(sum, zip(*(size.items for size in sizes), strict=True)))
        uncertain = any(size.uncertain for size in sizes)
        return prompt._replace(content=content._replace(items=items, uncertain=uncertain))

    def _middle(self) -> list[tuple[int, _Block]]:
        wire.check_size(self._data)
        opening = self._api.history.opening.search(self._data, 0, _LONGEST_ITEM)
        placed: list[tuple[int, _Block]] = []
        at = opening.end() if opening else 0
        while opening and (block := self._block_at(at)):
            placed.append((at, block))
            at += block.length + 1
        kept = 0
        while placed and kept < _LAST_ITEMS:
            kept += placed.pop()[1].items
        # The opening runs to the first message from the user, and may be all that names a thread.
        first = next((n for n, (_, block) in enumerate(placed) if block.from_user), len(placed))
        return placed[first + 1 :]

    def _block_at(self, at: int) -> _Block | None:
        data = self._data
        if at + _BLOCK_BYTES >= len(data):
            return None
        key = _sample(data, at, at + _BLOCK_BYTES)
        block = _blocks.get(key)
        if block and block.sample == _sample(data, at, at + block.length + 1):
            return block
        comma = self._api.history.boundary.search(data, at + _BLOCK_BYTES, at + _LONGEST_ITEM)
        if comma is None:
            return None
        end = comma.start() + 1
        try:
            # It starts where an item does, so if it parses it also ends where one does.
            items = self._items(at, end)
        except Unreadable:
            return None
        if len(_blocks) >= _REMEMBERED:
            _blocks.clear()
        from_user = any(item.get("role") == "user" for item in items)
        block = _blocks[key] = _Block(end - at, _sample(data, at, end + 1), len(items), from_user)
        return block

    def _abridged(self) -> wire.Json | None:
        if not self._skipped:
            return None
        (start, _), (at, last) = self._skipped[0], self._skipped[-1]
        around = self._data[:start], self._data[at + last.length :]
        try:
            body = wire.parse_object(_GAP_BYTES.join(around))
        except Unreadable:
            return None  # Perhaps a block was taken for another with the same sample.
        history = body.get(self._api.history.key)
        if not isinstance(history, list) or _GAP not in history:
            return None  # What looked like the history was a list of that name somewhere else.
        history.remove(_GAP)
        return body

    def _size(self, at: int, block: _Block, head: Head, model: str) -> Content:
        if block.sized_for != (self._api, model):
            part = {"model": model, self._api.history.key: self._items(at, at + block.length)}
            block.size, block.sized_for = self._api.read(head, part).content, (self._api, model)
        return block.size

    def _items(self, start: int, end: int) -> list[wire.Json]:
        return list(wire.parse(b"[%b]" % self._data[start:end]))


def _sample(data: bytes, start: int, end: int) -> int:
    """Backwards, so that the last byte is always part of it."""
    return hash(data[end - 1 : start : -((end - start) >> 5) | 1])
