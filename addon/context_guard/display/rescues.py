"""The words for a limit that was met and for what it cost. Every view uses these."""

from collections import Counter

from context_guard.core.limits import FITS
from context_guard.core.losses import RECALLS, Excess, Loss
from context_guard.core.mends import Defect
from context_guard.core.model import Unit
from context_guard.core.windows import Source
from context_guard.display.words import counted, rounded
from context_guard.store.ledger import Entry

_SUBJECTS = {
    "output": "a tool's output",
    "user": "a user message",
    "assistant": "a reply",
    "call": "a call's arguments",
    "image": "an image",
    "file": "a file",
}
_MENDS: dict[str, str] = {
    Defect.SURROGATE: "replaced half of a character",
    Defect.BROKEN_IMAGE: "retyped or replaced a broken image",
    Defect.NEW_IMAGE: "replaced the newest images with a marker",
    Defect.ANY_IMAGE: "replaced every image with a marker",
    Defect.REASONING: "dropped the reasoning",
    Defect.ARGUMENTS: "wrapped arguments that are not JSON",
    Defect.BLANK: "dropped blank text",
    Defect.PAIRING: "gave each call a result, and quoted any result with no call",
    Defect.IDS: "renamed or dropped ids",
    Defect.NO_REASONING: "added a placeholder for reasoning",
    Defect.NO_SIGNATURE: "added Google's placeholder for a signature",
}
_WINDOW_TOO_LARGE_BELOW = 0.95


def over(excess: Excess) -> str:
    if excess.on == Unit.STALE_REASONING:
        return "its reasoning no longer matched the shortened history"
    name = "budget" if excess.budget else "limit"
    if excess.limit and FITS * excess.limit <= excess.size < excess.limit:
        return f"it had {excess.size:,} {excess.on}, too close to the {name} of {excess.limit:,}"
    limit = f"the {name} is {excess.limit:,}" if excess.limit else "the limit was not stated"
    return f"it had {excess.size:,} {excess.on}, and {limit}"


def window_hint(entry: Entry) -> str:
    """Empty unless the backend refused a request that the user's own window has room for."""
    excess, window = entry.explained.excess, entry.window
    if not (excess and window and entry.window_source == Source.OVERRIDE):
        return ""
    too_large = excess.on == Unit.TOKENS and excess.size < _WINDOW_TOO_LARGE_BELOW * window
    return f". The window that you set ({window:,}) is too large" if too_large else ""


def lines(entry: Entry) -> list[str]:
    details = entry.explained
    more = [f"and {details.more_losses:,} more"] if details.more_losses else []
    return [*map(line, details.losses), *more]


def line(loss: Loss) -> str:
    if loss.what == "mended":
        return f"{_MENDS.get(loss.kind, loss.kind)} ({_steps(loss)})"
    if loss.what == "lowered":
        return f"lowered the limit on the reply from {loss.of_tokens:,} to {loss.tokens:,} tokens"
    if loss.what in RECALLS:
        return _recall(loss)
    if loss.what == "cut":
        taken, whole = rounded(loss.tokens), rounded(loss.of_tokens)
        share = "nearly all" if taken == whole else taken
        return f"cut the middle of {_subject(loss)}: {share} of {whole} tokens"
    return f"{loss.what} {_subject(loss)}: {rounded(loss.tokens)} tokens"


def deed(entry: Entry) -> str:
    """What one shortening took, in the unit that it was for."""
    details = entry.explained
    dropped = Counter(loss.kind for loss in details.losses if loss.what == "dropped")
    if details.losses and dropped["image"] + dropped["file"] == len(details.losses):
        return f"dropped {' and '.join(counted(count, kind) for kind, count in dropped.items())}"
    return "shortened the request" + (f" by {details.taken:,} tokens" if details.taken > 0 else "")


def _recall(loss: Loss) -> str:
    if loss.what == "found":
        return f"the model searched, and got {counted(loss.tokens, 'passage')} of {_subject(loss)}"
    if loss.what == "not found":
        return f"the model searched {_subject(loss)}, and nothing matched"
    if loss.what == "not recalled":
        return "the model asked for something that could not be given back"
    part = "" if loss.kind in ("image", "file") else "part of "
    return f"the model recalled {part}{_subject(loss)}"


def _subject(loss: Loss) -> str:
    if loss.kind == "steps":
        return _steps(loss)
    name = _SUBJECTS.get(loss.kind, loss.kind)
    if loss.tool:
        name = f"`{loss.tool}`" if loss.kind == "output" else f"{name} of `{loss.tool}`"
    return f"{name} ({_steps(loss)})"


def _steps(loss: Loss) -> str:
    first, last = loss.first_step, loss.last_step
    if not last:
        return "before the first step"
    return f"step {first:,}" if first == last else f"steps {first:,}\N{EN DASH}{last:,}"
