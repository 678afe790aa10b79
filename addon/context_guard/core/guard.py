"""The life of a request, from top to bottom.

`measure` sizes a request and finds its limits. Once it has been shortened to those, `decide` asks
the policy what to do with it. If it goes upstream, `on_reply` learns from its acceptance, or else a
`Setback` learns from its refusal and asks the policy again. A `Rejection` looks for a mend. The
guard only joins the parts: `Threads` finds the thread, `Windows` knows the models, `evidence` says
how far a reply is believed, and each thread keeps its own state.
"""

from collections.abc import Callable, Set

from msgspec.structs import replace

from context_guard.core import budget, evidence, measuring
from context_guard.core.attempts import Attempts, Trial
from context_guard.core.case import Case
from context_guard.core.items import FROM_THE_MODEL, TokensByKind
from context_guard.core.lessons import replaced
from context_guard.core.limits import FITS, Limit, Reach
from context_guard.core.losses import Shortened
from context_guard.core.mends import Mends
from context_guard.core.meter import Anchor
from context_guard.core.model import Failure, Kind, Reply, Request, Unit, Usage
from context_guard.core.policy import ON_REQUEST, decide
from context_guard.core.progress import Ask
from context_guard.core.rejection import Rejection
from context_guard.core.setback import Preview, Setback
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
        preview: Preview,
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
        verdict = measuring.measure(
            request,
            thread,
            self.threads.stored_for(request),
            self._attempts.at(request, thread.id, now),
            self.thresholds_for(request.model),
            window,
            now,
        )
        return replace(verdict, trial=self._running_trial(request, thread))

    def mends_for(self, request: Request, thread: Thread) -> Mends:
        trial = self._running_trial(request, thread)
        return trial.mends if trial else thread.lessons_of(request).mends

    def decide(
        self, whole: Verdict, thread: Thread, shortened: Shortened, possible: Set[Action]
    ) -> Verdict:
        """If its rooms are no longer those of `whole`, the request has to be shortened anew."""
        request, lessons = whole.request, thread.lessons_of(whole.request)
        verdict = measuring.as_it_stands(whole, thread, shortened)
        if request.kind is Kind.SIDE:
            return verdict
        crossed_soft = thread.on_measured(verdict)
        refused = bool(verdict.limits and (lessons.pending or verdict.attempt.tries))
        lowered = measuring.limit_on_reply(verdict)
        budgeted = budget.limits_for(verdict, lessons.budget)
        case = Case(
            verdict,
            thread.progress,
            possible,
            measured=thread.meter.measured or refused,
            being_shortened=refused and bool(lowered or shortened.losses),
            owes_recall=thread.owes_recall and request.may_recall,
            budget_needs_history=budget.needs_history(verdict, budgeted, lessons.budget),
        )
        verdict = replace(verdict, decision=decide(ON_REQUEST, case), crossed_soft=crossed_soft)
        thread.on_request_decided(verdict)
        verdict = replace(verdict, asked_for=thread.progress.ask is not Ask.NONE)
        if verdict.decision.action is Action.FORWARD:
            verdict = replace(verdict, budgeted=budgeted)
        if request.kind is Kind.COMPACTION:
            own = measuring.limits_of_a_compaction(verdict, thread)
            return replace(verdict, limits=(*verdict.limits, *own))
        outgrown = [
            one for one in (*shortened.outgrown, lowered) if one and one.reach > Reach.BUDGET
        ]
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
        self._attempts.expect(request, thread.id, now, None)
        self._attempts.set_trial(request, thread.id, None)
        if verdict.trial:
            thread.lessons_of(request).mends = verdict.trial.mends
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

    def setback(self, verdict: Verdict, now: float, possible: Set[Action]) -> Setback:
        thread = self.thread_of(verdict)
        lessons = thread.lessons_of(verdict.request)
        return Setback(thread, lessons, self.windows, self._attempts, self._preview, possible, now)

    def rejection(self, verdict: Verdict, error: Failure, possible: Set[Action]) -> Rejection:
        lessons = self.thread_of(verdict).lessons_of(verdict.request)
        return Rejection(verdict, error, lessons, self._attempts, possible)

    def _running_trial(self, request: Request, thread: Thread) -> Trial | None:
        trial = self._attempts.trial(request, thread.id)
        return trial if trial and not trial.failed else None

    def _learn_from_acceptance(self, verdict: Verdict, thread: Thread) -> None:
        lessons, attempt = thread.lessons_of(verdict.request), verdict.attempt
        lessons.budget = budget.after_acceptance(verdict, lessons.budget)
        new = *lessons.pending, *attempt.limits
        met = tuple(limit for limit in verdict.limits if limit in new)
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
        by_tool=verdict.by_tool.with_calls(reply.tools, reply.by_kind.messages),
        removed=verdict.stored.removed + verdict.removed,
        lacks=verdict.lacks,
        rescued=verdict.rescued,
        uncertain=verdict.uncertain,
        first_reply=not (request.parent or any(i.part in FROM_THE_MODEL for i in request.items)),
    )
