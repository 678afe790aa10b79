"""The smallest pieces. `ctxguard line` loads these, so they import next to nothing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from context_guard.core.thresholds import BUDGETED, MENDED, SHORTENED, Action


class Deed(NamedTuple):
    short: str
    long: str


DEEDS: dict[str, Deed] = {
    Action.FORWARD: Deed("forwarded", "forwarded"),
    Action.PAUSE: Deed("paused", "paused"),
    Action.COMPACT: Deed("cued to compact", "asked the client to compact"),
    Action.OVERFLOW: Deed("gave up", "gave up with a notice"),
    Action.REWORD: Deed("reworded", "reworded a refusal"),
    Action.RETRY: Deed("told to retry", "asked the client to retry"),
    SHORTENED: Deed("shortened", "shortened the request"),
    BUDGETED: Deed("held to budget", "shortened the request"),
    MENDED: Deed("mended", "mended the history"),
}


def bar(share: float, width: int = 30) -> str:
    return ("█" * round(width * min(share, 1))).ljust(width, "░")


def rounded(tokens: float) -> str:
    if tokens < 1000:
        return f"{tokens:.0f}"
    return f"{tokens / 1000:.0f}k" if tokens < 999_500 else f"{tokens / 1e6:.3g}M"


def threshold(percent: float, tokens: int | None) -> str:
    return f"{percent:g}%" + (f" or {tokens:,} tokens" if tokens else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(tokens: int, window: int) -> str:
    """Rounded down, so that no threshold looks reached before it is."""
    return f"{100 * tokens // window}%"


def hidden_in(row: Mapping[str, Any]) -> int:
    """After the last row of a thread in the ledger. A summary has taken the place of it all."""
    compacted = row["kind"] == "compaction" and row["outcome"] == "ok"
    return 0 if compacted else int(row.get("shortened", 0))
