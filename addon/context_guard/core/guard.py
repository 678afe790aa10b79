"""The life of a request, from top to bottom.

`measure` sizes a request and finds its limits. Once it has been shortened to those, `decide` asks
the policy what to do with it. If it goes upstream, one of the `on_` methods then hears how it
ended, learns from that, and for a refusal asks the policy again. The guard only joins the parts:
`Threads` finds the thread, `Windows` knows the models, `evidence` says how far a reply is believed,
and each thread keeps its own state.
"""

from collections.abc import Callable, Set

from msgspec.structs import replace

from context_guard.core import evidence, measuring
from context_guard.core.attempts import Attempt, Attempts
from context_guard.core.case import Case
from context_guard.core.items import FROM_THE_MODEL, TokensByKind, typed_message
from context_guard.core.lessons import TRUST_SECONDS, replaced
from context_guard.core.limits import FITS, Limit, Limits, Reach
from context_guard.core.losses import Shortened
from context_guard.core.meter import Anchor
from context_guard.core.model import Kind, Refusal, Reply, Request, Unit, Usage
from context_guard.core.policy import ON_REFUSAL, ON_REQUEST, ON_SUSPICION, decide
from context_guard.core.progress import Ask
from context_guard.core.reasons import Decision, Reason
from context_guard.core.thread import Thread
from context_guard.core.threads import Threads
from context_guard.core.thresholds import Action, Thresholds
from context_guard.core.truncation import Truncated
from context_guard.core.verdict import Stored, Verdict
from context_guard.core.window_table import WindowTable
from context_guard.core.windows import Scope, Source, Windows


