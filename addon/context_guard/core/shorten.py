"""Choosing what an oversized request loses. Linear in its items, and the same for every API.

Each pass loses more than the one before, and the work stops as soon as enough is gone. No call is
ever parted from its output, and no message is dropped.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from context_guard.core.items import DROP, FROM_THE_MODEL, Changes, Item, Part, kept
from context_guard.core.model import Unit

# Every output is cut to one size before any is cut to the next, so the largest go first.
_CUT_SIZES = 8000, 2000, 500
_HARSH_CUT = 150
_PAIRED = Part.CALL, Part.OUTPUT


class Licence(Enum):
    """How much may go."""

    OLD_REASONING = auto()
    TURN = auto()
    """Also images, and the middle of tool output."""
    COMPACTION = auto()
    """Also the middle of calls' arguments or of a flattened history, and whole tool steps."""


class Goal(NamedTuple):
    unit: Unit
    excess: int
    """How much has to go for the request to fit."""
    licence: Licence
    headroom: int = 0
    """How much more should go, so that the next ones fit too. Nothing harsh is done for this."""


class Shortened(NamedTuple):
    changes: Changes
    """The earlier ones too."""
    removed: int
    """In the goal's unit. Less than its excess if no more can go."""


def shorten(
    items: Sequence[Item], goal: Goal, earlier: Changes, *, binds_reasoning: bool = False
) -> Shortened:
    history = _History(items, goal, earlier)
    edits = history.edits()
    while history.still_to_go > 0 and next(edits, False):
        pass
    if goal.unit is Unit.STALE_REASONING:
        history.drop_reasoning_after_changes({})
    elif binds_reasoning:
        history.drop_reasoning_after_changes(earlier)
    return Shortened(history.changes, history.removed)


def size_of(item: Item, unit: Unit) -> int:
    if unit is Unit.TOKENS:
        return item.tokens
    if unit is Unit.BYTES:
        return item.bytes
    return item.part is (Part.IMAGE if unit is Unit.IMAGES else Part.REASONING)


def losses(items: Sequence[Item], changes: Changes) -> str:
    counts = Counter(
        f"{item.part.name.lower()} {'dropped' if changes[item.key] == DROP else 'cut'}"
        for item in items
        if item.key in changes
    )
    return ", ".join(f"{loss}: {count}" for loss, count in counts.items())


