"""Joins meter, windows and policy: a request goes in, a verdict comes out, a reply settles it."""

from collections.abc import Callable, Set
from itertools import chain

from msgspec.structs import replace

from context_guard.core import evidence
from context_guard.core.case import Case, Sender
from context_guard.core.contents import Contents
from context_guard.core.items import (
    FROM_THE_MODEL,
    Makeup,
    Part,
    changed,
    count_replies,
    totals,
    typed_message,
)
from context_guard.core.lessons import Attempt, Lessons
from context_guard.core.limits import Limit
from context_guard.core.meter import Anchor
from context_guard.core.model import Kind, Refusal, Reply, Request, Unit, Usage
from context_guard.core.policy import ON_REFUSAL, ON_REQUEST, decide
from context_guard.core.progress import Ask
from context_guard.core.rules import Action, Decision, Level, Mode, Rules
from context_guard.core.table import Table
from context_guard.core.threads import Link, Thread, Threads
from context_guard.core.truncation import Truncated
from context_guard.core.verdict import Verdict
from context_guard.core.windows import Scope, Windows

_LARGE_COMPACTION = 50_000
_MOST_DROPS = 2


class Guard:
    def __init__(self, table: Table, rules_for: Callable[[str], Rules]) -> None:
        self.rules_for = rules_for
        self.threads = Threads()
        self.windows = Windows(table)

    def assess(self, request: Request, now: float, possible: Set[Action]) -> Verdict:
        """`possible` holds the answers that the client understands and the transport can give."""
        verdict = self._measure(request, now)
        thread, progress = verdict.thread, verdict.thread.progress
        if request.kind is Kind.SIDE:
            return verdict
        crossed_soft = False
        if request.kind is Kind.TURN:
            progress.on_turn(request.model, verdict.pressure, verdict.size, verdict.rules)
            before, thread.level = thread.level, verdict.level
            crossed_soft = before is Level.OK and thread.level is not Level.OK
        else:
            progress.on_compaction(verdict.size)
        refused = any(limit.pending for limit in verdict.limits.values())
        measured = thread.meter.measured or refused
        case = _case(
            verdict,
            possible,
            measured=measured,
            being_shortened=refused and verdict.needs_shortening,
        )
        decision = decide(ON_REQUEST, case)
        progress.on_request_decided(decision.action, verdict.pressure)
        return replace(
            verdict,
            decision=decision,
            crossed_soft=crossed_soft,
            asked_for=progress.ask is not Ask.NONE,
        )

    def on_reply(self, verdict: Verdict, reply: Reply, now: float) -> Truncated | None:
        """Says so if the server turns out to have silently cut the request."""
        request, thread = verdict.request, verdict.thread
        usage = evidence.weigh_usage(self.windows, verdict, reply.context, now)
        history = reply.makeup if reply.compacted else verdict.history.plus(reply.makeup)
        if usage and verdict.chain_unknown and not reply.compacted:
            # Without this, the next full resend would look like growth and count twice.
            history = history.plus(Makeup(messages=max(0, usage.input - verdict.makeup.total)))
        contents = Contents() if reply.compacted else replace(verdict.contents, calls=reply.tools)
        removed = 0 if reply.compacted else verdict.removed_from_chain + verdict.removed
        first = request.parent is None and not any(i.part in FROM_THE_MODEL for i in request.items)
        link = Link(thread.id, history, verdict.uncertain, contents, removed, first)
        self.threads.link(request.host, reply.id, link)
        if usage and reply.ran_out:
            evidence.weigh_wall(
                self.windows, verdict, usage.input, usage.output + reply.hidden, now
            )
        if request.kind is Kind.SIDE:
            return None

        now, lessons = thread.touch(now), thread.lessons_of(request.account)
        lessons.close_attempt(request)
        compacted = request.kind is Kind.COMPACTION or reply.compacted
        if thread.trace and reply.quote and (compacted or verdict.may_be_compaction):
            self.threads.expect_summary(thread, request, reply.quote)
        if compacted:
            _shrink(thread, reply.makeup.plus(Makeup(verdict.history.instructions)), now)
            return None
        estimate = history.total + verdict.preamble
        anchor = Anchor(usage, estimate, reply.makeup.total) if usage else None
        truncated = evidence.find_truncation(verdict, anchor) if anchor else None
        thread.meter.settle(history, anchor, verdict.at)
        thread.progress.on_accepted(reply.calls)
        thread.last_reply, thread.awaiting = reply.id, 0
        if verdict.newly_shortened:
            lessons.changes = {**lessons.changes, **verdict.changes}
        # A limit that was only inferred may have been a fluke, so the thread may try it again.
        lessons.limits = {
            unit: Limit(limit.size, stated=True, pending=False)
            for unit, limit in (lessons.limits | verdict.limits).items()
            if limit.stated and verdict.sizes.of(unit) <= limit.size
        }
        lessons.last_refusal = lessons.last_refusal if lessons.changes else None
        if truncated:
            # From here on the meter follows the history, and not what the server kept of it.
            thread.meter.anchor = thread.plateau.anchor if thread.plateau else None
        if cut_to := truncated and truncated.window:
            lessons.limits[Unit.TOKENS] = Limit(cut_to, stated=True, pending=False)
            self.windows.on_plateau(Scope.of(request), thread.id, cut_to, now)
        return truncated

    def on_refusal(
        self, verdict: Verdict, refusal: Refusal, now: float, possible: Set[Action]
    ) -> Verdict:
        request, thread = verdict.request, verdict.thread
        if refusal.tokens and refusal.tokens < 2 * verdict.makeup.total:
            verdict = replace(verdict, size=refusal.tokens)  # The backend's count beats ours.
        sizes, stated_size = verdict.sizes, refusal.tokens == verdict.size
        refusal = evidence.weigh_refusal(self.windows, verdict, refusal, now)
        unit, size = refusal.unit, sizes.of(refusal.unit)
        limit = Limit(size - 1, again=verdict.newly_shortened)
        if refusal.room and refusal.room < size:
            limit = Limit(refusal.room, stated=True)
        can_shorten = verdict.can_shorten(unit, limit)
        if request.kind is Kind.SIDE or (unit is Unit.STALE_REASONING and not can_shorten):
            return verdict  # No change of the guard's is to blame for that reasoning.

        thread.touch(now)
        if stated_size and request.kind is Kind.TURN:
            thread.meter.anchor = Anchor(Usage(verdict.size, 0), verdict.makeup.total)
        lessons = thread.lessons_of(request.account)
        lessons.limits = lessons.limits | {unit: limit}
        if unit is not Unit.STALE_REASONING and not (
            verdict.newly_shortened and lessons.last_refusal
        ):
            lessons.last_refusal = refusal
        window = self.windows.resolve(request, thread.id, now)
        pinned = window.tokens if window and unit is Unit.TOKENS else 0
        verdict = replace(verdict, window=window, tokens=max(verdict.size, pinned), refusal=refusal)
        case = _case(
            verdict,
            possible,
            first_refusal=not (verdict.limits or verdict.changes),
            can_shorten=can_shorten,
            not_about_text=sizes.mostly_images if unit is Unit.BYTES else unit is not Unit.TOKENS,
            message_too_large=0 < pinned < typed_message(request.items),
        )
        return self._decide_on_refusal(verdict, case, verdict.limits | {unit: limit})

    def on_rejected_edit(self, verdict: Verdict, possible: Set[Action]) -> Verdict:
        """The backend finds fault with a shortened request, so the guard takes its edits back."""
        lessons = verdict.thread.lessons_of(verdict.request.account)
        lessons.changes = {}
        if refusal := lessons.last_refusal:
            verdict = replace(verdict, refusal=refusal)
            case = _case(verdict, possible, first_refusal=True)
            return self._decide_on_refusal(verdict, case, {})
        # The refusal is no longer at hand, so the backend has to repeat it.
        lessons.expect_again(verdict.request, Attempt(unedited=True))
        action = Action.RETRY if Action.RETRY in possible else Action.FORWARD
        return replace(verdict, decision=Decision(action, "the shortened request was rejected"))

    def on_drop(self, verdict: Verdict) -> None:
        """Some backends drop a large compaction instead of refusing it. That teaches no window."""
        thread = verdict.thread
        if verdict.request.kind is Kind.COMPACTION and verdict.size >= _LARGE_COMPACTION:
            thread.progress.drops += 1
            if thread.progress.drops >= _MOST_DROPS:
                lessons = thread.lessons_of(verdict.request.account)
                limit = Limit(verdict.size - 1, again=True, compactions_only=True)
                lessons.limits = lessons.limits | {Unit.TOKENS: limit}

    def _decide_on_refusal(
        self, verdict: Verdict, case: Case, limits: dict[Unit, Limit]
    ) -> Verdict:
        request, thread = verdict.request, verdict.thread
        decision, lessons = decide(ON_REFUSAL, case), thread.lessons_of(request.account)
        thread.progress.on_refusal_decided(decision.action, verdict.pressure)
        if decision.action is Action.RETRY:
            whole = verdict.attempt.tokens or verdict.size + verdict.removed
            lessons.expect_again(request, Attempt(verdict.attempt.tries + 1, limits, whole))
        else:
            lessons.close_attempt(request)
        if decision.action is Action.FORWARD and verdict.sender is not Sender.AGENT:
            lessons.refused_at_reply = count_replies(request.items)
        return replace(verdict, decision=decision)

    def _measure(self, request: Request, now: float) -> Verdict:
        parent = self.threads.parent_of(request)
        thread = self._thread_for(request, parent, now)
        rules, lessons = self.rules_for(request.model), thread.lessons_of(request.account)
        lessons.on_return(request)
        falls_back = lessons.falls_back and rules.mode is not Mode.RESCUE
        sender = Sender.ANONYMOUS if falls_back else _sender(request, thread)
        at = thread.touch(now)
        chain_unknown = request.parent is not None and parent is None
        # A chain begun out of sight most likely continues the thread's last turn.
        chained = parent.makeup if parent else thread.meter.history if chain_unknown else Makeup()
        preamble = sum(totals(request.preamble))
        has_tools = any(item.part is Part.DEFINITION for item in request.preamble)
        if request.stores_preamble:
            chained, preamble = chained if request.parent else Makeup(preamble), 0
            has_tools |= bool(request.parent) and thread.had_tools
        if request.parent and not (parent and parent.first_reply):
            request = replace(request, origin=replace(request.origin, too_short_to_compact=False))
        history = chained.plus(Makeup.of(request.items))
        whole, removed_from_chain = history.total + preamble, parent.removed if parent else 0
        lost_tools = sender is not Sender.AGENT and thread.had_tools and not has_tools
        if request.kind is Kind.TURN:
            _follow(thread, request, history, whole + removed_from_chain, chain_unknown)
            thread.had_tools |= has_tools

        attempt = lessons.attempt_at(request)
        untouched = rules.mode is Mode.WARN or request.signed or attempt.unedited or falls_back
        changes = {} if untouched else lessons.changes
        sent = changed(request.items, changes)
        history = chained.plus(Makeup.of(sent)) if changes else history
        earlier = parent.contents if parent else thread.contents if chain_unknown else Contents()
        earlier = replace(earlier, largest=thread.contents.largest)
        contents = earlier.plus(chain(request.preamble, sent))
        if request.kind is Kind.TURN:
            thread.contents = contents
        size = estimate = history.total + preamble
        if request.kind is Kind.TURN or thread.meter.describes(estimate):
            size = thread.meter.size(estimate, history.reasoning * request.judged_whole)
        size = max(size, attempt.tokens - (whole - estimate))
        window = self.windows.resolve(request, thread.id, now)
        limits = {
            unit: limit
            for unit, limit in (lessons.limits | dict(attempt.limits)).items()
            if not falls_back and (request.kind is Kind.COMPACTION or not limit.compactions_only)
        }
        pinned = window and Unit.TOKENS in limits and limits[Unit.TOKENS].pending
        return Verdict(
            request,
            thread,
            sender,
            rules,
            at,
            chained,
            chain_unknown,
            history,
            preamble,
            size,
            max(size, window.tokens) if window and pinned else size,
            window,
            changes,
            limits,
            contents,
            attempt,
            removed_from_chain,
            removed=whole - estimate,
            chain_uncertain=chain_unknown or bool(parent and parent.uncertain),
            may_be_compaction=request.origin.may_be_compaction or lost_tools,
        )

    def _thread_for(self, request: Request, parent: Link | None, now: float) -> Thread:
        id = request.origin.thread or (parent.thread if parent else request.parent) or ""
        if request.kind is Kind.SIDE:
            # A stand-in, so that the real one stays as it is.
            real = self.threads.find(request.host, id)
            known = real.lessons.get(request.account) if real else None
            lessons = Lessons(changes=known.changes if known else {})
            return Thread(request.host, id, lessons={request.account: lessons})
        return (
            self.threads.named(request.host, id, now) if id else self.threads.traced(request, now)
        )


