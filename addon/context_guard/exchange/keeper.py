"""Seeing to it that what the user typed outlives a compaction.

The record is made from the compaction request itself, so it can hold nothing that the user took
back, that the client will resend, or that belongs to another thread.
"""

import re
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from context_guard.apis.body import Body
from context_guard.clients import record, typed
from context_guard.clients.base import Client
from context_guard.clients.typed import Fingerprint, Run
from context_guard.core.items import Part
from context_guard.core.limits import FITS
from context_guard.core.thread import Thread
from context_guard.core.thresholds import RECORD_SHARE, outlives_summary
from context_guard.core.verdict import Verdict
from context_guard.estimate.text import text_tokens

_ASSUMED_WINDOW = 128_000
_MOST_THREADS = 500
_MOST_MESSAGES = 200


class _LastTurn(NamedTuple):
    """What it takes to find a turn's typed messages again in a flattened history."""

    messages: list[Fingerprint]
    record: Fingerprint | None
    """Of the record in its summary. None if it has never been compacted."""
    just_typed: int


class Keeper:
    def __init__(self) -> None:
        self._turns: OrderedDict[tuple[str, ...], _LastTurn] = OrderedDict()

    def on_turn(self, client: Client, body: Body, verdict: Verdict) -> None:
        if not client.flattens:
            return
        messages = [text for at in body.holding(Part.USER) for text in client.typed_in(body, at)]
        summary = client.earlier_summary(body)
        earlier = None if summary is None else Fingerprint.of(record.last_record(summary))
        if len(messages) > _MOST_MESSAGES:
            messages, earlier = messages[-_MOST_MESSAGES:], Fingerprint.of("")
        prints = [*map(Fingerprint.of, messages)]
        self._turns.pop(_key(verdict), None)
        self._turns[_key(verdict)] = _LastTurn(prints, earlier, verdict.request.origin.typed)
        if len(self._turns) > _MOST_THREADS:
            self._turns.popitem(last=False)

    def addition(
        self, client: Client, body: Body, verdict: Verdict, thread: Thread, *, keep_messages: bool
    ) -> Callable[[str], str]:
        """What is to follow a compaction's summary, given that summary."""
        window, scale = _window(verdict), body.sizer.family.scale
        budget = int(RECORD_SHARE * window / scale)
        earlier, later, resent = self._typed(client, body, verdict, thread)
        keeps = keep_messages and not client.keeps_typed
        run = record.fitted(earlier.then(later), budget) if keeps else Run()
        wanted = verdict.asked_for or bool(earlier.messages)
        ending = record.end_of_history(client, body, budget)
        room = (FITS * window - verdict.by_kind.instructions - resent) / scale

        def addition(reply: str) -> str:
            blank = not client.summary_in(reply).strip()
            added = ending if blank else ""
            if run.messages and (wanted or blank):
                added += record.as_text(run)
            if text_tokens(reply) + text_tokens(added) > room and resent:
                added = ""  # The next request would overflow because of it.
            # A record that the model copied or a file forged must never be the last one.
            if keeps and record.OPENING in reply + added and not added.endswith("-record>"):
                added += record.as_text(Run(complete=False))
            return added

        return addition

    def _typed(
        self, client: Client, body: Body, verdict: Verdict, thread: Thread
    ) -> tuple[Run, Run, int]:
        """The messages in an earlier record, those since, and the tokens that will be resent."""
        if not client.flattens:
            summary = client.earlier_summary(body)
            earlier = (
                Run() if summary is None else record.run_in_record(record.last_record(summary))
            )
            withheld = thread.meter.estimate - verdict.estimate - verdict.removed
            awaiting = any(item.key == thread.awaiting != 0 for item in body.items)
            later = typed.run_in(client, body, range(len(body.elements)), awaiting=awaiting)
            # The last message is the client's summary prompt, not the user's.
            if any(map(client.typed, body.last_user_texts[-1:])):
                later = later._replace(messages=later.messages[:-1])
            return earlier, later, max(0, withheld)
        turn, text = self._turns.get(_key(verdict)), "\n".join(body.last_user_texts)
        if turn is None:
            return Run(), Run(complete=False), 0
        later, reached = typed.run_in_flattened(client, client.history_in(text), turn.messages)
        earlier = Run() if turn.record is None else _record_in(text, turn.record)
        return earlier, later, turn.just_typed if reached < len(turn.messages) else 0


def keeps_whole(client: Client, verdict: Verdict, *, keep_messages: bool) -> bool:
    """Whether the message that has just been typed would outlive a compaction word for word."""
    tokens = verdict.request.origin.typed
    if client.keeps_typed:
        return tokens <= client.keeps_typed
    recorded = keep_messages and verdict.request.origin.habits is not None
    return recorded and outlives_summary(tokens, _window(verdict))


def _record_in(text: str, known: Fingerprint) -> Run:
    starts = (match.start() for match in re.finditer(record.OPENING, text))
    start = next((start for start in starts if known.is_at(text, start)), None)
    return record.run_in_record("" if start is None else text[start : start + known.length])


def _key(verdict: Verdict) -> tuple[str, ...]:
    return verdict.request.host, verdict.thread_id, verdict.request.account


def _window(verdict: Verdict) -> int:
    return verdict.window_tokens or _ASSUMED_WINDOW
