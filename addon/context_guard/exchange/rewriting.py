"""Carrying out the changes that `core` chose, on the bytes of a request.

Every element that has no change keeps its bytes. One that has is rewritten once and then
remembered, since a long thread repeats the same changes on every request.
"""

from collections.abc import Hashable

from context_guard.apis import markers, wire
from context_guard.apis.body import Body
from context_guard.apis.edits import Content, Edit
from context_guard.apis.handles import Handle, short
from context_guard.apis.memo import Memo
from context_guard.clients.base import Client
from context_guard.clients.fold_note import note_on
from context_guard.core.changes import DROP, UNLINK, Change, Span
from context_guard.core.items import Item, Part, is_reply
from context_guard.core.verdict import Verdict

_REMEMBERED_ELEMENTS = 2000
_REMEMBERED_FOLDS = 30
_ATTACHMENTS = {Part.IMAGE: "an image", Part.FILE: "a file"}


class Rewriter:
    def __init__(self) -> None:
        self._elements: Memo[Hashable, bytes] = Memo(_REMEMBERED_ELEMENTS)
        self._folds: Memo[Hashable, list[bytes]] = Memo(_REMEMBERED_FOLDS)

    def rewrite(self, client: Client, body: Body, verdict: Verdict) -> bytes:
        self._elements.make_room()
        request, edits = verdict.request, verdict.changes.edits
        elements = list(body.elements)
        for at in {body.element_of(n) for n, place in enumerate(request.places) if place in edits}:
            places = request.places[body.firsts[at] : body.firsts[at + 1]]
            key = body.hashes[at], *places, *map(edits.get, places)
            if (known := self._elements.get(key)) is None:
                known = self._elements.put(key, _dumped(body, at, _edits(body, verdict, at)))
            elements[at] = known
        for at in body.api.requests.unknown_upstream(body.sized) if request.cites_notice else ():
            elements[at] = b""
        if span := verdict.changes.span(request.items, request.places):
            around = _around(body, span)
            elements[around.start : around.stop] = self._folded(client, body, verdict, span, around)
        return body.with_history([element for element in elements if element], verdict.max_output)

    def _folded(
        self, client: Client, body: Body, verdict: Verdict, span: Span, around: range
    ) -> list[bytes]:
        self._folds.make_room()
        places = set(verdict.request.places[body.firsts[around.start] : body.firsts[around.stop]])
        edits = [pair for pair in verdict.changes.edits.items() if pair[0] in places]
        # The key covers every byte that is folded, so no thread is ever given another's note.
        key = client.name, span.fold, hash(tuple(body.hashes[around.start : around.stop])), *edits
        return self._folds.get(key) or self._folds.put(
            key, _folded(client, body, verdict, span, around)
        )


def _around(body: Body, span: Span) -> range:
    """The elements from the message that gets the note up to the first reply after the fold."""
    later = range(span.covers.stop, len(body.items))
    reply = next((at for at in later if is_reply(body.items[at])), None)
    end = len(body.elements) if reply is None else body.element_of(reply)
    return range(body.element_of(span.host), end)


def _folded(client: Client, body: Body, verdict: Verdict, span: Span, around: range) -> list[bytes]:
    left = []
    for at in around:
        own = range(body.firsts[at], body.firsts[at + 1])
        gone = [n in span.covers and n not in span.spared for n in own]
        if all(gone):
            continue
        edits = _edits(body, verdict, at)
        edits = [Edit(omit=True) if omit else edit for edit, omit in zip(edits, gone, strict=True)]
        if span.host in own:
            cut = edits[span.host - own.start]
            text = cut.text if cut and cut.text else str(body.content_of(span.host))
            edits[span.host - own.start] = Edit(text + note_on(client, body, verdict.request, span))
        left.append(body.rewritten(at, edits) if any(edits) else body.element(at))
    return [*map(wire.dump, body.api.requests.joined([*filter(None, left)]))]


def _dumped(body: Body, at: int, edits: list[Edit | None]) -> bytes:
    """Empty if the element is left out."""
    element = body.rewritten(at, edits)
    return b"" if element is None else wire.dump(element)


def _edits(body: Body, verdict: Verdict, at: int) -> list[Edit | None]:
    places, changes = (
        verdict.request.places[body.firsts[at] : body.firsts[at + 1]],
        verdict.changes.edits,
    )
    if not any(place in changes for place in places):
        return [None] * len(places)
    own = zip(body.sized[at], body.contents(at), places, strict=True)
    return [
        _edit(item, text, place, changes[place]) if place in changes else None
        for item, text, place in own
    ]


def _edit(item: Item, content: Content, place: int, change: Change) -> Edit:
    handle = Handle(short(place), None, 0, change.page)
    if change.keep == UNLINK:
        return Edit()
    if change.keep != DROP:
        return Edit(markers.without_middle(str(content), change.keep, handle))
    attachment = _ATTACHMENTS.get(item.part)
    return Edit(markers.removed(attachment, handle)) if attachment else Edit(omit=True)