def _sender(request: Request, thread: Thread) -> Sender:
    origin = request.origin
    if origin.habits:
        return Sender.AGENT
    continues = request.parent or (origin.hint and thread.seen_at)
    # An SDK chains and adds cache keys by itself, so an agent built on one has asked for nothing.
    wants_notices = origin.hint_is_id or not (origin.automated or thread.had_tools)
    return Sender.DECLARED if origin.thread or (continues and wants_notices) else Sender.ANONYMOUS


def _case(verdict: Verdict, possible: Set[Action], **facts: bool) -> Case:
    return Case(
        verdict.request,
        verdict.sender,
        verdict.rules,
        verdict.thread.progress,
        possible,
        verdict.pressure,
        verdict.window.tokens if verdict.window else None,
        verdict.attempt.tries,
        carries_changes=verdict.removed > 0,
        may_be_compaction=verdict.may_be_compaction,
        **facts,
    )


def _follow(
    thread: Thread, request: Request, history: Makeup, estimate: int, chain_unknown: bool
) -> None:
    before, generation = thread.generation, request.origin.generation
    compacted = before is not None and generation is not None and generation > before
    if compacted or (thread.meter.fell_to(estimate) and not chain_unknown):
        _shrink(thread, history, thread.seen_at)
    lessons = thread.lessons_of(request.account)
    if lessons.changes and thread.progress.turns == 0 and request.parent is None:
        still_sent = {item.key for item in request.items}
        lessons.changes = {key: keep for key, keep in lessons.changes.items() if key in still_sent}
    if request.model != thread.model:
        thread.forget_limits()  # What one model refused, another may take.
    thread.model, thread.generation = request.model, generation
    thread.meter.estimate = estimate
    newest = next((item for item in reversed(request.items) if item.part is Part.USER), None)
    thread.awaiting = newest.key if newest and request.origin.typed else 0


def _shrink(thread: Thread, history: Makeup, now: float) -> None:
    thread.meter.restart(history, now)
    thread.progress.on_shrink()
    thread.forget_limits()
    thread.last_reply = ""
