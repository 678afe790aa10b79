"""What the guard learns, and does, when the backend turns a request down."""

from collections.abc import Callable, Set
from dataclasses import dataclass

from msgspec.structs import replace

from context_guard.core import evidence
from context_guard.core.attempts import Attempt, Attempts
from context_guard.core.case import Case
from context_guard.core.items import typed_message
from context_guard.core.lessons import TRUST_SECONDS, Lessons, replaced
from context_guard.core.limits import Limits, Reach
from context_guard.core.losses import Shortened
from context_guard.core.meter import Anchor
from context_guard.core.model import Kind, Refusal, Request, Unit, Usage
from context_guard.core.policy import ON_REFUSAL, ON_SUSPICION, decide
from context_guard.core.reasons import Decision, Reason
from context_guard.core.thread import Thread
from context_guard.core.thresholds import Action
from context_guard.core.verdict import Verdict
from context_guard.core.windows import Scope, Windows

Preview = Callable[[Request, Limits], Shortened]

_MOST_PREVIEWED = 2000
"""Every other stream waits for a preview, so none is made of more items than this."""


@dataclass
class Setback:
    thread: Thread
    lessons: Lessons
    windows: Windows
    attempts: Attempts
    preview: Preview
    possible: Set[Action]
    now: float

    def on_refusal(self, verdict: Verdict, refusal: Refusal) -> Verdict:
        """The new verdict has no refusal if the error is not taken for one."""
        if _confirms(verdict, refusal):
            return self._after_test(replace(verdict, refusal=refusal))
        if refusal.tokens and refusal.tokens < 2 * verdict.estimate:
            verdict = replace(verdict, sent_tokens=refusal.tokens)  # The backend's count wins.
        if not refusal.certain and evidence.figures_disagree(verdict, refusal):
            return verdict
        if self.lessons.doubted or evidence.figures_agree(verdict, refusal):
            refusal = refusal._replace(certain=True)
        refusal = evidence.weigh_refusal(self.windows, verdict, refusal, self.now)
        if verdict.request.kind is Kind.SIDE:
            return verdict
        self.thread.touch(self.now)
        return (self._on_certainty if refusal.certain else self._on_suspicion)(verdict, refusal)

    def on_invalid(self, verdict: Verdict, *, recalled_attachment: bool) -> Verdict | None:
        """The backend finds fault with a request. None if the client is to hear just that."""
        if verdict.tested:
            return self._after_test(verdict)
        if recalled_attachment and not self.thread.text_only_recall:
            self.thread.text_only_recall = True
            return self._again(verdict, Reason.IMAGE_REJECTED)
        self._expect(verdict, None)
        if not verdict.is_edited or verdict.request.kind is Kind.SIDE:
            return None
        again, self.lessons.edit_rejected = self.lessons.edit_rejected, True
        if again or verdict.newly_shortened:  # The edit may be to blame, so it is not repeated.
            self.lessons.forget()
        if again or not verdict.newly_shortened:
            return None
        # The first time, the client gets the refusal that it would have had alone.
        if (refusal := verdict.attempt.refusal) and refusal.certain:
            return self._decided(self._case(replace(verdict, refusal=refusal), first_refusal=True))
        if refusal and refusal.original:
            self.lessons.suspicion_failed = True
            decision = Decision(Action.FORWARD, Reason.EDIT_REJECTED)
            return replace(verdict, refusal=refusal, decision=decision)
        self._expect(verdict, Attempt(1, unedited=True))  # The backend has to repeat it.
        return self._again(verdict, Reason.EDIT_REJECTED)

    def without_budget(self, verdict: Verdict) -> Verdict:
        """A budget never costs a turn."""
        self._expect(verdict, verdict.attempt._replace(unbudgeted=True))
        return self._again(verdict, Reason.BUDGET_REJECTED)

    def _on_certainty(self, verdict: Verdict, refusal: Refusal) -> Verdict:
        request, unit, lessons = verdict.request, refusal.unit, self.lessons
        shown = evidence.limits_shown(verdict, refusal)
        if unit is not Unit.STALE_REASONING:  # If it was a test, the limit has changed.
            lessons.limits = tuple(one for one in lessons.limits if one not in verdict.tested)
        if any(one.unit is unit and one.size < verdict.counted(unit) for one in lessons.limits):
            lessons.trusted_until[unit] = self.now + TRUST_SECONDS
        lessons.pending = replaced(lessons.pending, shown)
        if refusal.tokens == verdict.sent_tokens and request.kind is Kind.TURN:
            self.thread.meter.anchor = Anchor(Usage(verdict.sent_tokens, 0), verdict.estimate)
        # From now on the thread reads as full, whatever its size was thought to be.
        window = self.windows.resolve(request, self.thread.id, self.now)
        full = window.tokens if window and unit is Unit.TOKENS else 0
        unsigned = replace(verdict, may_be_edited=True)
        verdict = replace(
            _refused(verdict, refusal),
            window=window,
            meter_tokens=max(verdict.sent_tokens, full),
            signature_in_the_way=request.signed and self._can_fit(unsigned, shown),
        )
        case = self._case(
            verdict,
            first_refusal=not (verdict.limits or verdict.tested),
            can_shorten=self._can_fit(verdict, shown),
            first_of_its_kind=all(limit.unit is not unit for limit in verdict.limits),
            message_too_large=0 < full < typed_message(request.items),
        )
        verdict = self._decided(case, shown)
        if unit is Unit.OUTPUT and verdict.decision.action is Action.FORWARD:
            # A lower limit on the reply did not help, and its figures would only confuse.
            verdict = replace(verdict, refusal=verdict.attempt.refusal or refusal)
        return verdict

    def _on_suspicion(self, verdict: Verdict, error: Refusal) -> Verdict:
        shown = tuple(
            one._replace(reach=Reach.SEEN) for one in evidence.limits_shown(verdict, error)
        )
        lessons, refused = self.lessons, _refused(verdict, error)
        # A retry is smaller than what was accepted, and is suspected all the same.
        is_new = verdict.attempt.tries or lessons.is_new_size(verdict.counted, error.unit)
        case = self._case(
            refused,
            first_refusal=not verdict.limits,
            first_of_its_kind=lessons.left_to_client != error.unit,
            can_shorten=bool(
                is_new and not lessons.suspicion_failed and self._can_fit(verdict, shown)
            ),
        )
        decision = decide(ON_SUSPICION, case)
        if decision.action is Action.RETRY:
            self._expect(verdict, _next_attempt(refused, shown))
            return replace(refused, decision=decision)
        self._expect(verdict, None)
        lessons.suspicion_failed |= bool(verdict.attempt.tries)
        if decision.reason is not Reason.NOT_ITS_SIZE:
            lessons.left_to_client = error.unit
        return replace(verdict, decision=decision)

    def _after_test(self, verdict: Verdict) -> Verdict:
        """The request is sent again, this time within its limits."""
        self._expect(verdict, None)
        self.lessons.pending = ()
        return self._again(verdict, Reason.STILL_HOLDS)

    def _decided(self, case: Case, shown: Limits = ()) -> Verdict:
        verdict = replace(case.verdict, decision=decide(ON_REFUSAL, case))
        action = verdict.decision.action
        self.thread.on_refusal_decided(verdict)
        self._expect(verdict, _next_attempt(verdict, shown) if action is Action.RETRY else None)
        if verdict.attempt.tries and action in (Action.FORWARD, Action.OVERFLOW):
            self.lessons.pending = ()  # A rescue that fails leaves nothing behind.
            self.windows.withdraw(Scope.of(verdict.request), self.thread.id)
        return verdict

    def _can_fit(self, verdict: Verdict, shown: Limits) -> bool:
        """Whether another try could bring the request within these limits too."""
        if not verdict.is_shortenable:
            return verdict.may_be_edited  # A chain is first made to send its whole history.
        if not any(verdict.counted(limit.unit) > limit.size for limit in shown):
            return False
        if len(verdict.request.items) > _MOST_PREVIEWED:  # The next try will show it.
            return verdict.newly_shortened or not verdict.attempt.tries
        rooms = replace(verdict, limits=(*verdict.limits, *shown)).rooms
        return self.preview(verdict.request, rooms).fits

    def _case(self, verdict: Verdict, **facts: bool) -> Case:
        return Case(verdict, self.thread.progress, self.possible, **facts)

    def _again(self, verdict: Verdict, reason: Reason) -> Verdict:
        return replace(verdict, decision=Decision.retry_if(self.possible, reason))

    def _expect(self, verdict: Verdict, attempt: Attempt | None) -> None:
        self.attempts.expect(verdict.request, self.thread.id, self.now, attempt)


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
