"""The "ctxguard" content view: a flow's meter, the decision, and its thread's story."""

import textwrap
from collections.abc import Iterator
from typing import Any, cast

from mitmproxy import contentviews

from context_guard.clients.notices import how_to_set_window
from context_guard.core.thresholds import SHORTENED
from context_guard.core.tools import TokensByTool
from context_guard.display import rescues, story
from context_guard.display.words import DEEDS, bar, percent, threshold
from context_guard.proxy.notes import METADATA_KEY
from context_guard.store.ledger import Entry

_COLUMNS = 86
_NO_STORY = story.story(TokensByTool(), ())
"""For a flow that an earlier release saved."""


def register() -> None:
    base = getattr(contentviews, "Contentview", None)  # New in mitmproxy 12.
    if base and "ctxguard" not in contentviews.registry:
        contentviews.add(type("View", (View, base), {})())


class View:
    name = "ctxguard"

    def prettify(self, data: bytes, metadata: Any) -> str:
        flow, frame = metadata.flow, metadata.websocket_message
        if frame and frame is not flow.websocket.messages[0]:
            return ""  # mitmweb asks for each frame, and the first tells it all.
        record = flow and flow.metadata.get(METADATA_KEY)
        if not record:
            return "ctxguard did not meter this flow."
        return "\n".join(map(_wrapped, "\n".join(describe(record)).splitlines()))

    def render_priority(self, data: bytes, metadata: Any) -> float:
        return 0


def describe(record: dict[str, Any]) -> Iterator[str]:
    entry = _entry(record)
    if overview := record.get("overview"):
        yield "\n".join([*overview, ""])
    if turns := record.get("turns"):
        yield f"Turns on this socket ({len(turns)} of {record['counts']['requests']})"
        yield from map(_turn, map(_entry, turns))
        yield "\nThe latest"
    yield from (f"{name:10}{text}" for name, text in _facts(entry).items())
    if error := record.get("backend_error"):
        yield f"\nThe backend's own error\n  {error}"
    if losses := record.get("losses"):
        yield "\nLost or recalled, with each call's arguments"
        yield from (f"  {loss}  {arguments}".rstrip() for loss, arguments in losses)
    yield ""
    yield from story.as_text(entry.by_kind, cast(story.Story, {**_NO_STORY, **record}))


def _wrapped(line: str) -> str:
    """mitmweb lets a long line run off the edge of its pane."""
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    return textwrap.fill(line, _COLUMNS, subsequent_indent=indent, break_on_hyphens=False)


def _entry(record: dict[str, Any]) -> Entry:
    return Entry(**{name: record[name] for name in Entry._fields if name in record})


def _turn(entry: Entry) -> str:
    full = percent(entry.tokens, entry.window) if entry.window else ""
    told = story.event(entry)
    what = story.sentence(told) if told else f"{DEEDS[entry.action].short} {entry.kind}"
    return f"  {story.clock(entry.at)[-8:]} {entry.tokens:>9,} {full:>4} {entry.level:4}  {what}"


def _facts(entry: Entry) -> dict[str, str]:
    meter, window = f"{entry.tokens:,} tokens", f"unknown. {how_to_set_window(entry.model)}"
    if entry.window and entry.percent is not None:
        meter = f"{bar(entry.percent / 100, 20)} {entry.percent:.1f}%  {meter}"
        window = f"{entry.window:,} tokens, source: {entry.window_source}"
    used = entry.input_tokens and f"{entry.input_tokens:,} in, {entry.output_tokens:,} out"
    excess = entry.explained.excess
    soft = threshold(entry.soft_percent, entry.soft_tokens)
    hard = threshold(entry.hard_percent, entry.hard_tokens)
    return {
        "Meter": meter,
        "Level": f"{entry.thresholds.level(entry.tokens, entry.window)} (soft {soft}, hard {hard})",
        "Decision": f"{'shorten' if entry.action == SHORTENED else entry.action}: {entry.reason}",
        **({"Limit": rescues.over(excess) + rescues.window_hint(entry)} if excess else {}),
        **({"Hidden": f"{entry.shortened:,} tokens"} if entry.shortened else {}),
        "Window": window,
        "Usage": used or "none",
        "Request": f"{entry.client} {entry.kind} to {entry.model}",
        "Thread": entry.thread,
    }