class _History:
    def __init__(self, items: Sequence[Item], goal: Goal, earlier: Changes) -> None:
        self.changes = dict(earlier)
        self.removed = 0
        self._items, self._goal, self._aim = items, goal, goal.excess + goal.headroom
        self._copies = Counter(item.key for item in items)
        self._steps, self._earlier_turns = _steps(items, goal.licence)

    def edits(self) -> Iterator[bool]:
        """Makes one edit at a time, the least harmful first."""
        unit, licence = self._goal.unit, self._goal.licence
        if unit is Unit.STALE_REASONING:
            return
        tool_steps = [step for step in self._steps if any(i.part is Part.OUTPUT for i in step)]
        *older, newest = tool_steps or [[]]
        # A change applies to every copy of an item, and would part a call's twin from its output.
        older = [step for step in older if not self._has_twin(step)]
        images = [item for item in self._items if item.part is Part.IMAGE and not item.rigid]
        # What the model has not seen yet is the last thing to take from a turn.
        unseen = self._unseen() if unit is Unit.TOKENS and licence is Licence.TURN else set()

        if unit is not Unit.TOKENS:
            yield from self._drop_each(images)
        if unit is Unit.IMAGES:
            return
        for step in self._steps[: self._earlier_turns]:
            yield self._drop([item for item in step if item.part is Part.REASONING])
        if licence is Licence.OLD_REASONING:
            return
        yield from self._drop_each([image for image in images if image.key not in unseen])
        droppable = older if licence is Licence.COMPACTION else []
        texts = self._texts_to_cut(newest, droppable)
        for size in _CUT_SIZES:
            yield from self._cut(texts, size)

        self._aim = self._goal.excess
        yield True
        yield from self._cut(texts, _HARSH_CUT)
        yield from self._drop_each(images)
        for step in droppable:
            yield self._drop(_without_messages(step))
        # Without its newest step the model would repeat it, so that goes only if it settles things.
        last = _without_messages(newest) if licence is Licence.COMPACTION else []
        if (
            not self._has_twin(last)
            and sum(self._gain(item, DROP) for item in last) >= self.still_to_go
        ):
            yield self._drop(last)

    def drop_reasoning_after_changes(self, settled: Changes) -> None:
        """Reasoning that was written after a `settled` change already agrees with it."""
        stale = False
        for item in self._items:
            stale = stale or self.changes.get(item.key) != settled.get(item.key)
            if stale and item.part is Part.REASONING:
                self._keep(item, DROP)

    @property
    def still_to_go(self) -> int:
        return self._aim - self.removed

    def _texts_to_cut(self, newest: list[Item], droppable: list[list[Item]]) -> list[Item]:
        """The newest output is spared if the rest can be made enough."""
        texts = self._cuttable()
        last = next((item for item in reversed(newest) if item.part is Part.OUTPUT), None)
        others = [item for item in texts if item is not last]
        gains = {item.key: self._gain(item, _HARSH_CUT) for item in others}
        for step in droppable:
            gains |= {item.key: self._gain(item, DROP) for item in _without_messages(step)}
        return others if self.removed + sum(gains.values()) >= self._goal.excess else texts

    def _cut(self, texts: list[Item], size: int) -> Iterator[bool]:
        for item in texts:
            if self._tokens(item) > size:
                per_token = size_of(item, self._goal.unit) / item.tokens
                enough = self._tokens(item) - int(self.still_to_go / per_token) - 2
                yield self._keep(item, max(size, enough))

    def _cuttable(self) -> list[Item]:
        parts = {Part.OUTPUT}
        if self._goal.licence is Licence.COMPACTION:
            if not self._steps:  # The client has flattened the history into one text.
                texts = [item for item in self._items if item.part is Part.USER and not item.rigid]
                return sorted(texts, key=lambda item: item.tokens)[-1:]
            parts.add(Part.CALL)
        return [item for item in self._items if item.part in parts and not item.rigid]

    def _has_twin(self, step: list[Item]) -> bool:
        return any(self._copies[item.key] > 1 for item in step if item.part in _PAIRED)

    def _unseen(self) -> set[int]:
        keys: set[int] = set()
        for item in reversed(self._items):
            if item.part in FROM_THE_MODEL:
                break
            keys.add(item.key)
        return keys

    def _drop_each(self, items: list[Item]) -> Iterator[bool]:
        return (self._keep(item, DROP) for item in items)

    def _drop(self, items: list[Item]) -> bool:
        for item in items:
            self._keep(item, DROP)
        return True

    def _keep(self, item: Item, tokens: int) -> bool:
        if tokens == DROP or tokens < self._tokens(item):
            self.removed += self._gain(item, tokens)
            self.changes[item.key] = tokens
        return True

    def _tokens(self, item: Item) -> int:
        return self.changes.get(item.key, item.tokens)

    def _gain(self, item: Item, tokens: int) -> int:
        if tokens != DROP and tokens >= self._tokens(item):
            return 0
        now = kept(item, self.changes[item.key]) if item.key in self.changes else item
        unit = self._goal.unit
        return self._copies[item.key] * (size_of(now, unit) - size_of(kept(item, tokens), unit))


def _steps(items: Sequence[Item], licence: Licence) -> tuple[list[list[Item]], int]:
    """Each reply with the outputs of its calls, and how many came before the last typed message."""
    steps: list[list[Item]] = []
    step_of_call: dict[str, list[Item]] = {}
    starts = [0]
    replying = False
    for item in items:
        if item.part in FROM_THE_MODEL:
            if not replying:
                steps.append([])
            steps[-1].append(item)
            step_of_call[item.call] = steps[-1]
        elif item.call and item.call in step_of_call:
            step_of_call[item.call].append(item)
        elif item.part is Part.USER and steps and not any(i.call for i in steps[-1][-1:]):
            starts.append(len(steps))
        replying = item.part in FROM_THE_MODEL
    # The order to compact may itself be a user message, and starts no turn.
    ordered = licence is not Licence.TURN and items and items[-1].part is Part.USER
    return steps, max([start for start in starts if not ordered or start < len(steps)], default=0)


def _without_messages(step: list[Item]) -> list[Item]:
    return [item for item in step if item.part is not Part.ASSISTANT]
