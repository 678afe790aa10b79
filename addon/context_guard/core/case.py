"""The conditions that the policy's tables are written in.

A `Case` puts together what is known of one request and what has happened to its thread so far.
Each property answers one plain question about them, so that a row of the policy reads as a rule.
"""

from collections.abc import Set
from dataclasses import dataclass

from context_guard.core.items import Part, typed_message
from context_guard.core.limits import ON_ONE_ITEM
from context_guard.core.model import Habits, Kind, Request, Sender, Unit
from context_guard.core.progress import Ask, Phase, Progress
from context_guard.core.thresholds import Action, Mode, Thresholds, outlives_summary
from context_guard.core.verdict import Verdict

MOST_CUES = 2
MOST_RETRIES = 3
_STRICT_CUE_GAP = 10
_KEPT_BY_A_COMPACTION = Part.INSTRUCTIONS, Part.DEFINITION, Part.USER
_MOSTLY = 0.75
_NOT_FOR_COMPACTING = *ON_ONE_ITEM, Unit.PAGES, Unit.RATE, Unit.OUTPUT


@dataclass(slots=True)
class Case:
    verdict: Verdict
    progress: Progress
    possible: Set[Action]
    """The answers that the client understands, and that the transport can still give."""
    measured: bool = True
    """The backend has reported this thread's usage, or refused it."""
    being_shortened: bool = False
    first_refusal: bool = False
    can_shorten: bool = False
    first_of_its_kind: bool = False
    owes_recall: bool = False
    budget_needs_history: bool = False
    message_too_large: bool = False

    # The settings, and the sender.

    @property
    def request(self) -> Request:
        return self.verdict.request

    @property
    def thresholds(self) -> Thresholds:
        return self.verdict.thresholds

    @property
    def mode(self) -> Mode:
        return self.thresholds.mode

    @property
    def auto(self) -> bool:
        return self.mode is Mode.AUTO

    @property
    def anonymous(self) -> bool:
        return self.verdict.sender is Sender.ANONYMOUS

    @property
    def habits(self) -> Habits:
        return self.request.origin.habits or Habits()

    @property
    def unattended(self) -> bool:
        return not self.request.origin.attended

    @property
    def person_typed(self) -> bool:
        return not self.unattended and self.request.origin.typed > 0

    @property
    def is_compaction(self) -> bool:
        return self.request.kind is Kind.COMPACTION

    @property
    def takes_notice(self) -> bool:
        """Whether the notice may stand in for a refusal."""
        if self.is_agent:
            return True
        may_be_compaction = self.is_compaction or self.verdict.may_be_compaction
        if may_be_compaction or self.request.self_managed or self.only_for_shortening:
            return False
        if self.mode in (Mode.PAUSE, Mode.COMPACT):
            return True
        twice_in_a_row = self.progress.phase is Phase.RESENT
        return self.verdict.sender is Sender.DECLARED and self.person_typed and not twice_in_a_row

    @property
    def passes_first_refusal(self) -> bool:
        """An unknown program may recover by itself, or be testing for the error."""
        return not self.is_agent and self.first_refusal and self.mode is not Mode.RESCUE

    @property
    def asks_first(self) -> bool:
        """Under `pause`, the user hears of a refusal before the guard does anything about it."""
        return self.mode is Mode.PAUSE and self.first_refusal and not self.recovery_failed

    @property
    def client_tries_first(self) -> bool:
        """A server's fault may pass, and an unknown program may have its own way out."""
        fleeting = bool(self.verdict.refusal and self.verdict.refusal.fleeting)
        first = self.first_of_its_kind and not self.verdict.attempt.tries
        return first and (fleeting or self.passes_first_refusal or self.asks_first)

    # What was refused.

    @property
    def unit(self) -> Unit | None:
        return self.verdict.refusal.unit if self.verdict.refusal else None

    @property
    def not_about_text(self) -> bool:
        """Shortening mends it for far less than a compaction would lose."""
        if self.unit is Unit.BYTES:
            return self.verdict.mostly_attachments
        return self.unit is not Unit.TOKENS

    @property
    def only_for_shortening(self) -> bool:
        """If shortening cannot mend it, the backend's own error says best what is wrong."""
        return self.unit in _NOT_FOR_COMPACTING

    @property
    def mends_it(self) -> bool:
        return self.unit in self.habits.mends and self.first_of_its_kind

    @property
    def too_many_tools(self) -> bool:
        return self.unit is Unit.TOOLS

    # When an interruption is due.

    def has_reached(self, percent: float) -> bool:
        pressure = self.verdict.pressure
        return pressure is not None and pressure >= percent

    @property
    def is_due(self) -> bool:
        return self.has_reached(self.thresholds.due(self.progress.last_stop_percent))

    @property
    def just_answered(self) -> bool:
        return self.progress.phase is Phase.ANSWERED and self.thresholds.repeat > 0

    @property
    def barely_grown(self) -> bool:
        """With `repeat_percent: 0` a pause repeats at once, but a compaction must not."""
        last_stop = None if self.thresholds.repeat else self.progress.last_stop_percent
        return last_stop is not None and not self.has_reached(last_stop + _STRICT_CUE_GAP)

    # What a compaction would do.

    @property
    def compacts_in_time(self) -> bool:
        """The agent will compact by itself before it reaches the window in force."""
        window = self.verdict.window_tokens
        if self.thresholds.hard_is_chosen or self.habits.counts_low or window is None:
            return False
        if self.verdict.spared:  # It goes by its usage, which the budget keeps low.
            return False
        # OpenCode's compaction was put off until the model had read the new output.
        cue_put_off = self.habits.summarises_unseen and self.verdict.removed > 0
        return self.request.origin.compacts_at <= window and not cue_put_off

    @property
    def long_message(self) -> bool:
        """The model has not seen it, and a summary might not keep it whole."""
        return not outlives_summary(self.request.origin.typed, self.verdict.window_tokens or 0)

    @property
    def risks_message(self) -> bool:
        return self.long_message and not self.habits.counts_low

    @property
    def cue_loses_message(self) -> bool:
        return self.habits.summarises_unseen and self.long_message and self.may_recover

    @property
    def cue_loses_output(self) -> bool:
        return self.habits.summarises_unseen and not typed_message(self.request.items)

    @property
    def beyond_compaction(self) -> bool:
        return self.progress.futile >= MOST_CUES

    @property
    def compaction_may_help(self) -> bool:
        return self.progress.cues < MOST_CUES and not self.beyond_compaction

    @property
    def may_cue(self) -> bool:
        wanted = self.mode is not Mode.PAUSE and not self.message_too_large
        return wanted and self.compaction_may_help and self.progress.ask is not Ask.IGNORED

    @property
    def may_recover(self) -> bool:
        return self.habits.recovers_alone and self.compaction_may_help

    @property
    def recovery_failed(self) -> bool:
        """No turn has been accepted since the last cue or compaction."""
        return self.progress.cues > 0 or self.progress.turns == 0

    @property
    def too_soon(self) -> bool:
        turns = self.progress.turns
        recent = turns is not None and turns < self.habits.turns_between_compactions
        return recent or self.request.origin.too_short_to_compact

    @property
    def compaction_is_safe(self) -> bool:
        return not (self.too_soon or self.recovery_failed)

    @property
    def mostly_the_users(self) -> bool:
        """Most of the request is what a compaction would keep anyway."""
        items = [*self.request.preamble, *self.request.items]
        own = sum(item.tokens for item in items if item.part in _KEPT_BY_A_COMPACTION)
        return not self.request.parent and own > _MOSTLY * sum(item.tokens for item in items)

    @property
    def loops(self) -> bool:
        return self.progress.loops and self.mode is not Mode.WARN

    @property
    def is_agent(self) -> bool:
        return self.verdict.sender is Sender.AGENT

    @property
    def needs_history(self) -> bool:
        """The removed text is in the client's history, which a chained request does not hold."""
        return self.owes_recall and self.verdict.comes_back_whole and self.verdict.may_be_edited

    @property
    def may_retry(self) -> bool:
        return self.can_shorten and self.verdict.attempt.tries < MOST_RETRIES
