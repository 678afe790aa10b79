"""What the guard does when the backend rejects a request for one item of its history.

A mend follows a rejection, and needs two pieces of evidence: the error speaks of a defect, and the
request shows it. It is kept once the backend has accepted it.
"""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from msgspec.structs import replace

from context_guard.core.attempts import Attempts, Trial
from context_guard.core.case import MOST_RETRIES
from context_guard.core.items import Part, count_replies
from context_guard.core.lessons import Lessons
from context_guard.core.mends import Defect, Mends
from context_guard.core.model import Failure, Habits, Kind, Sender
from context_guard.core.reasons import Decision, Reason
from context_guard.core.thresholds import Action, Mode
from context_guard.core.verdict import Verdict

Propose = Callable[[Mends, Sequence[Defect]], Trial | None]
"""Adds to those mends one for the first of these defects that the request shows."""


@dataclass
class Rejection:
    verdict: Verdict
    error: Failure
    lessons: Lessons
    attempts: Attempts
    possible: Set[Action]

    def decide(self, propose: Propose, *, enabled: bool) -> Verdict | None:
        """None if no defect is to blame."""
        verdict, running = self.verdict, self.verdict.trial
        if verdict.request.kind is Kind.SIDE or not (self.error.defects or running):
            return None
        if running:
            return self._after_trial(running, propose)
        if Defect.SUMMARY in self.error.defects and self._has_summary:
            return self._forwarded(Reason.SEALED_SUMMARY)
        trial = propose(self.lessons.mends, self.error.defects)
        if not (trial or (verdict.comes_back_whole and not self.error.bare)):
            return self._forwarded(Reason.SEALED_SUMMARY) if self._blames_summary else None
        if obstacle := self._obstacle(trial, enabled=enabled):
            return self._forwarded(obstacle)
        if self._client_goes_first:
            self.lessons.left_to_client = self._topic
            if verdict.sender is not Sender.AGENT:
                self.lessons.refused_at_reply = count_replies(verdict.request.items)
            return self._forwarded(Reason.OWN_WAY_OUT)
        if trial is None or verdict.comes_back_whole:
            return self._again(Reason.MEND_NEEDS_HISTORY)
        return self._try(trial._replace(error=self.error, tries=1))

    def _after_trial(self, last: Trial, propose: Propose) -> Verdict | None:
        if not (self.error.defects or self.error.invalid):
            return None  # An outage or a bad key says nothing of the mends.
        tried = {change.kind for change in last.changes}
        defects = [defect for defect in self.error.defects if defect not in tried]
        if last.tries < MOST_RETRIES and (trial := propose(last.mends, defects)):
            changes = *last.changes, *trial.changes
            return self._try(Trial(trial.mends, changes, last.error, last.tries + 1))
        self._remember(last._replace(failed=True))
        reason = Reason.SEALED_SUMMARY if self._blames_summary else Reason.MENDS_FAILED
        return replace(self._forwarded(reason), rejection=last.error)

    def _obstacle(self, trial: Trial | None, *, enabled: bool) -> Reason | None:
        request = self.verdict.request
        if not enabled or self.verdict.thresholds.mode is Mode.WARN:
            return Reason.NOT_MENDED
        if request.signed:
            return Reason.SIGNED
        if self.lessons.falls_back and self.verdict.thresholds.mode is not Mode.RESCUE:
            return Reason.OWN_WAY_OUT
        failed = self.attempts.trial(request, self.verdict.thread_id)
        if failed and trial and {*trial.changes} <= {*failed.changes}:
            return Reason.SEALED_SUMMARY if self._blames_summary else Reason.MENDS_FAILED
        return None

    @property
    def _client_goes_first(self) -> bool:
        verdict, habits = self.verdict, self.verdict.request.origin.habits
        unknown = habits is None and verdict.thresholds.mode is not Mode.RESCUE
        mends_it = not (habits or Habits()).mends.isdisjoint(self.error.defects)
        first_time = self.lessons.left_to_client != self._topic and not self.lessons.mends
        return (unknown or mends_it) and first_time

    @property
    def _topic(self) -> str:
        return ", ".join(self.error.defects)

    @property
    def _has_summary(self) -> bool:
        return any(item.part is Part.SUMMARY for item in self.verdict.request.items)

    @property
    def _blames_summary(self) -> bool:
        """It is sealed as reasoning is, and no reasoning is left to blame."""
        return "crypt" in self.error.message and self._has_summary

    def _try(self, trial: Trial) -> Verdict:
        self._remember(trial)
        return self._again(Reason.MAY_BE_MENDED)

    def _remember(self, trial: Trial) -> None:
        self.attempts.set_trial(self.verdict.request, self.verdict.thread_id, trial)

    def _again(self, reason: Reason) -> Verdict:
        """If it is too late to ask for that, the client's next request gets the mends."""
        decision = Decision.retry_if(self.possible, reason)
        return replace(self.verdict, rejection=self.error, decision=decision)

    def _forwarded(self, reason: Reason) -> Verdict:
        return replace(
            self.verdict, rejection=self.error, decision=Decision(Action.FORWARD, reason)
        )
