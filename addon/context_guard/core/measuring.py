"""Measuring a request: from what it holds and what its thread remembers, to a first verdict."""

from itertools import chain
from types import MappingProxyType

from msgspec.structs import replace

from context_guard.core import shortening
from context_guard.core.changes import Changes, as_sent
from context_guard.core.items import TokensByKind, totals
from context_guard.core.model import Kind, Request, Sender, Unit
from context_guard.core.thread import Thread
from context_guard.core.thresholds import Mode, Thresholds
from context_guard.core.verdict import Stored, Verdict
from context_guard.core.windows import Window


def measure(
    request: Request,
    thread: Thread,
    stored: Stored | None,
    thresholds: Thresholds,
    window: Window | None,
    now: float,
) -> Verdict:
    if request.origin.rescued and thresholds.mode is Mode.AUTO:
        thresholds = thresholds._replace(mode=Mode.RESCUE)
    lessons = thread.lessons_of(request.account)
    lessons.on_request(request)
    falls_back = lessons.falls_back and thresholds.mode is not Mode.RESCUE
    sender = Sender.ANONYMOUS if falls_back else _sender(request, thread)
    keeps_tools = request.has_tools or (request.stores_preamble and request.parent is not None)
    lost_tools = sender is not Sender.AGENT and thread.had_tools and not keeps_tools
    at = thread.touch(now)

    # What the client sent, together with what the server holds of a chain.
    stored = stored or (thread.stored if request.parent else Stored())
    preamble = sum(totals(request.preamble))
    if request.stores_preamble:
        stored = stored if request.parent else Stored(by_kind=TokensByKind(instructions=preamble))
        preamble = 0
    if request.parent and not stored.first_reply:
        request = replace(request, origin=replace(request.origin, too_short_to_compact=False))
    history = stored.by_kind.plus(TokensByKind.of(request.items))
    whole = history.total + preamble
    if request.kind is Kind.TURN:
        thread.on_turn(request, history, None if stored.guessed else whole + stored.removed)

    # What goes upstream, after the changes that earlier refusals made necessary.
    if migrated := lessons.take_by_content(request):
        lessons.keep_changes(request, shortening.completed(request, migrated))
    attempt = lessons.attempt_at(request)
    forbidden = not may_edit(request, thresholds) or attempt.unedited or falls_back
    changes = Changes() if forbidden else lessons.changes_for(request)
    sent = as_sent(request.items, request.places, changes)
    history = stored.by_kind.plus(TokensByKind.of(sent)) if changes else history
    tokens = estimate = history.total + preamble
    if request.kind is Kind.TURN or thread.meter.describes(estimate):
        tokens = thread.meter.size(estimate, history.reasoning * request.judged_whole)
    tokens = max(tokens, round(attempt.scale * estimate))

    limits = {
        unit: limit
        for unit, limit in {**lessons.limits, **attempt.limits}.items()
        if not falls_back and (request.kind is Kind.COMPACTION or not limit.compactions_only)
    }
    refused = Unit.TOKENS in limits and limits[Unit.TOKENS].pending
    by_tool = replace(stored.by_tool, largest=thread.by_tool.largest)
    return Verdict(
        request=request,
        thread_id=thread.id,
        sender=sender,
        thresholds=thresholds,
        at=at,
        window=window,
        stored=stored,
        limits=MappingProxyType(limits),
        attempt=attempt,
        may_be_edited=not forbidden,
        may_be_compaction=request.origin.may_be_compaction or lost_tools,
        changes=changes,
        sent=tuple(sent),
        history=history,
        preamble=preamble,
        by_tool=by_tool.plus(chain(request.preamble, sent)),
        sent_tokens=tokens,
        measured_tokens=tokens,
        meter_tokens=max(tokens, window.tokens) if window and refused else tokens,
        removed=whole - estimate,
    )


def may_edit(request: Request, thresholds: Thresholds) -> bool:
    return thresholds.mode is not Mode.WARN and not request.signed


def _sender(request: Request, thread: Thread) -> Sender:
    origin = request.origin
    if origin.habits:
        return Sender.AGENT
    continues = request.parent or (origin.hint and thread.seen_at)
    # An SDK chains and adds cache keys by itself, so an agent built on one has asked for nothing.
    wants_notices = origin.hint_is_id or not (origin.automated or thread.had_tools)
    return Sender.DECLARED if origin.thread or (continues and wants_notices) else Sender.ANONYMOUS
