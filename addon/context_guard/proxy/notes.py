"""What the guard writes on a flow: a mark, a comment, and plain data for filters and the view."""

import re
from collections import Counter
from typing import Any

from mitmproxy import http
from mitmproxy.utils.emoji import emoji

from context_guard.apis import wire
from context_guard.clients import notices
from context_guard.core.losses import RECALLS
from context_guard.core.model import Kind
from context_guard.core.thresholds import Action, Level
from context_guard.core.verdict import Verdict
from context_guard.display import rescues, story
from context_guard.display.words import DEEDS, counted, percent, rounded
from context_guard.exchange.exchange import Exchange

METADATA_KEY = "ctxguard"

_OWN_COMMENT = re.compile(r"(?:\S+ )?ctxguard: ")
_LONGEST_ARGUMENTS, _LONGEST_ERROR = 200, 2000
_MOST_TURNS = 100
_NEWS = {
    "found": "recalled by search",
    "not found": "recalled nothing",
    "not recalled": "recalled nothing",
}
_SIDE, _UNKNOWN, _HELD = ":white_circle:", ":grey_question:", ":stop_sign:"
_REFUSED = ":no_entry:"
_SHORTENED = ":stop_sign_scissors:"
"""A name of our own, so that `~marker stop_sign` finds every intervention."""
_LEVELS = {
    Level.OK: ":green_circle:",
    Level.SOFT: ":yellow_circle:",
    Level.HARD: ":large_orange_diamond:",
}
_MARKS = (
    "",
    _SIDE,
    _LEVELS[Level.OK],
    _UNKNOWN,
    _LEVELS[Level.SOFT],
    _LEVELS[Level.HARD],
    _REFUSED,
    _SHORTENED,
    _HELD,
)
"""From the mildest to the gravest."""


def register_marks() -> None:
    emoji[_SHORTENED] = emoji[":scissors:"]


def annotate(flow: http.HTTPFlow, exchange: Exchange) -> None:
    _write(flow, _mark(exchange.verdict), _comment(exchange), _record(exchange))


def erase(flow: http.HTTPFlow) -> None:
    if flow.metadata.get(METADATA_KEY):
        _write(flow, "", "", {})
        del flow.metadata[METADATA_KEY]


class SocketNotes:
    """One flow carries many turns. It keeps the worst of them, and the counts."""

    def __init__(self) -> None:
        self._mark, self._level = "", Level.OK
        self._turns: list[dict[str, Any]] = []
        self._deeds: Counter[str] = Counter()
        self._requests = 0
        self._latest: tuple[str, dict[str, Any]] | None = None

    def annotate(self, flow: http.HTTPFlow, exchange: Exchange) -> None:
        verdict, entry = exchange.verdict, exchange.entry
        self._mark = max(self._mark, _mark(verdict), key=_MARKS.index)
        if entry.kind != Kind.SIDE:
            self._level = max(self._level, verdict.level, key=[*Level].index)
        if entry.kind != Kind.SIDE or self._latest is None:
            before, record = self._latest[1] if self._latest else {}, _record(exchange)
            # The last rescue stays in view, whatever turns follow it.
            kept = {key: before[key] for key in ("losses", "backend_error") if before.get(key)}
            self._latest = (
                _comment(exchange),
                record | {k: v for k, v in kept.items() if not record[k]},
            )
        if exchange.done:
            self._count(exchange)
        comment, record = self._latest
        if self._deeds:
            done = ", ".join(f"{deed} {count}" for deed, count in self._deeds.items())
            comment = f"{done} in {counted(self._requests, 'request')}; last {comment}"
        counts = {"requests": self._requests, **self._deeds}
        whole = {"level": self._level.value, "counts": counts, "turns": self._turns.copy()}
        _write(flow, self._mark, comment, record | whole)

    def _count(self, exchange: Exchange) -> None:
        entry = exchange.entry
        self._requests += 1
        changes = {loss.what for loss in entry.explained.losses}
        deeds = {
            DEEDS[entry.action].short: entry.action != Action.FORWARD,
            "refused": entry.outcome == "overflow",
            "compacted": entry.is_compaction,
            "folded": "folded" in changes,
            "recalled": not changes.isdisjoint(RECALLS),
        }
        self._deeds.update(deed for deed, done in deeds.items() if done)
        self._turns.append(entry._asdict())
        if len(self._turns) > _MOST_TURNS:
            routine = (at for at, turn in enumerate(self._turns[:-1]) if _is_routine(turn))
            del self._turns[next(routine, 0)]


def _is_routine(turn: dict[str, Any]) -> bool:
    return (turn["action"], turn["outcome"]) == ("forward", "ok") and turn["kind"] != "compaction"


def _write(flow: http.HTTPFlow, mark: str, comment: str, record: dict[str, Any]) -> None:
    """A mark or a comment that the user made stays."""
    flow.metadata[METADATA_KEY] = record
    if not flow.comment or _OWN_COMMENT.match(flow.comment):
        # The size comes first, since the flow list has room for only a few characters.
        flow.comment = comment and f"{_size(record)} ctxguard: {comment}"
    if flow.marked in _MARKS:
        flow.marked = mark


def _record(exchange: Exchange) -> dict[str, Any]:
    """Unlike the store, a flow holds its request anyway, so this may quote from the traffic."""
    calls = [
        [rescues.line(loss), wire.label(exchange.arguments_behind(loss), _LONGEST_ARGUMENTS)]
        for loss in exchange.entry.explained.losses
    ]
    turned_down = exchange.verdict.refusal or exchange.verdict.rejection
    error = exchange.backend_error[:_LONGEST_ERROR] if turned_down else b""
    return {
        **exchange.entry._asdict(),
        **story.story(exchange.verdict.by_tool, exchange.overview.events),
        "overview": exchange.overview.lines(),
        "losses": calls,
        "backend_error": wire.label(
            " ".join(error.decode(errors="replace").split()), _LONGEST_ERROR
        ),
    }


def _size(record: dict[str, Any]) -> str:
    tokens, window = record["tokens"], record["window"]
    return percent(tokens, window) if window else rounded(tokens)


def _comment(exchange: Exchange) -> str:
    verdict = exchange.verdict
    action, reason = verdict.decision.action, verdict.why
    deed = DEEDS[action].short
    if verdict.refusal and verdict.excess:
        deed = f"{deed}, and refused" if action is Action.FORWARD else f"{deed} after a refusal"
        reason = f"{rescues.over(verdict.excess)}; {reason}"
    # What is new comes first, so that these rows stand out and can be filtered for.
    news = (_NEWS.get(loss.what, loss.what) for loss in exchange.entry.explained.losses)
    hidden = [f"{rounded(verdict.hidden)} hidden"] if verdict.hidden > 0 else []
    deed = ", ".join([*dict.fromkeys(news), deed, *hidden])
    advice = "" if verdict.window else f". {notices.how_to_set_window(verdict.request.model)}"
    return f"{deed}: {notices.gauge(verdict)}; {reason}{advice}"


def _mark(verdict: Verdict) -> str:
    if verdict.request.kind is Kind.SIDE:
        return _SIDE
    if verdict.decision.action is not Action.FORWARD:
        return _HELD
    if verdict.refusal or verdict.rejection:
        return _REFUSED
    if verdict.is_edited or verdict.trial:
        return _SHORTENED
    return _UNKNOWN if not verdict.window and verdict.level is Level.OK else _LEVELS[verdict.level]
