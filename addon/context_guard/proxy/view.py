"""The "ctxguard" content view: a flow's meter, what it is made of, and why it was let through."""

from typing import Any

from mitmproxy import contentviews

from context_guard.core.items import MAKEUP_LABELS
from context_guard.proxy.flows import METADATA_KEY
from context_guard.store.ledger import Entry


def register() -> None:
    base = getattr(contentviews, "Contentview", None)  # New in mitmproxy 12.
    if base and "ctxguard" not in contentviews.registry:
        contentviews.add(type("View", (View, base), {})())


class View:
    name = "ctxguard"

    def prettify(self, data: bytes, metadata: Any) -> str:
        record = metadata.flow and metadata.flow.metadata.get(METADATA_KEY)
        return describe(record) if record else "ctxguard did not meter this flow."

    def render_priority(self, data: bytes, metadata: Any) -> float:
        return 0


def describe(record: dict[str, Any]) -> str:
    entry = Entry(**{name: record[name] for name in Entry._fields if name in record})
    meter = f"{entry.tokens:,} tokens"
    window = "unknown, so no threshold applies"
    if entry.window and entry.percent is not None:
        meter = f"{bar(entry.percent / 100)} {entry.percent:.1f}%  {meter}"
        window = f"{entry.window:,} tokens, source: {entry.window_source}"
    usage = (
        f"{entry.input_tokens:,} in, {entry.output_tokens:,} out" if entry.input_tokens else "none"
    )
    rows = {
        "Meter": meter,
        "Level": f"{entry.level} (soft {entry.soft_percent:g}%, hard {entry.hard_percent:g}%)",
        "Decision": f"{entry.action}: {entry.reason}",
        **({"Shortened": f"by {entry.shortened:,} tokens"} if entry.shortened else {}),
        "Window": window,
        "Usage": usage,
        "Request": f"{entry.client} {entry.kind} to {entry.model}",
        "Thread": entry.thread,
    }
    total = entry.makeup.total or 1
    parts = zip(MAKEUP_LABELS, entry.makeup, strict=True)
    return "\n".join(
        [
            *(f"{name:10}{text}" for name, text in rows.items()),
            "",
            "Made of (estimated tokens)",
            *(f"{label:24}{bar(tokens / total)} {tokens:>9,}" for label, tokens in parts),
        ]
    )


def bar(share: float, width: int = 30) -> str:
    return ("█" * round(width * min(share, 1))).ljust(width, "░")
