"""Carrying out the changes that `core` chose, on the bytes of a request.

Every element that has no change keeps its bytes. One that has is rewritten once and then
remembered, since a long thread repeats the same changes on every request.
"""

import json
from collections.abc import Sequence

from context_guard.apis import wire
from context_guard.apis.body import Body
from context_guard.apis.edits import NO_IMAGE, Edit, without_middle
from context_guard.apis.memo import Memo
from context_guard.core.changes import DROP, UNLINK, Changes
from context_guard.core.items import Item, Part
from context_guard.core.model import Request

_REMEMBERED_ELEMENTS = 2000


class Rewriter:
    def __init__(self) -> None:
        self._rewritten: Memo[tuple[int | None, ...], bytes] = Memo(_REMEMBERED_ELEMENTS)

    def rewrite(self, body: Body, request: Request, changes: Changes) -> bytes:
        self._rewritten.make_room()
        elements, places = list(body.elements), request.places
        for at in {body.element_of(n) for n, place in enumerate(places) if place in changes}:
            keeps = [*map(changes.get, places[body.firsts[at] : body.firsts[at + 1]])]
            key = body.hashes[at], *keeps
            known = self._rewritten.get(key)
            elements[at] = self._rewritten.put(
                key, _element(body, at, keeps) if known is None else known
            )
        for at in body.api.requests.unknown_upstream(body.sized) if request.cites_notice else ():
            elements[at] = b""
        return body.with_history([element for element in elements if element])


def _element(body: Body, at: int, keeps: Sequence[int | None]) -> bytes:
    """Empty if the element is left out."""
    # The standard parser is slower, and keeps half a surrogate pair as it is.
    element, requests = json.loads(body.elements[at]), body.api.requests
    own = zip(body.sized[at], requests.contents(element), keeps, strict=True)
    edits = [None if keep is None else _edit(item, text, keep) for item, text, keep in own]
    rewritten = requests.rewrite(element, edits, body.sizer.family)
    return b"" if rewritten is None else wire.dump(rewritten)


def _edit(item: Item, content: object, keep: int) -> Edit:
    if keep == DROP:
        return Edit(NO_IMAGE) if item.part is Part.IMAGE else Edit(omit=True)
    return Edit() if keep == UNLINK else Edit(without_middle(str(content), keep))