class Guard:
    """`possible` holds the answers that the client understands and the transport can give."""

    def __init__(
        self,
        table: WindowTable,
        thresholds_for: Callable[[str], Thresholds],
        preview: Callable[[Request, Limits], Shortened],
    ) -> None:
        self.thresholds_for, self._preview = thresholds_for, preview
        self.threads = Threads()
        self.windows = Windows(table)
        self._attempts = Attempts()

    def thread_of(self, verdict: Verdict) -> Thread:
        host, id = verdict.request.host, verdict.thread_id
        return (
            Thread(host, id) if verdict.request.kind is Kind.SIDE else self.threads.named(host, id)
        )

    def measure(self, request: Request, thread: Thread, now: float) -> Verdict:
        window, lessons = self.windows.resolve(request, thread.id, now), thread.lessons_of(request)
        lessons.on_request(request, self.windows.premise(request, now))
        if not (window and (window.enforced or window.source is Source.OVERRIDE)):
            # Another thread has shown that the server no longer cuts what it is sent.
            lessons.limits = tuple(limit for limit in lessons.limits if not limit.silent)
        return measuring.measure(
            request,
            thread,
            self.threads.stored_for(request),
            self._attempts.at(request, thread.id, now),
            self.thresholds_for(request.model),
            window,
            now,
        )

    def decide(
        self, whole: Verdict, thread: Thread, shortened: Shortened | None, possible: Set[Action]
    ) -> Verdict:
        """If its limits are no longer those of `whole`, the request has to be shortened anew."""
        request, lessons = whole.request, thread.lessons_of(whole.request)
        verdict = measuring.as_it_stands(whole, thread, shortened)
        if request.kind is Kind.SIDE:
            return verdict
        crossed_soft = thread.on_measured(verdict)
        refused = bool(verdict.limits and (lessons.pending or verdict.attempt.tries))
        lowered = measuring.limit_on_reply(verdict)
        case = Case(
            verdict,
            thread.progress,
            possible,
            measured=thread.meter.measured or refused,
            being_shortened=refused and bool(lowered or (shortened and shortened.losses)),
            owes_recall=thread.owes_recall and request.may_recall,
        )
        verdict = replace(verdict, decision=decide(ON_REQUEST, case), crossed_soft=crossed_soft)
        thread.on_request_decided(verdict)
        verdict = replace(verdict, asked_for=thread.progress.ask is not Ask.NONE)
        if request.kind is Kind.COMPACTION:
            own = measuring.limits_of_a_compaction(verdict, thread)
            return replace(verdict, limits=(*verdict.limits, *own))
        outgrown = [*(shortened.outgrown if shortened else ()), *filter(None, [lowered])]
        may_test = Action.RETRY in possible and not verdict.attempt.tries
        if outgrown and may_test and verdict.decision.action is Action.FORWARD:
            units = (limit.unit for limit in outgrown if limit.since != verdict.step)
            if tested := lessons.begin_test(units, verdict.at):
                limits = tuple(limit for limit in verdict.limits if limit not in tested)
                return replace(verdict, limits=limits, tested=tested)
        return verdict

    def on_reply(self, verdict: Verdict, reply: Reply, now: float) -> Truncated | None:
        """Says so if the server turns out to have silently cut the request."""
        request, thread = verdict.request, self.thread_of(verdict)
        usage = evidence.weigh_reply(self.windows, verdict, reply, now)
        stored = _stored_after(verdict, reply, usage)
        self.threads.remember_reply(request.host, reply.id, stored)
        if request.kind is Kind.SIDE:
            return None

        now = thread.touch(now)
        self._attempts.close(request, thread.id)
        compacted = request.kind is Kind.COMPACTION or reply.compacted
        may_be_summary = compacted or verdict.may_be_compaction
        if thread.history_hash and reply.summary_line_hash and may_be_summary:
            self.threads.expect_summary(thread, request, reply.summary_line_hash)
        if compacted:
            instructions = TokensByKind(verdict.history.instructions)
            thread.on_compacted(reply.by_kind.plus(instructions), now)
            return None

        estimate = stored.by_kind.total + verdict.preamble
        anchor = Anchor(usage, estimate, reply.by_kind.total) if usage else None
        truncated = None
        if anchor:
            thread.plateau, truncated = evidence.find_truncation(verdict, thread, anchor)
        thread.on_accepted(verdict, reply, stored.by_kind, anchor)
        self._learn_from_acceptance(verdict, thread)
        if truncated:
            self._on_truncated(verdict, thread, truncated.window, now)
        return truncated

    def on_refusal(
        self, verdict: Verdict, refusal: Refusal, now: float, possible: Set[Action]
    ) -> Verdict:
        """The new verdict has no refusal if the error is not taken for one."""
        request, thread = verdict.request, self.thread_of(verdict)
        lessons = thread.lessons_of(request)
        if _confirms(verdict, refusal):
            return self._after_test(replace(verdict, refusal=refusal), thread, possible)
        if refusal.tokens and refusal.tokens < 2 * verdict.estimate:
            verdict = replace(verdict, sent_tokens=refusal.tokens)  # The backend's count wins.
        if lessons.doubted or evidence.figures_agree(verdict, refusal):
            refusal = refusal._replace(certain=True)
        refusal = evidence.weigh_refusal(self.windows, verdict, refusal, now)
        unit, shown = refusal.unit, evidence.limits_shown(verdict, refusal)
        edited = thread.was_shortened or verdict.is_edited
        if request.kind is Kind.SIDE or (unit is Unit.STALE_REASONING and not edited):
            return verdict  # No change of the guard's is to blame for that reasoning.
        thread.touch(now)
        if not refusal.certain:
            return self._on_suspicion(verdict, thread, refusal, shown, possible)

        if unit is not Unit.STALE_REASONING:  # If it was a test, the limit has changed.
            lessons.limits = tuple(one for one in lessons.limits if one not in verdict.tested)
        if any(one.unit is unit and one.size < verdict.counted(unit) for one in lessons.limits):
            lessons.trusted_until[unit] = now + TRUST_SECONDS
        lessons.pending = replaced(lessons.pending, shown)
        if refusal.tokens == verdict.sent_tokens and request.kind is Kind.TURN:
            thread.meter.anchor = Anchor(Usage(verdict.sent_tokens, 0), verdict.estimate)
        # From now on the thread reads as full, whatever its size was thought to be.
        window = self.windows.resolve(request, thread.id, now)
        full = window.tokens if window and unit is Unit.TOKENS else 0
        verdict = replace(
            _refused(verdict, refusal),
            window=window,
            meter_tokens=max(verdict.sent_tokens, full),
            signature_in_the_way=request.signed
            and self._can_fit(replace(verdict, may_be_edited=True), shown),
        )
        case = Case(
            verdict,
            thread.progress,
            possible,
            first_refusal=not (verdict.limits or verdict.tested),
            can_shorten=self._can_fit(verdict, shown),
            first_of_its_kind=all(limit.unit is not unit for limit in verdict.limits),
            message_too_large=0 < full < typed_message(request.items),
        )
        verdict = self._decided(thread, case, shown)
        if unit is Unit.OUTPUT and verdict.decision.action is Action.FORWARD:
            # A lower limit on the reply did not help, and its figures would only confuse.
            verdict = replace(verdict, refusal=verdict.attempt.refusal or refusal)
        return verdict

    def on_invalid(
        self, verdict: Verdict, possible: Set[Action], *, recalled_attachment: bool
    ) -> Verdict | None:
        """The backend finds fault with a request. None if the client is to hear just that."""
        thread = self.thread_of(verdict)
        lessons, may_retry = thread.lessons_of(verdict.request), Action.RETRY in possible
        if verdict.tested:
            return self._after_test(verdict, thread, possible)
        if recalled_attachment and may_retry and not thread.text_only_recall:
            thread.text_only_recall = True
            return replace(verdict, decision=Decision(Action.RETRY, Reason.IMAGE_REJECTED))
        self._attempts.close(verdict.request, thread.id)
        if not verdict.is_edited or verdict.request.kind is Kind.SIDE:
            return None
        again, lessons.edit_rejected = lessons.edit_rejected, True
        if again or verdict.newly_shortened:  # The edit may be to blame, so it is not repeated.
            lessons.forget()
        if again or not verdict.newly_shortened:
            return None
        # The first time, the client gets the refusal that it would have had alone.
        if (refusal := verdict.attempt.refusal) and refusal.certain:
            verdict = replace(verdict, refusal=refusal)
            return self._decided(
                thread, Case(verdict, thread.progress, possible, first_refusal=True)
            )
        self._attempts.expect(
            verdict.request, thread.id, verdict.at, Attempt(1, unedited=True)
        )  # The backend has to repeat it.
        return (
            replace(verdict, decision=Decision(Action.RETRY, Reason.EDIT_REJECTED))
            if may_retry
            else None
        )

    def _after_test(self, verdict: Verdict, thread: Thread, possible: Set[Action]) -> Verdict:
        """The request is sent again, this time within its limits."""
        self._attempts.close(verdict.request, thread.id)
        thread.lessons_of(verdict.request).pending = ()
        action = Action.RETRY if Action.RETRY in possible else Action.FORWARD
        return replace(verdict, decision=Decision(action, Reason.STILL_HOLDS))

    def _on_suspicion(
        self, verdict: Verdict, thread: Thread, error: Refusal, shown: Limits, possible: Set[Action]
    ) -> Verdict:
        shown = tuple(limit._replace(reach=Reach.SEEN) for limit in shown)
        larger = thread.lessons_of(verdict.request).is_new_size(verdict.counted, error.unit)
        case = Case(
            _refused(verdict, error),
            thread.progress,
            possible,
            first_refusal=not verdict.limits,
            can_shorten=larger and not verdict.comes_back_whole and self._can_fit(verdict, shown),
        )
        decision = decide(ON_SUSPICION, case)
        if decision.action is Action.RETRY:
            self._attempts.expect(
                verdict.request, thread.id, verdict.at, _next_attempt(case.verdict, shown)
            )
            return replace(case.verdict, decision=decision)
        waits = decision.reason is Reason.CLIENT_TRIES_FIRST
        self._attempts.expect(
            verdict.request, thread.id, verdict.at, Attempt(refusal=error if waits else None)
        )
        return replace(verdict, decision=decision)

    def _decided(self, thread: Thread, case: Case, shown: Limits = ()) -> Verdict:
        verdict = replace(case.verdict, decision=decide(ON_REFUSAL, case))
        request, action = verdict.request, verdict.decision.action
        thread.on_refusal_decided(verdict)
        if action is Action.RETRY:
            self._attempts.expect(
                verdict.request, thread.id, verdict.at, _next_attempt(verdict, shown)
            )
            return verdict
        self._attempts.close(request, thread.id)
        if verdict.attempt.tries and action in (Action.FORWARD, Action.OVERFLOW):
            thread.lessons_of(request).pending = ()  # A rescue that fails leaves nothing behind.
            self.windows.withdraw(Scope.of(request), thread.id)
        return verdict

    def _can_fit(self, verdict: Verdict, shown: Limits) -> bool:
        """Whether another try could bring the request within these limits too."""
        if not verdict.may_be_edited or verdict.comes_back_whole:
            return verdict.may_be_edited
        rooms = replace(verdict, limits=(*verdict.limits, *shown)).rooms
        is_over = any(verdict.counted(limit.unit) > limit.size for limit in shown)
        return is_over and self._preview(verdict.request, rooms).fits

    def _learn_from_acceptance(self, verdict: Verdict, thread: Thread) -> None:
        lessons, attempt = thread.lessons_of(verdict.request), verdict.attempt
        met = tuple(
            limit for limit in verdict.limits if limit in (*lessons.pending, *attempt.limits)
        )
        suspected = bool(attempt.tries) and attempt.suspected
        if lessons.on_accepted(met, verdict.counted, verdict.step, suspected=suspected):
            self.windows.withdraw(Scope.of(verdict.request), thread.id)

    def _on_truncated(
        self, verdict: Verdict, thread: Thread, window: int | None, now: float
    ) -> None:
        """The server silently cut the request, so the meter must follow the history instead."""
        thread.meter.anchor = thread.plateau.anchor if thread.plateau else None
        if window:
            lessons = thread.lessons_of(verdict.request)
            limit = Limit(Unit.TOKENS, int(FITS * window), stated=window, silent=True)
            lessons.limits = replaced(lessons.limits, (limit,))
            self.windows.on_plateau(Scope.of(verdict.request), thread.id, window, now)


