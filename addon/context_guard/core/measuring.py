"""Measuring a request: as the client sent it, and again with what is left once it is shortened."""

from collections.abc import Sequence

from msgspec.structs import replace

from context_guard.core.attempts import Attempt
from context_guard.core.items import Item, TokensByKind, totals
from context_guard.core.limits import FITS, Limit, Limits, Reach, least_output
from context_guard.core.losses import Excess, Loss, Shortened
from context_guard.core.model import Kind, Request, Sender, Unit
from context_guard.core.thread import Thread
from context_guard.core.thresholds import Mode, Thresholds
from context_guard.core.verdict import Stored, Verdict
from context_guard.core.windows import Window

_INPUT_MARGIN = 1.02
"""The input may be a little larger than the meter says."""
_MOST_DROPS = 2
_FITS_AFTER_DROPS = 0.6


def measure(
    request: Request,
    thread: Thread,
    stored: Stored | None,
    attempt: Attempt,
    thresholds: Thresholds,
    window: Window | None,
    now: float,
) -> Verdict:
    """What the client sent, together with what the server holds of a chain."""
    if request.origin.rescued and thresholds.mode is Mode.AUTO:
        thresholds = thresholds._replace(mode=Mode.RESCUE)
    lessons = thread.lessons_of(request)
    falls_back = lessons.falls_back and thresholds.mode is not Mode.RESCUE
    sender = Sender.ANONYMOUS if falls_back else _sender(request, thread)
    keeps_tools = request.has_tools or (request.stores_preamble and request.parent is not None)
    lost_tools = sender is not Sender.AGENT and thread.had_tools and not keeps_tools
    at = thread.touch(now)

    stored = stored or (thread.stored if request.parent else Stored())
    preamble = sum(totals(request.preamble))
    if request.stores_preamble:
        stored = stored if request.parent else Stored(by_kind=TokensByKind(instructions=preamble))
        preamble = 0
    if request.parent and not stored.first_reply:
        request = replace(request, origin=replace(request.origin, too_short_to_compact=False))
    history = stored.by_kind.plus(TokensByKind.of(request.items))
    if request.kind is Kind.TURN:
        whole = history.total + preamble + stored.removed + (request.mended or 0)
        thread.on_turn(request, history, None if stored.guessed else whole)

    given_up = falls_back or (thread.progress.loops and sender is not Sender.AGENT)
    return Verdict(
        request=request,
        thread_id=thread.id,
        sender=sender,
        thresholds=thresholds,
        at=at,
        window=window,
        stored=stored,
        limits=() if falls_back else lessons.in_force(attempt),
        tested=attempt.tested,
        budgeted=lessons.budget.limits if lessons.budget.tokens == thresholds.budget else (),
        attempt=attempt,
        may_be_edited=may_edit(request, thresholds) and not (attempt.unedited or given_up),
        may_be_compaction=request.origin.may_be_compaction or lost_tools,
        sent=request.items,
        history=history,
        preamble=preamble,
        by_tool=thread.by_tool,
        removed=request.mended or 0,
        rescued=stored.rescued or request.mended is not None,
    )


def may_edit(request: Request, thresholds: Thresholds) -> bool:
    return thresholds.mode is not Mode.WARN and not request.signed


def as_it_stands(verdict: Verdict, thread: Thread, shortened: Shortened) -> Verdict:
    """Without what its earlier steps have lost. The policy goes by this size."""
    lacks = shortened.lacks if shortened.lacks.steps else verdict.stored.lacks
    standing = _with_items(replace(verdict, step=shortened.step, lacks=lacks), shortened.standing)
    return _metered(standing, thread)


