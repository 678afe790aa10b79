"""What a shortened request lost, and why, in names and numbers that a person can follow."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from context_guard.core.changes import DROP, UNLINK, Changes, changed
from context_guard.core.items import Item, Part, is_reply
from context_guard.core.model import Request


class Excess(NamedTuple):
    """A limit that a request was over."""

    on: str
    limit: int | None
    """None if the backend did not state it."""
    size: int


class Loss(NamedTuple):
    what: str
    """cut, dropped, folded, lowered, or recalled for one that the model has got back."""
    kind: str
    """The name of the item's `Part` in lower case, or "steps", or "reply"."""
    tool: str
    first_step: int
    """The model's replies are numbered from 1. What comes before the first is step 0."""
    last_step: int
    tokens: int
    of_tokens: int
    item: int = 0
    """Its index in the request."""


def losses(request: Request, changes: Changes, earlier: Changes) -> Iterator[Loss]:
    """What `changes` take beyond the `earlier` ones. All dropped reasoning is one loss."""
    items, steps, tools = request.items, step_numbers(request.items), tools_by_call(request.items)
    if changes.folds != earlier.folds and (span := changes.span(items, request.places)):
        tokens = sum(items[at].tokens for at in span.covers if at not in span.spared)
        yield Loss(
            "folded", "steps", "", steps[span.covers.start], steps[span.last], tokens, tokens
        )
    thoughts = []
    for at, (item, place) in enumerate(zip(items, request.places, strict=True)):
        change = changes.edits.get(place)
        if change is None or change.keep == UNLINK or change == earlier.edits.get(place):
            continue
        if item.part is Part.REASONING:
            thoughts.append(at)
            continue
        what, left = (
            ("dropped", 0) if change.keep == DROP else ("cut", changed(item, change.keep).tokens)
        )
        subject = item.part.name.lower(), tools.get(item.call, ""), steps[at], steps[at]
        yield Loss(what, *subject, max(0, item.tokens - left), item.tokens, at)
    if thoughts:
        tokens = sum(items[at].tokens for at in thoughts)
        yield Loss(
            "dropped", "reasoning", "", steps[thoughts[0]], steps[thoughts[-1]], tokens, tokens
        )


def step_numbers(items: Sequence[Item]) -> list[int]:
    """For each item, how many replies have begun by then."""
    replying = pairwise([False, *map(is_reply, items)])
    return list(accumulate(int(now and not before) for before, now in replying))


def tools_by_call(items: Sequence[Item]) -> dict[str, str]:
    return {item.call: item.tool for item in items if item.part is Part.CALL}
