"""Recall: giving the model back what the guard removed, when it asks with a handle.

The client resends its whole history, so the removed text is in every request. The guard appends a
page of it to the output of the call that held the handle. That happens before the request is
measured, so a page counts, and can be shortened later, like any other tool output.
"""

from collections.abc import Callable, Hashable

from context_guard.apis import handles, wire
from context_guard.apis.body import Body
from context_guard.apis.edits import Edit
from context_guard.apis.handles import Asked, short
from context_guard.apis.memo import Memo
from context_guard.apis.pages import Pages
from context_guard.core.changes import end_of_step
from context_guard.core.items import ATTACHMENTS, Part
from context_guard.core.losses import Loss, step_numbers, tools_by_call

_REMEMBERED_PAGES = 200
_MOST_RECALLS = 200
_GONE = Edit("\n\n[ctxguard: what that handle names is no longer in this conversation]")
_ATTACHED = "\n\n[ctxguard attaches here what it had removed]"
_CANNOT_ATTACH = Edit("\n\n[ctxguard: this API cannot return an image or a file from a tool]")


class Recaller:
    def __init__(self) -> None:
        self._pages: Memo[Hashable, Edit] = Memo(_REMEMBERED_PAGES)

    def with_pages(
        self, body: Body, read: Callable[[bytes], Body], *, text_only: bool = False
    ) -> Body:
        """The body with an answer to each of the model's recalls."""
        self._pages.make_room()
        answered: set[int] = set()
        # A handle may name part of an earlier page, which is there only after the first round.
        for last_round in (False, True):
            places, edits = body.places, dict[int, Edit]()
            found = _items_by_short_place(body)
            waiting = [pair for pair in _recalls(body) if places[pair[0]] not in answered]
            for call, output in waiting:
                asked = handles.read_call(str(body.content_of(call)))
                edit = self._answer(body, asked, found, text_only=text_only)
                if edit or last_round:
                    answered.add(places[call])
                    edits[output] = edit or _GONE
            body = read(_with_appended(body, edits)) if edits else body
            if len(edits) == len(waiting):
                break
        return body

    def _answer(
        self, body: Body, asked: Asked, found: dict[int, int], *, text_only: bool
    ) -> Edit | None:
        handle = asked.handle
        if handle is None or (first := found.get(handle.first)) is None:
            return None
        if handle.last is None and body.items[first].part in ATTACHMENTS:
            attachment = body.content_of(first)
            if text_only or isinstance(attachment, str):
                return _CANNOT_ATTACH
            # A server that took an image in one tool's output will take it in another's.
            allowed = body.api.requests.attachments_in_outputs or body.items[first].call
            return Edit(_ATTACHED, attachment=attachment) if allowed else _CANNOT_ATTACH
        if handle.last is not None and handle.last not in found:
            return None
        end = first + 1 if handle.last is None else end_of_step(body.items, found[handle.last])
        # The key covers every byte that is read, so no thread is ever given another's page.
        source = body.hashes[body.element_of(first) : body.element_of(end - 1) + 1]
        key = asked, hash(tuple(source))
        if known := self._pages.get(key):
            return known
        pages = Pages(body, handle, range(first, end))
        return self._pages.put(
            key, Edit(pages.search(asked.words) if asked.words else pages.page())
        )


def newly_recalled(body: Body) -> list[Loss]:
    """What the model asked for in its last reply, and can be given."""
    items, recalled = body.items, []
    steps, tools = step_numbers(items), tools_by_call(items)
    found = _items_by_short_place(body)
    for call, _ in _recalls(body):
        handle = steps[call] == steps[-1] and handles.read_call(str(body.content_of(call))).handle
        if handle and (first := found.get(handle.first)) is not None:
            item, last = items[first], found.get(handle.last or handle.first, first)
            kind = "steps" if handle.last else item.part.name.lower()
            tool = tools.get(item.call, "")
            recalled.append(Loss("recalled", kind, tool, steps[first], steps[last], 0, 0, first))
    return recalled


def _items_by_short_place(body: Body) -> dict[int, int]:
    return {short(place): at for at, place in enumerate(body.places)}


def _recalls(body: Body) -> list[tuple[int, int]]:
    """The latest of the model's own calls that hold a handle, each with its output."""
    waiting: dict[str, list[int]] = {}
    pairs = []
    for at, item in enumerate(body.items):
        if item.part is Part.CALL:  # Gemini's parallel calls may share an id, and come in order.
            waiting.setdefault(item.call, []).append(at)
        elif item.part is Part.OUTPUT and waiting.get(item.call):
            call = waiting[item.call].pop(0)
            if body.items[call].asks_recall and not item.uncuttable:
                pairs.append((call, at))
    return pairs[-_MOST_RECALLS:]


def _with_appended(body: Body, additions: dict[int, Edit]) -> bytes:
    elements = list(body.elements)
    for at in {body.element_of(output) for output in additions}:
        own = enumerate(body.contents(at), body.firsts[at])
        edits = [
            additions[n]._replace(text=f"{text}{additions[n].text}") if n in additions else None
            for n, text in own
        ]
        elements[at] = wire.dump(body.rewritten(at, edits))
    return body.with_history(elements)
