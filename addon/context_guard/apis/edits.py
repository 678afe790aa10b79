"""What an API is asked to do to one item, and the parts of that which all APIs share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from context_guard.apis.sizer import CACHE_MARKS, is_attachment, texts
from context_guard.apis.wire import Json

REMOVED = "[removed by ctxguard]"
NOT_KEPT = "(not kept)"
"""Stands for reasoning that the client did not send back."""

Content = str | Json
"""An item's text, or the whole part if it is an image or a file."""


class Edit(NamedTuple):
    """An edit with no field set only cuts the item's ties to others."""

    text: str | None = None
    """The item's new text. For an image or a file, the marker that takes its place."""
    omit: bool = False
    attachment: Json | None = None
    """An image or a file to add to a tool's output."""


Edits = Sequence[Edit | None]
"""One for each item of an element. None leaves that item alone."""


def contents_of(content: Any) -> list[Content]:
    """In the order in which `Sizer.content` makes items: all the text, then each attachment."""
    pieces = content if isinstance(content, list) else []
    return ["\n".join(texts(content)), *filter(is_attachment, pieces)]


def edited_content(content: Any, edits: Edits, text_type: str) -> Any:
    """A message's content, given as a string or as parts, with an edit for each of its items."""
    text, media = edits[0] and edits[0].text, iter(edits[1:])
    added = [edits[0].attachment] if edits[0] and edits[0].attachment else []
    if not isinstance(content, list):
        content = content if text is None else text
        return [text_part(content, text_type, {}), *added] if added else content
    spread, pieces = iter(_spread(text, texts(content))), []
    for piece in content:
        edit = next(media) if is_attachment(piece) else None
        new = next(spread) if isinstance(piece.get("text"), str) else edit and edit.text
        if new != "":
            pieces.append(text_part(new, text_type, piece) if new else piece)
    return [*(text_part(new, text_type, {}) for new in spread if new), *pieces, *added]


def _spread(text: str | None, old: list[str]) -> list[str | None]:
    """The new text over the parts that held the old. None leaves a part as it is, in its place."""
    if text is None:
        return [None] * len(old)
    first, end = 0, len(old)
    while end - first > 1 and text.startswith(f"{old[first]}\n"):
        text, first = text[len(old[first]) + 1 :], first + 1
    while end - first > 1 and text.endswith(f"\n{old[end - 1]}"):
        text, end = text[: -len(old[end - 1]) - 1], end - 1
    return [*[None] * first, *[""] * (end - first - 1), text, *[None] * (len(old) - end)]


def text_part(text: str, text_type: str, replaced: Json) -> Json:
    """It takes over the cache mark of the part that it replaces, or the cache would be lost."""
    cache_mark = {key: replaced[key] for key in replaced.keys() & CACHE_MARKS}
    return {"type": text_type, "text": text, **cache_mark}


def with_neighbours_joined(
    elements: Iterable[Json], may_join: Callable[[Json, Json], bool], field: str
) -> list[Json]:
    """Joins each element to the one before it where `may_join` says so."""
    joined: list[Json] = []
    for element in elements:
        if joined and may_join(joined[-1], element):
            both = _concatenated(joined[-1].get(field) or [], element.get(field) or [])
            joined[-1] = joined[-1] | element | {field: both}
        else:
            joined.append(element)
    return joined


def _concatenated(*contents: Any) -> Any:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    lists = ([text_part(one, "text", {})] if isinstance(one, str) else one for one in contents)
    return [part for parts in lists for part in parts]
