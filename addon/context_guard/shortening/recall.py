"""Recall: giving the model back what the guard removed, when it asks with a handle.

The client resends its whole history, so the removed text is in every request. The guard appends a
page of it to the output of the call that held the handle. That happens before the request is
measured, so a page counts, and can be shortened later, like any other tool output.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from context_guard.apis import wire
from context_guard.apis.body import Body
from context_guard.apis.edits import Edit
from context_guard.apis.memo import Memo
from context_guard.core.items import ATTACHMENTS, Part, Purpose, step_ends
from context_guard.core.losses import Loss
from context_guard.shortening.handles import Asked, Handle, read_call, short
from context_guard.shortening.losses import tools_by_call
from context_guard.shortening.pages import Pages

_REMEMBERED_CHARACTERS = 2**21
_MOST_RECALLS = 200
_GONE = Edit("\n\n[ctxguard: what that handle names is no longer in this conversation]")
_ATTACHED = "\n\n[ctxguard attaches here what it had removed]"
_CANNOT_ATTACH = Edit("\n\n[ctxguard: this API cannot return an image or a file from a tool]")


class _Index:
    """Finds what the handles in one history name."""

    def __init__(self, body: Body) -> None:
        self.ends = step_ends(body.items)
        self._by_key: dict[int, list[int]] = {}
        for at, item in enumerate(body.items):
            self._by_key.setdefault(short(item.key), []).append(at)

    def step_of(self, at: int) -> int:
        return bisect_right(self.ends, at)

    def named(self, handle: Handle | None, call: int) -> range:
        """Of several items with one content, the last before the call. Empty if there is none."""
        twins = self._by_key.get(handle.item, []) if handle else []
        if not (handle and (earlier := bisect_left(twins, call))):
            return range(0)
        at = twins[earlier - 1]
        return (
            range(self.ends[0], self.ends[self.step_of(at)]) if handle.steps else range(at, at + 1)
        )


class _Answer(NamedTuple):
    edit: Edit
    found: Sequence[int] | None = None
    """For a search, the items with the passages, counted from the first that was searched."""


class Recaller:
    def __init__(self) -> None:
        self._pages: Memo[Hashable, _Answer] = Memo(
            _REMEMBERED_CHARACTERS, lambda answer: len(answer.edit.text or "")
        )

    def with_pages(
        self, body: Body, read: Callable[[bytes], Body], *, text_only: bool
    ) -> tuple[Body, list[Loss]]:
        self._pages.make_room()
        answers: dict[int, _Answer] = {}
        # A handle may name part of an earlier page, which is there only after the first round.
        for last_round in (False, True):
            # An image that was attached is an item, and moves those after it.
            waiting = [(n, pair) for n, pair in enumerate(_recalls(body)) if n not in answers]
            if not waiting:
                break
            index, pages = _Index(body), lru_cache(1)(partial(Pages, body))
            for number, (call, output) in waiting:
                asked = read_call(str(body.content_of(call)))
                named = index.named(asked.handle, call)
                if len(named) == 1 and body.items[named[0]].part in ATTACHMENTS:
                    answers[number] = _Answer(
                        _attached(body, named[0], output, text_only=text_only)
                    )
                elif named or last_round:
                    answers[number] = self._page(body, asked, named, pages)
            edits = {output: answers[n].edit for n, (_, output) in waiting if n in answers}
            body = read(_with_appended(body, edits)) if edits else body
        return body, [*_newly_recalled(body, answers)]

    def _page(
        self, body: Body, asked: Asked, named: range, read: Callable[[range, int], Pages]
    ) -> _Answer:
        handle, words = asked
        if not (handle and named):
            return _Answer(_GONE)
        # The key covers every byte that is read, so no thread is ever given another's page.
        source = body.hashes[body.element_of(named[0]) : body.element_of(named[-1]) + 1]
        key = asked, hash(tuple(source))
        if (known := self._pages.get(key)) is None:
            pages = read(named, handle.page)
            text, found = pages.search(handle, words) if words else (pages.page(handle), None)
            known = self._pages.put(key, _Answer(Edit(text), found))
        return known


def _newly_recalled(body: Body, answers: dict[int, _Answer]) -> Iterator[Loss]:
    """What the model asked for in its last reply, and how that went."""
    index, items = _Index(body), body.items
    for number, (call, _) in enumerate(_recalls(body)):
        if index.step_of(call) < len(index.ends) - 1:
            continue
        (edit, found), handle = answers[number], read_call(str(body.content_of(call))).handle
        named = index.named(handle, call)
        if not (handle and named) or edit in (_GONE, _CANNOT_ATTACH):
            yield Loss("not recalled", "steps", "", 0, 0, 0, 0, call)
            continue
        kind = "steps" if handle.steps else items[named[0]].part.name.lower()
        tool = "" if handle.steps else tools_by_call(items).get(items[named[0]].call, "")
        places = [named[0] + n for n in found] if found else [named[0], named[-1]]
        steps = index.step_of(min(places)), index.step_of(max(places))
        if found is None:
            yield Loss("recalled", kind, tool, *steps, 0, 0, named[0])
        else:
            yield Loss("found" if found else "not found", kind, tool, *steps, len(found), 0, call)


def _attached(body: Body, at: int, output: int, *, text_only: bool) -> Edit:
    attachment = body.content_of(at)
    # A server that took an image in one tool's output will take it in another's.
    allowed = body.api.requests.attachments_in_outputs or body.items[at].call
    failed = body.items[output].purpose is Purpose.ERROR
    if text_only or failed or not allowed or isinstance(attachment, str):
        return _CANNOT_ATTACH
    return Edit(_ATTACHED, attachment=attachment)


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
