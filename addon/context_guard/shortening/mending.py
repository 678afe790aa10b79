"""Mending a history: a pure function of it and of a short list of mends.

A mend that loses nothing applies wherever its defect is found. One that drops reasoning or an image
applies only to the items that were there when the backend rejected them.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from context_guard.apis import repairs, wire
from context_guard.apis.body import Body
from context_guard.apis.edits import Edit
from context_guard.apis.memo import Memo
from context_guard.apis.wire import Json
from context_guard.core.attempts import Trial
from context_guard.core.items import Part, is_reply, step_ends
from context_guard.core.losses import Loss
from context_guard.core.mends import OF_IMAGES, OF_STRUCTURE, Defect, Mend, Mends
from context_guard.shortening import pairing
from context_guard.shortening.handles import short
from context_guard.shortening.pairing import Replacements

Read = Callable[[bytes], Body]

_REMEMBERED_BYTES = 4 * 2**20
_KEY_BYTES = 200
_ORDER = {defect: place for place, defect in enumerate(Defect)}
_LOSSY = OF_IMAGES | {Defect.REASONING}
_REPAIRS: dict[Defect, repairs.Repair] = {
    Defect.BROKEN_IMAGE: repairs.with_true_type,
    Defect.REASONING: repairs.without_reasoning,
    Defect.ARGUMENTS: repairs.with_whole_arguments,
    Defect.BLANK: repairs.without_blanks,
    Defect.IDS: repairs.without_foreign_id,
    Defect.NO_SIGNATURE: repairs.with_signature,
}
_NO_IMAGE = Edit(
    "[ctxguard removed an image here, since the backend rejected it. You cannot see it]"
)


class Mender:
    def __init__(self) -> None:
        self._repaired: Memo[Hashable, tuple[bool, list[bytes]]] = Memo(
            _REMEMBERED_BYTES, lambda known: _KEY_BYTES + sum(map(len, known[1]))
        )

    def mended(self, body: Body, mends: Mends, read: Read, *, chained: bool) -> Body:
        self._repaired.make_room()
        for defect, marks in sorted(mends, key=lambda mend: _ORDER[mend.defect]):
            chosen = _concerned(body, defect)
            if defect in _LOSSY:
                chosen = [at for at, mark in _marked(body, chosen) if mark in marks]
            data = self._with(body, defect, chosen, read, chained=chained)
            body = body if data == body.data else read(data)
        return body

    def propose(
        self, body: Body, read: Read, mends: Mends, defects: Sequence[Defect], *, chained: bool
    ) -> Trial | None:
        """Adds a mend for the first of these defects that the history shows."""

        def added(trial: Trial, defect: Defect) -> Trial:
            earlier = tuple(one for one in trial.mends if _ORDER[one.defect] < _ORDER[defect])
            before = self.mended(body, earlier, read, chained=chained)
            return self._extended(trial, before, defect, read, chained=chained)

        for defect in defects:
            trial = added(Trial(mends, ()), defect)
            if trial.changes:
                for other in OF_STRUCTURE if defect in (*OF_STRUCTURE, Defect.IDS) else ():
                    trial = added(trial, other)
                return trial
        return None

    def _extended(
        self, trial: Trial, body: Body, defect: Defect, read: Read, *, chained: bool
    ) -> Trial:
        """The same trial if the history does not show that defect, or it is mended already."""
        known = next((mend for mend in trial.mends if mend.defect is defect), None)
        if defect is Defect.SUMMARY or (known and defect not in _LOSSY):
            return trial
        marked = _marked(body, _concerned(body, defect))
        new = {at: mark for at, mark in marked if not (known and mark in known.marks)}
        ends = step_ends(body.items)
        if defect is Defect.NEW_IMAGE and new:  # Earlier ones have most likely been accepted.
            newest = bisect_right(ends, max(new))
            new = {at: mark for at, mark in new.items() if bisect_right(ends, at) == newest}
        data = self._with(body, defect, [*new], read, chained=chained)
        if data == body.data:
            return trial
        marks = frozenset(new.values() if defect in _LOSSY else ())
        mend = Mend(defect, marks | (known.marks if known else frozenset()))
        first, last = (bisect_right(ends, at) for at in _span_of_change(body, read(data)))
        change = Loss("mended", defect, "", first, last, 0, 0)
        others = (one for one in trial.mends if one is not known)
        return Trial((*others, mend), (*trial.changes, change))

    def _with(
        self, body: Body, defect: Defect, chosen: list[int], read: Read, *, chained: bool
    ) -> bytes:
        if defect is Defect.SURROGATE:
            return wire.without_lone_surrogates(body.data)
        if defect is Defect.PAIRING:  # The calls of a chain's results are on the server.
            return body.data if chained else _replaced(body, pairing.paired(body))
        if defect is Defect.IDS:  # Renaming changes no item's place.
            body = read(_replaced(body, pairing.with_portable_ids(body)))
        by_element: dict[int, list[int]] = {}
        for at in chosen:
            element = body.element_of(at)
            by_element.setdefault(element, []).append(at - body.firsts[element])
        if defect is Defect.BLANK:
            by_element |= {element: [] for element in body.itemless}
        replacements = Replacements()
        for element, own in by_element.items():
            key = body.hashes[element], defect, *own
            if (known := self._repaired.get(key)) is None:
                after = _repaired(body, element, defect, own)
                changed = after != [body.exactly(element)]
                known = self._repaired.put(
                    key, (changed, [*map(wire.dump, after)] if changed else [])
                )
            if known[0]:
                replacements[element] = known[1]
        return _replaced(body, replacements)


def _concerned(body: Body, defect: Defect) -> list[int]:
    """The items in whose elements that defect may be."""
    items = body.items
    if defect in OF_IMAGES:
        return [at for at, one in enumerate(items) if one.part is Part.IMAGE and not one.uncuttable]
    if defect is Defect.NO_REASONING:
        return step_ends(items)[:-1]
    return [at for at, item in enumerate(items) if defect is Defect.BLANK or is_reply(item)]


def _marked(body: Body, indices: list[int]) -> Iterator[tuple[int, int]]:
    """A mark names an item's content and which repeat of it this is, so a new copy passes."""
    seen = Counter[int]()
    for at in indices:
        key = body.items[at].key
        yield at, short(key + seen[key])
        seen[key] += 1


