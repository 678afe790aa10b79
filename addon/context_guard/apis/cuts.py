"""Carrying out changes on content, and telling the model what it has lost."""

from collections.abc import Callable, Sequence
from typing import Any

from context_guard.apis.sizer import is_image, texts
from context_guard.apis.wire import dump
from context_guard.core.items import DROP, Changes, Item, Part
from context_guard.estimate.text import text_tokens

NO_IMAGE = "[ctxguard removed an image here]"
REMOVED = "[removed by ctxguard]"

_MARKER_AND_FRAMING = 75


def changed_content(content: Any, items: Sequence[Item], changes: Changes, text_type: str) -> Any:
    """`items` are those that `Sizer.content` made of it."""
    text, *media = items
    if keep := changes.get(text.key):
        cut = shorter("\n".join(texts(content)), text, keep)
        if isinstance(content, str):
            return cut
        marks = {k: v for piece in content if "text" in piece for k, v in piece.items()}
        joined = marks | {"type": text_type, "text": cut}
        content = [joined, *(piece for piece in content if "text" not in piece)]
    if not media:
        return content
    images = (item for item in media if item.part is Part.IMAGE)
    return [
        marker(NO_IMAGE, text_type, piece)
        if is_image(piece) and changes.get(next(images).key) == DROP
        else piece
        for piece in content
    ]


def marker(text: str, text_type: str, replaced: dict[str, Any]) -> dict[str, Any]:
    cache_mark = {key: replaced[key] for key in replaced.keys() & {"cache_control"}}
    return {"type": text_type, "text": text, **cache_mark}


def shorter(text: str, item: Item, keep: int, wrap: Callable[[str], str] = str) -> str:
    return without_middle(text, keep / item.tokens, item.tokens, item.bytes, wrap)


def changed_arguments(arguments: str, item: Item, keep: int) -> str:
    """Some servers parse a call's arguments, so they have to stay JSON."""
    return shorter(arguments, item, keep, lambda text: dump({"shortened": text}).decode())


def without_middle(
    text: str, share: float, tokens: int, size: int, wrap: Callable[[str], str] = str
) -> str:
    """At most that share of an item's `tokens` and of its `size` in bytes, marker included."""
    share, bare = max(0, share - _MARKER_AND_FRAMING / tokens), wrap(_cut(text, 0))
    token_room = share * text_tokens(text) + text_tokens(bare)
    byte_room = share * size + len(dump(bare))
    length = int(share * len(text))
    while True:
        cut = wrap(_cut(text, length))
        excess = max(text_tokens(cut) / token_room, len(dump(cut)) / byte_room)
        if excess <= 1 or not length:
            return cut
        length = int(0.98 * length / excess)


def _cut(text: str, length: int) -> str:
    head, tail = text[: length // 2], text[len(text) - length // 2 :]
    cut = len(text) - len(head) - len(tail)
    return f"{head}\n[ctxguard cut {cut:,} characters here to fit the context window]\n{tail}"