def as_sent(standing: Verdict, thread: Thread, shortened: Shortened) -> Verdict:
    verdict, over, lost = standing, [*shortened.outgrown], [*shortened.losses]
    # A test leaves limits out, and a budget may bring in the first.
    if shortened.standing is not standing.sent or shortened.step != standing.step:
        figures = {name: getattr(standing, name) for name in ("measured_tokens", "meter_tokens")}
        verdict = replace(as_it_stands(standing, thread, shortened), **figures)
    shorter = _with_items(verdict, shortened.sent) if lost else verdict
    tokens = round(verdict.sent_tokens * shorter.estimate / max(verdict.estimate, 1))
    shorter, asked = replace(shorter, sent_tokens=tokens), verdict.request.max_output
    if total := limit_on_reply(shorter):
        lower = max(total.size - round(_INPUT_MARGIN * tokens), least_output(total.size, asked))
        if lower < asked:
            shorter, over = replace(shorter, max_output=lower), over if lost else [total]
            lost.append(Loss("lowered", "reply", "", 0, 0, lower, asked))
    if shorter.is_edited and any(limit.reach > Reach.BUDGET for limit in verdict.limits):
        shorter = replace(shorter, rescued=True)
    if not lost:
        return shorter
    unit, for_budget = over[0].unit, over[0].reach is Reach.BUDGET
    excess = Excess(str(unit), over[0].stated, verdict.size_in(unit), for_budget)
    return replace(shorter, newly_shortened=True, excess=excess, losses=tuple(lost))


def limit_on_reply(verdict: Verdict) -> Limit | None:
    """One that counts the output asked for, and that the request is over."""
    totals = (one for one in verdict.limits if one.unit is Unit.OUTPUT and verdict.is_shortenable)
    return next((one for one in reversed([*totals]) if verdict.size_in(one.unit) > one.size), None)


def limits_of_a_compaction(verdict: Verdict, thread: Thread) -> Limits:
    """It has to get through, so it does not wait to be refused."""
    progress, window = thread.progress, verdict.window
    limits = [Limit(Unit.TOKENS, progress.dropped - 1, fits=_FITS_AFTER_DROPS)]
    limits = limits if progress.drops >= _MOST_DROPS else []
    # A window that leaves room for the whole reply does not bind once the reply may be less.
    if window and not any(limit.unit is Unit.OUTPUT for limit in verdict.limits):
        most = Limit(Unit.TOKENS, verdict.estimated(window.tokens), fits=FITS, stated=window.tokens)
        # A published window may be wrong, so only a refusal justifies losing text.
        if window.enforced and verdict.estimate > most.size:
            limits.append(most)
        elif verdict.estimate > FITS * most.size:
            limits.append(most._replace(size=int(FITS * most.size), fits=1, reach=Reach.REASONING))
    return tuple(limits)


def _with_items(verdict: Verdict, items: Sequence[Item]) -> Verdict:
    request, stored, history = verdict.request, verdict.stored, verdict.history
    if items is not verdict.sent:
        history = stored.by_kind.plus(TokensByKind.of(items))
    by_tool = replace(stored.by_tool, largest=verdict.by_tool.largest)
    return replace(
        verdict,
        sent=items,
        history=history,
        removed=verdict.removed + verdict.history.total - history.total,
        by_tool=by_tool.plus(request.preamble, request.items, items),
    )


def _metered(verdict: Verdict, thread: Thread) -> Verdict:
    request, window = verdict.request, verdict.window
    tokens = estimate = verdict.estimate
    if request.kind is Kind.TURN or thread.meter.describes(estimate):
        tokens = thread.meter.size(
            estimate, verdict.history.reasoning if request.judged_whole else 0
        )
    tokens = max(tokens, round(verdict.attempt.scale * estimate))
    refused = any(limit.unit is Unit.TOKENS for limit in thread.lessons_of(request).pending)
    full = window.tokens if window and refused and verdict.limits else 0
    verdict = replace(verdict, sent_tokens=tokens, scale=thread.meter.scale(tokens, estimate))
    judged = tokens + verdict.spared
    return replace(verdict, measured_tokens=judged, meter_tokens=max(judged, full))


def _sender(request: Request, thread: Thread) -> Sender:
    origin = request.origin
    if origin.habits:
        return Sender.AGENT
    continues = request.parent or (origin.hint and thread.seen_at)
    # An SDK chains and adds cache keys by itself, so an agent built on one has asked for nothing.
    wants_notices = origin.hint_is_id or not (origin.automated or thread.had_tools)
    return Sender.DECLARED if origin.thread or (continues and wants_notices) else Sender.ANONYMOUS
