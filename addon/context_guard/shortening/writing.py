"""Turning a draft into the bytes of a history.

An element that nothing touches keeps its bytes. Any other is rewritten once and then remembered,
since a long thread repeats the same changes on every request.
"""

import re
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from itertools import groupby
from typing import NamedTuple

from context_guard.apis import wire
from context_guard.apis.body import Body
from context_guard.apis.edits import Content, Edit
from context_guard.apis.memo import Memo
from context_guard.apis.wire import Json
from context_guard.core.items import Item, Part, Purpose, is_reply
from context_guard.shortening import markers
from context_guard.shortening.draft import DROP, UNLINK, Cut, Draft
from context_guard.shortening.handles import Handle, short

_REMEMBERED_BYTES = 4 * 2**20
_KEY_BYTES = 500
_NOTE = -1
"""Stands among the indices of the elements."""
_ATTACHMENTS = {Part.IMAGE: "an image", Part.FILE: "a file"}
_READS_A_FILE = re.compile(r"read|view", re.IGNORECASE)


class _Change(NamedTuple):
    """What happens to one item. With no field set, it is left out."""

    cut: Cut | None = None
    of_a_file: bool = False
    refers_to: Handle | None = None


class Writer:
    def __init__(self) -> None:
        self._written: Memo[Hashable, list[bytes]] = Memo(
            _REMEMBERED_BYTES, lambda elements: _KEY_BYTES + sum(map(len, elements))
        )

    def elements(self, body: Body, draft: Draft) -> list[bytes]:
        self._written.make_room()
        kept = sorted({*map(body.element_of, draft.live), *body.itemless})
        changes, written = _changes(body, draft, kept), list[bytes]()
        if draft.note.items:
            place = draft.note.place(body.items, draft.live, draft.starts)
            kept.insert(bisect_left(kept, place, key=body.firsts.__getitem__), _NOTE)
        for run in _runs(body, kept):
            if len(run) == 1 and run[0] not in changes and run[0] != _NOTE:
                written.append(body.elements[run[0]])
                continue
            key = body.api, *(_key(body, draft, at, changes) for at in run)
            if (known := self._written.get(key)) is None:
                elements = filter(None, (_element(body, draft, at, changes) for at in run))
                known = self._written.put(key, [*map(wire.dump, _joined(body, [*elements], run))])
            written += known
        return written


Changes = dict[int, tuple[_Change | None, ...]]
"""For each element that is touched, what happens to each of its items."""


def _changes(body: Body, draft: Draft, kept: list[int]) -> Changes:
    items, calls, changes = body.items, dict[str, int](), Changes()
    for element in kept:
        own: list[_Change | None] = []
        for at in range(body.firsts[element], body.firsts[element + 1]):
            item, change = items[at], None
            if item.part is Part.CALL:
                calls[item.call] = at
            if at not in draft.live:
                change = _Change()
            elif cut := draft.cuts.get(at):
                tool = items[calls[item.call]].tool if item.call in calls else ""
                change = _Change(cut, bool(_READS_A_FILE.match(tool)))
            elif item.purpose is Purpose.UNCHANGED and item.call in calls:
                earlier = _earlier_output(body, draft, calls[item.call])
                change = _Change(refers_to=earlier) if earlier else None
            own.append(change)
        if own.count(None) < len(own):
            changes[element] = tuple(own)
    return changes


def _earlier_output(body: Body, draft: Draft, call: int) -> Handle | None:
    """That of the same call, if the model no longer has all of it."""
    items, outputs = body.items, dict[str, int]()
    for at in reversed(range(call)):
        item = items[at]
        if item.part is Part.OUTPUT and item.purpose is not Purpose.UNCHANGED:
            outputs[item.call] = at
        elif item.part is Part.CALL and item.gist == items[call].gist and item.call in outputs:
            output = outputs[item.call]
            cut = draft.cuts.get(output) if output in draft.live else Cut(DROP, draft.note.page)
            return Handle(short(items[output].key), 0, cut.page) if cut else None
    return None


def _runs(body: Body, kept: list[int]) -> Iterator[list[int]]:
    """One element each, but for those on one side of the conversation that have new neighbours."""
    for _, side in groupby(kept, lambda at: at != _NOTE and any(map(is_reply, body.sized[at]))):
        run = [*side]
        if _NOTE in run or run[-1] - run[0] >= len(run):
            yield run
        else:
            yield from ([at] for at in run)


def _key(body: Body, draft: Draft, at: int, changes: Changes) -> Hashable:
    if at == _NOTE:
        return draft.note.key(body.items), draft.step_of(draft.note.last)
    return body.hashes[at], changes.get(at)


def _joined(body: Body, elements: list[Json], run: list[int]) -> list[Json]:
    return body.api.requests.joined(elements) if len(run) > 1 else elements


def _element(body: Body, draft: Draft, at: int, changes: Changes) -> Json | None:
    if at == _NOTE:
        note, steps = draft.note, draft.step_of(draft.note.last)
        text = note.text(body.items, lambda item: str(body.content_of(item)), steps)
        return body.api.requests.message(text)
    if at not in changes:
        return body.rewritten(at, ())
    own = zip(body.sized[at], body.contents(at), changes[at], strict=True)
    return body.rewritten(at, [change and _edit(item, text, change) for item, text, change in own])


def _edit(item: Item, content: Content, change: _Change) -> Edit:
    if change.refers_to:
        return Edit(markers.unchanged(str(content), change.refers_to))
    if change.cut is None:
        return Edit(omit=True)
    keep, handle = change.cut.keep, Handle(short(item.key), 0, change.cut.page)
    if keep == UNLINK:
        return Edit()
    if keep != DROP:
        return Edit(markers.without_middle(str(content), keep, handle, file=change.of_a_file))
    attachment = _ATTACHMENTS.get(item.part)
    return Edit(markers.removed(attachment, handle)) if attachment else Edit(omit=True)