def _confirms(verdict: Verdict, refusal: Refusal) -> bool:
    """A test has failed, and shown nothing new."""
    stated = {limit.stated for limit in verdict.tested if limit.unit is refusal.unit}
    changed = refusal.limit and stated and refusal.limit not in stated
    return bool(verdict.tested) and not changed and refusal.unit is not Unit.STALE_REASONING


def _refused(verdict: Verdict, refusal: Refusal) -> Verdict:
    excess = evidence.excess_shown(verdict, refusal)
    return replace(verdict, measured_tokens=verdict.sent_tokens, refusal=refusal, excess=excess)


def _next_attempt(verdict: Verdict, shown: Limits) -> Attempt:
    before, refusal = verdict.attempt, verdict.refusal
    stale = refusal is not None and refusal.unit is Unit.STALE_REASONING
    return Attempt(
        before.tries + 1,
        replaced(before.limits, shown),
        tested=verdict.tested if stale else (),
        scale=verdict.sent_tokens / max(verdict.estimate, 1),
        refusal=before.refusal or (None if stale else refusal),
    )


def _stored_after(verdict: Verdict, reply: Reply, usage: Usage | None) -> Stored:
    """What the server holds once it has given this reply."""
    if reply.compacted:
        return Stored(thread_id=verdict.thread_id, by_kind=reply.by_kind)
    request, history = verdict.request, verdict.history.plus(reply.by_kind)
    if usage and verdict.stored.guessed:
        # Without this, the next full resend would look like growth and count twice.
        history = history.plus(TokensByKind(messages=max(0, usage.input - verdict.estimate)))
    return Stored(
        thread_id=verdict.thread_id,
        by_kind=history,
        by_tool=replace(verdict.by_tool, calls=reply.tools),
        removed=verdict.stored.removed + verdict.removed,
        uncertain=verdict.uncertain,
        first_reply=not (request.parent or any(i.part in FROM_THE_MODEL for i in request.items)),
    )
