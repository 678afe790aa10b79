"""Keeping the guard's own notices from doing harm once they are in the client's history."""

from collections.abc import Sequence

from context_guard.core.items import ATTACHMENTS, Item, Part, Purpose, is_reply
from context_guard.shortening.draft import Draft

_SENT_BY_THE_USER = Part.USER, *ATTACHMENTS


def undo_pause(draft: Draft, items: Sequence[Item]) -> None:
    """A message that was paused and then sent again arrives once, as if there were no guard."""
    start = draft.starts[-2]
    if start == draft.end or items[start].purpose is not Purpose.NOTICE or not draft.step:
        return
    reply = [at for at in range(start, draft.end) if is_reply(items[at])]
    again = {item.key for item in items[start : draft.end] if item.part in _SENT_BY_THE_USER}
    before = (at for at in range(draft.starts[-3], start) if at in draft.live)
    paused = [at for at in before if items[at].key in again and not items[at].call]
    # A reference by id would name a reply that the backend has never seen.
    if len(reply) == 1 and (
        items[start].uncuttable or any(items[at].part is Part.USER for at in paused)
    ):
        for at in *paused, start:
            draft.remove(at)
