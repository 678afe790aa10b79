"""What an API is asked to do to one item, and the parts of that which all APIs share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from context_guard.apis.sizer import is_attachment, texts
from context_guard.apis.wire import Json

NO_IMAGE = "[ctxguard removed an image here]"
REMOVED = "[removed by ctxguard]"

Content = str | Json
"""An item's text, or the whole part if it is an image or a file."""


class Edit(NamedTuple):
    """An edit with neither field set only cuts the item's ties to others."""

    text: str | None = None
    """The item's new text. For an image or a file, the marker that takes its place."""
    omit: bool = False


Edits = Sequence[Edit | None]
"""One for each item of an element. None leaves that item alone."""


def contents_of(content: Any) -> list[Content]:
    """In the order in which `Sizer.content` makes items: all the text, then each attachment."""
    pieces = content if isinstance(content, list) else []
    return ["\n".join(texts(content)), *filter(is_attachment, pieces)]


def edited_content(content: Any, edits: Edits, text_type: str) -> Any:
    """A message's content, given as a string or as parts, with an edit for each of its items."""
    text, media = edits[0] and edits[0].text, iter(edits[1:])
    if not isinstance(content, list):
        return content if text is None else text
    pieces = [
        text_part(edit.text, text_type, piece) if edit and edit.text else piece
        for piece, edit in ((p, next(media) if is_attachment(p) else None) for p in content)
        if text is None or "text" not in piece
    ]
    last_text: Json = next((piece for piece in reversed(content) if "text" in piece), {})
    return pieces if text is None else [text_part(text, text_type, last_text), *pieces]


def text_part(text: str, text_type: str, replaced: Json) -> Json:
    """It takes over the cache mark of the part that it replaces, or the cache would be lost."""
    cache_mark = {key: replaced[key] for key in replaced.keys() & {"cache_control"}}
    return {"type": text_type, "text": text, **cache_mark}


def without_middle(text: str, keep: int) -> str:
    if keep >= len(text):
        return text
    head, tail = text[: keep // 2], text[len(text) - keep // 2 :]
    cut = len(text) - len(head) - len(tail)
    return f"{head}\n[ctxguard cut {cut:,} characters here to fit the context window]\n{tail}"
