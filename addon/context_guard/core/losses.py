"""What a shortened request lost, in names and numbers that a person can follow."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from context_guard.core.changes import DROP, UNLINK, Changes, changed
from context_guard.core.items import Part, is_reply
from context_guard.core.model import Request


class Loss(NamedTuple):
    what: str
    """cut, dropped or folded."""
    kind: str
    """The name of the item's `Part`, in lower case. Empty for a fold."""
    tool: str
    step: int
    """The model's replies are numbered from 1. For a fold, this is the last that it takes."""
    tokens: int
    of_tokens: int
    call: str = ""


def losses(request: Request, changes: Changes, earlier: Changes) -> Iterator[Loss]:
    """What `changes` take beyond the `earlier` ones."""
    items, steps = request.items, step_numbers(request)
    tools = {item.call: item.tool for item in items if item.part is Part.CALL}
    if changes.folds != earlier.folds and (span := changes.span(items, request.places)):
        tokens = sum(items[at].tokens for at in span.covers if at not in span.spared)
        yield Loss("folded", "", "", steps[span.last], tokens, tokens)
    for item, place, step in zip(items, request.places, steps, strict=True):
        change = changes.edits.get(place)
        if change and change.keep != UNLINK and change != earlier.edits.get(place):
            what, lost = "cut", max(0, item.tokens - changed(item, change.keep).tokens)
            if change.keep == DROP:
                what, lost = "dropped", item.tokens
            tool = tools.get(item.call, "")
            yield Loss(what, item.part.name.lower(), tool, step, lost, item.tokens, item.call)


def step_numbers(request: Request) -> list[int]:
    """For each item, how many replies have begun by then."""
    replying = pairwise([False, *map(is_reply, request.items)])
    return list(accumulate(int(now and not before) for before, now in replying))
