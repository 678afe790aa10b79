"""The life of a request, from top to bottom.

`assess` measures a request and asks the policy what to do with it. If it goes upstream, one of the
`on_` methods then hears how it ended, learns from that, and for a refusal asks the policy again.
The guard only joins the parts: `Threads` finds the thread, `Windows` knows the limits, `evidence`
says how far a reply is believed, and each thread keeps its own state.
"""

from collections.abc import Callable, Set

from msgspec.structs import replace

from context_guard.core import evidence, shortening
from context_guard.core.case import Case
from context_guard.core.items import FROM_THE_MODEL, TokensByKind, typed_message
from context_guard.core.measuring import measure
from context_guard.core.meter import Anchor
from context_guard.core.model import Kind, Refusal, Reply, Request, Unit, Usage
from context_guard.core.policy import ON_REFUSAL, ON_REQUEST, decide
from context_guard.core.progress import Ask
from context_guard.core.reasons import Decision, Reason
from context_guard.core.thread import Thread
from context_guard.core.threads import Threads
from context_guard.core.thresholds import Action, Thresholds
from context_guard.core.truncation import Truncated
from context_guard.core.verdict import Stored, Verdict
from context_guard.core.window_table import WindowTable
from context_guard.core.windows import Scope, Windows


class Guard:
    def __init__(self, table: WindowTable, thresholds_for: Callable[[str], Thresholds]) -> None:
        self.thresholds_for = thresholds_for
        self.threads = Threads()
        self.windows = Windows(table)

    def thread_of(self, verdict: Verdict) -> Thread:
        host, id = verdict.request.host, verdict.thread_id
        return (
            Thread(host, id) if verdict.request.kind is Kind.SIDE else self.threads.named(host, id)
        )

    def assess(
        self, request: Request, thread: Thread, now: float, possible: Set[Action]
    ) -> Verdict:
        """`possible` holds the answers that the client understands and the transport can give."""
        verdict = measure(
            request,
            thread,
            self.threads.stored_for(request),
            self.thresholds_for(request.model),
            self.windows.resolve(request, thread.id, now),
            now,
        )
        if request.kind is Kind.SIDE:
            return verdict
        crossed_soft = thread.on_measured(verdict)
        refused = any(limit.pending for limit in verdict.limits.values())
        case = Case(
            verdict,
            thread.progress,
            possible,
            measured=thread.meter.measured or refused,
            being_shortened=refused and shortening.will_help(verdict),
            owes_recall=thread.owes_recall and request.may_recall,
        )
        verdict = replace(verdict, decision=decide(ON_REQUEST, case))
        thread.on_request_decided(verdict)
        asked_for = thread.progress.ask is not Ask.NONE
        return replace(verdict, crossed_soft=crossed_soft, asked_for=asked_for)

    def on_reply(self, verdict: Verdict, reply: Reply, now: float) -> Truncated | None:
        """Says so if the server turns out to have silently cut the request."""
        request, thread = verdict.request, self.thread_of(verdict)
        usage = evidence.weigh_reply(self.windows, verdict, reply, now)
        stored = _stored_after(verdict, reply, usage)
        self.threads.remember_reply(request.host, reply.id, stored)
        if request.kind is Kind.SIDE:
            return None

        now = thread.touch(now)
        compacted = request.kind is Kind.COMPACTION or reply.compacted
        may_be_summary = compacted or verdict.may_be_compaction
        if thread.history_hash and reply.summary_line_hash and may_be_summary:
            self.threads.expect_summary(thread, request, reply.summary_line_hash)
        if compacted:
            thread.on_shrink(reply.by_kind.plus(TokensByKind(verdict.history.instructions)), now)
            return None

        estimate = stored.by_kind.total + verdict.preamble
        anchor = Anchor(usage, estimate, reply.by_kind.total) if usage else None
        truncated = None
        if anchor:
            thread.plateau, truncated = evidence.find_truncation(verdict, thread, anchor)
        thread.on_accepted(verdict, reply, stored.by_kind, anchor)
        if truncated:
            thread.on_truncated(request.account, truncated.window)
        if truncated and truncated.window:
            self.windows.on_plateau(Scope.of(request), thread.id, truncated.window, now)
        return truncated

    def on_refusal(
        self, verdict: Verdict, refusal: Refusal, now: float, possible: Set[Action]
    ) -> Verdict:
        request, thread = verdict.request, self.thread_of(verdict)
        if refusal.tokens and refusal.tokens < 2 * verdict.estimate:
            verdict = replace(verdict, sent_tokens=refusal.tokens)  # The backend's count wins.
        refusal = evidence.weigh_refusal(self.windows, verdict, refusal, now)
        unit, limits = refusal.unit, evidence.limits_shown(verdict, refusal)
        can_shorten = shortening.can_fit(verdict, limits)
        if request.kind is Kind.SIDE or (unit is Unit.STALE_REASONING and not can_shorten):
            return verdict  # No change of the guard's is to blame for that reasoning.

        thread.touch(now)
        thread.on_refused(verdict, refusal, limits)
        # From now on the thread reads as full, whatever its size was thought to be.
        window = self.windows.resolve(request, thread.id, now)
        full = window.tokens if window and unit is Unit.TOKENS else 0
        verdict = replace(
            verdict,
            window=window,
            measured_tokens=verdict.sent_tokens,
            meter_tokens=max(verdict.sent_tokens, full),
            refusal=refusal,
            excess=evidence.excess_shown(verdict, refusal),
            signature_in_the_way=request.signed
            and shortening.can_fit(replace(verdict, may_be_edited=True), limits),
        )
        case = Case(
            verdict,
            thread.progress,
            possible,
            first_refusal=not (verdict.limits or verdict.changes),
            can_shorten=can_shorten,
            first_of_its_kind=unit not in verdict.limits,
            message_too_large=0 < full < typed_message(request.items),
        )
        verdict = _decided(thread, case)
        if unit is Unit.OUTPUT and verdict.decision.action is Action.FORWARD:
            # A lower limit on the reply did not help, and its figures would only confuse.
            verdict = replace(verdict, refusal=thread.lessons_of(request.account).last_refusal)
        return verdict

    def on_rejected_edit(self, verdict: Verdict, possible: Set[Action]) -> Verdict:
        """The backend finds fault with a shortened request, so the client gets its refusal."""
        thread = self.thread_of(verdict)
        if refusal := thread.on_edit_rejected(verdict.request):
            verdict = replace(verdict, refusal=refusal)
            return _decided(thread, Case(verdict, thread.progress, possible, first_refusal=True))
        # That refusal is no longer at hand, so the backend has to repeat it.
        action = Action.RETRY if Action.RETRY in possible else Action.FORWARD
        return replace(verdict, decision=Decision(action, Reason.EDIT_REJECTED))


def _decided(thread: Thread, case: Case) -> Verdict:
    verdict = replace(case.verdict, decision=decide(ON_REFUSAL, case))
    thread.on_refusal_decided(verdict)
    return verdict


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
