"""Shrinking a Responses history until the request to compact it fits. Pure.

Each step loses more than the one before, and the work stops as soon as enough is gone. No message
or summary is ever dropped, and no call is parted from its output or from its turn's reasoning.
"""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from context_guard.apis.base import texts
from context_guard.apis.responses_items import CALL_FIELDS, OUTPUTS, item_tokens
from context_guard.apis.wire import Json

# Every output is cut to one size before any is cut to the next, so the largest go first.
_CUT_SIZES = 8000, 2000, 500, 100
_IMAGE_MARKER = {"type": "input_text", "text": "[ctxguard removed an image here]"}


class Fit(NamedTuple):
    items: list[Json]
    removed: int
    fits: bool
    losses: str


def fit_history(items: list[Json], excess: int, *, lossy: bool) -> Fit:
    """Remove `excess` tokens. Unless `lossy`, only the reasoning of earlier turns may go."""
    history = _History(items)
    edits = history.edits(excess, lossy=lossy)
    while history.removed < excess and next(edits, None):
        pass
    losses = ", ".join(f"{what}: {n}" for what, n in Counter(history.losses.values()).items())
    kept = [item for item in history.items if item is not None]
    return Fit(kept, history.removed, history.removed >= excess, losses)


class _History:
    def __init__(self, items: list[Json]) -> None:
        self.items: list[Json | None] = list(items)
        self.removed = 0
        self.losses: dict[int, str] = {}
        self._original = items
        self._sizes = [item_tokens(item) for item in items]
        self._steps = _steps(items)

    def edits(self, excess: int, *, lossy: bool) -> Iterator[bool]:
        """Makes one edit at a time, the least harmful first."""
        yield from self._drop_earlier_reasoning()
        if not lossy:
            return
        yield from self._replace_images()
        spared = self._newest_output_if_it_can_stay(excess)
        for size in _CUT_SIZES:
            for at in range(len(self.items)):
                if at != spared and self._sizes[at] > size:
                    self._cut(at, max(size, self._sizes[at] - (excess - self.removed)))
                    yield True
        *older, newest = self._tool_steps() or [[]]
        for step in older:
            self._drop(step, "tool steps dropped")
            yield True
        # Without its newest step the model would repeat it, so that goes only if it settles things.
        if newest and self.removed + sum(self._sizes[at] for at in newest) >= excess:
            self._drop(newest, "tool steps dropped")
            yield True

    def _drop_earlier_reasoning(self) -> Iterator[bool]:
        # The last item is the order to compact, which may itself be a user message.
        users = [at for at, item in enumerate(self._original[:-1]) if item.get("role") == "user"]
        for step in self._steps:
            reasoning = [at for at in step if self._type(at) == "reasoning"]
            if reasoning and users and reasoning[-1] < users[-1]:
                self._drop(reasoning, "earlier reasoning dropped")
                yield True

    def _replace_images(self) -> Iterator[bool]:
        for at, item in enumerate(self.items):
            field = "output" if self._type(at) in OUTPUTS else "content"
            if item and isinstance(item.get(field), list) and any(map(_is_image, item[field])):
                parts = [_IMAGE_MARKER if _is_image(part) else part for part in item[field]]
                self._replace(at, item | {field: parts}, "images removed")
                yield True

    def _newest_output_if_it_can_stay(self, excess: int) -> int | None:
        *older, newest = self._tool_steps() or [[]]
        outputs = [at for at in newest if self._type(at) in OUTPUTS]
        if not outputs:
            return None
        droppable = sum(self._sizes[at] for step in older for at in step)
        cuttable = sum(max(0, self._sizes[at] - _CUT_SIZES[-1]) for at in outputs[:-1])
        return outputs[-1] if self.removed + droppable + cuttable >= excess else None

    def _tool_steps(self) -> list[list[int]]:
        """The steps that called a tool, without the messages that they also hold."""
        return [
            [at for at in step if self._original[at].get("role") is None]
            for step in self._steps
            if any(self._type(at).endswith("_output") for at in step)
        ]

    def _cut(self, at: int, size: int) -> None:
        item, kind = self.items[at], self._type(at)
        field = "output" if kind in OUTPUTS else CALL_FIELDS.get(kind)
        if item is None or field is None:
            return
        text = "\n".join(texts(self._original[at].get(field)))
        keep = len(text)
        shorter, tokens = item, item_tokens(self._original[at])
        while tokens > size and keep:
            keep = int(keep * 0.98 * size / tokens)
            shorter = item | {field: _without_middle(text, keep, as_json=field == "arguments")}
            tokens = item_tokens(shorter)
        if tokens < self._sizes[at]:
            self._replace(at, shorter, "outputs and arguments cut")

    def _drop(self, places: list[int], loss: str) -> None:
        step = next(step for step in self._steps if places[0] in step)
        for at in places:
            self._replace(at, None)
        self.losses[places[0]] = loss
        for at in step:
            # The API refuses an item with an id unless its reasoning comes with it.
            if (item := self.items[at]) and not self._type(at).endswith("_output"):
                self.items[at] = {key: value for key, value in item.items() if key != "id"}

    def _replace(self, at: int, item: Json | None, loss: str | None = None) -> None:
        size = item_tokens(item) if item else 0
        self.removed += self._sizes[at] - size
        self.items[at], self._sizes[at] = item, size
        if loss:
            self.losses[at] = loss
        else:
            self.losses.pop(at, None)

    def _type(self, at: int) -> str:
        return self._original[at].get("type") or "message"


def _steps(items: list[Json]) -> list[list[int]]:
    """Places grouped by model reply: its reasoning, messages and calls, and the calls' outputs."""
    steps: list[list[int]] = []
    step_of_call: dict[Any, list[int]] = {}
    replying = False
    for at, item in enumerate(items):
        kind = item.get("type") or "message"
        from_model = (
            kind == "reasoning" or kind.endswith("_call") or item.get("role") == "assistant"
        )
        if from_model:
            if not replying:
                steps.append([])
            steps[-1].append(at)
            step_of_call[item.get("call_id")] = steps[-1]
        elif kind.endswith("_output") and item.get("call_id") in step_of_call:
            step_of_call[item.get("call_id")].append(at)
        replying = from_model
    return steps


def _is_image(part: Json) -> bool:
    return part.get("type") == "input_image"


def _without_middle(text: str, keep: int, *, as_json: bool) -> str:
    head, tail = text[: keep // 2], text[len(text) - keep // 2 :]
    cut = len(text) - len(head) - len(tail)
    shorter = (
        f"{head}\n[ctxguard cut {cut:,} characters here so that the summary would fit]\n{tail}"
    )
    # Some servers parse a call's arguments, so they have to stay JSON.
    return json.dumps({"shortened": shorter}, ensure_ascii=False) if as_json else shorter