def _repaired(body: Body, at: int, defect: Defect, own: list[int]) -> list[Json]:
    """`own` counts the element's items from its first."""
    requests = body.api.requests
    if defect is Defect.NO_REASONING:
        return requests.with_reasoning(body.exactly(at))
    edits: list[Edit | None] = [None] * len(body.sized[at])
    for n in own if defect in OF_IMAGES else ():
        image = body.content_of(body.firsts[at] + n)
        if defect is not Defect.BROKEN_IMAGE or (
            isinstance(image, dict) and repairs.is_broken(image)
        ):
            edits[n] = _NO_IMAGE
    before = element = body.rewritten(at, edits)
    if element and defect in _REPAIRS:
        element = repairs.throughout(element, _REPAIRS[defect])
    if element and repairs.is_empty(element) and (defect is Defect.BLANK or element != before):
        element = element | requests.message(repairs.EMPTY) | {"role": element["role"]}
    return [element] if element else []


def _replaced(body: Body, replacements: Replacements) -> bytes:
    if not replacements:
        return body.data
    elements = (replacements.get(at, [element]) for at, element in enumerate(body.elements))
    return body.with_history([element for own in elements for element in own])


def _span_of_change(before: Body, after: Body) -> tuple[int, int]:
    """Items of the first and the last element that changed, or else that got a new neighbour."""
    kept = Counter(after.elements)
    changed = [at for at, element in enumerate(before.elements) if not kept[element]]
    pairs = enumerate(zip(before.elements, after.elements, strict=False))
    added = next((at for at, (old, new) in pairs if old != new), len(before.elements))
    first, last = (changed[0], changed[-1]) if changed else (max(0, added - 1),) * 2
    return before.firsts[first], before.firsts[last]
