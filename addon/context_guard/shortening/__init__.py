"""Making a request fit: a pure function of its history and a short list of limits.

`walk` goes through the history step by step, and builds a `draft` of what to send. Whenever that
passes a limit, a `plan` takes some of it away with the `passes`, the least harmful first. A longer
history repeats every earlier choice, so the prompt cache holds. Any other history simply gives
another result, so there is nothing that could go stale.

`writing` turns the draft into bytes, with `markers` and a `note` where something has gone. These
offer `handles`, for which `recall` gives the model `pages` of what was removed.

Before any of that, `mending` repairs the items for which a backend has rejected the history.

The memos only make it fast. Each is keyed by all that its values depend on, and bounded in bytes.
"""

from collections.abc import Callable, Sequence

from context_guard.apis.body import Body
from context_guard.core.limits import Limits
from context_guard.core.losses import Loss, Shortened
from context_guard.core.model import Request
from context_guard.shortening.mending import Mender
from context_guard.shortening.recall import Recaller
from context_guard.shortening.walk import Walker
from context_guard.shortening.writing import Writer


class Shortener:
    """Each limit that it is given is on the request's items alone."""

    def __init__(self) -> None:
        self._walker, self._writer, self._recaller = Walker(), Writer(), Recaller()
        self.mender = Mender()

    def shorten(
        self, body: Body, request: Request, limits: Limits
    ) -> tuple[Shortened, Sequence[bytes] | None]:
        """What the request loses, and the history to send unless that is the client's own."""
        shortened, draft = self._walker.walk(request, limits)
        return shortened, self._writer.elements(body, draft) if draft.is_edited else None

    def preview(self, request: Request, limits: Limits) -> Shortened:
        """The same in figures alone, which takes far less time."""
        return self._walker.walk(request, limits)[0]

    def with_pages(
        self, body: Body, read: Callable[[bytes], Body], *, text_only: bool = False
    ) -> tuple[Body, Sequence[Loss]]:
        """The body with an answer to each of the model's recalls, and what it last asked for."""
        return self._recaller.with_pages(body, read, text_only=text_only)
