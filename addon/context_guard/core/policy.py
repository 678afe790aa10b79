"""When to step in, and how: one table for a request that arrives, one for a request refused.

The first row that applies decides, and a row whose action is not possible just now is skipped.
Together they are a ladder: advise; pause or cue a compaction; let the client recover; shorten the
request; give up aloud.

Each interruption, and each shrink, leaves a mark, and the next one is due `repeat_percent` above
it. So sending again carries on, and a compaction that frees little cannot start a storm.
"""

from collections.abc import Callable

from context_guard.core.case import Case
from context_guard.core.rules import Action, Decision, Mode

Row = tuple[Action, str, Callable[[Case], object]]

FORWARD, PAUSE, COMPACT = Action.FORWARD, Action.PAUSE, Action.COMPACT
RETRY, REWORD, OVERFLOW = Action.RETRY, Action.REWORD, Action.OVERFLOW

LOOPS = "the client compacts again and again and gets nowhere, as if its own limit were too low"
MESSAGE_TOO_LARGE = "the last message alone is larger than the window"
NO_ROOM = "compacting did not make room"

# fmt: off
ON_REQUEST: tuple[Row, ...] = (
    (FORWARD,  "a compaction is never held back",     lambda c: c.is_compaction),
    (OVERFLOW, LOOPS,                                 lambda c: c.loops),
    (FORWARD,  "the model's window is unknown",       lambda c: c.pressure is None),
    (FORWARD,  "below the hard threshold",            lambda c: not c.has_reached(c.rules.hard)),
    (FORWARD,  "the action is warn",                  lambda c: c.mode is Mode.WARN),
    (FORWARD,  "the action is rescue",                lambda c: c.mode is Mode.RESCUE),
    (FORWARD,  "no usage has been reported yet",      lambda c: not c.measured),
    (FORWARD,  "the server manages this context",     lambda c: c.request.self_managed),
    (FORWARD,  "it may be a compaction",              lambda c: c.may_be_compaction),
    (FORWARD,  "it was refused at this size before",  lambda c: c.being_shortened),
    (FORWARD,  "the guard answered the one before",   lambda c: c.just_answered),
    (FORWARD,  "the next stop is not yet due",        lambda c: not c.is_due),
    (FORWARD,  "compacting frees too little",         lambda c: c.beyond_compaction and c.alone),
    (PAUSE,    "the action is pause",                 lambda c: c.mode is Mode.PAUSE),
    (FORWARD,  "the program declares no thread",      lambda c: c.auto and c.anonymous),
    (PAUSE,    "a person has just typed a message",   lambda c: c.auto and c.person_typed),
    (FORWARD,  "the agent compacts in time itself",   lambda c: c.auto and c.compacts_in_time),
    (FORWARD,  "a summary could lose the message",    lambda c: c.auto and c.risks_message),
    (FORWARD,  "a compaction would free little",      lambda c: c.auto and c.mostly_the_users),
    (FORWARD,  "too soon for this client to compact", lambda c: c.too_soon),
    (COMPACT,  "the hard threshold was reached",      lambda c: c.may_cue and not c.barely_grown),
    (PAUSE,    "it cannot be made to compact",        lambda c: c.mode is Mode.COMPACT),
    (FORWARD,  "there is no safe way to step in",     lambda c: True),
)

ON_REFUSAL: tuple[Row, ...] = (
    (FORWARD,  "refused, and the action is warn",     lambda c: c.mode is Mode.WARN),
    (OVERFLOW, "it cannot be made to compact",        lambda c: c.owed_refusal and c.takes_notice),
    (FORWARD,  "refused for the first time",          lambda c: c.owed_refusal),
    (RETRY,    "a smaller compaction may fit",        lambda c: c.is_compaction and c.may_retry),
    (REWORD,   "the compaction can be no smaller",    lambda c: c.is_compaction),
    (FORWARD,  "the compaction can be no smaller",    lambda c: c.is_compaction),
    (RETRY,    "refused for its images or a change",  lambda c: c.not_about_text and c.may_retry),
    (REWORD,   "the client recovers by itself",       lambda c: c.asks_first and c.may_recover),
    (OVERFLOW, "the action is pause",                 lambda c: c.asks_first),
    (REWORD,   "a summary could lose the message",    lambda c: c.cue_loses_message),
    (FORWARD,  "a summary could lose the message",    lambda c: c.cue_loses_message),
    (RETRY,    "a summary would lose the new output", lambda c: c.cue_loses_output and c.may_retry),
    (COMPACT,  "the backend refused the turn",        lambda c: c.may_cue and c.compaction_is_safe),
    (RETRY,    "a shorter turn may fit",              lambda c: c.may_retry),
    (COMPACT,  "refused, and it can be no shorter",   lambda c: c.may_cue),
    (REWORD,   "the client may recover by itself",    lambda c: c.may_recover),
    (FORWARD,  "the client will ask again",           lambda c: c.may_recover),
    (FORWARD,  "refused, and it can be no shorter",   lambda c: not c.takes_notice),
    (OVERFLOW, NO_ROOM,                               lambda c: c.progress.turns == 0),
    (OVERFLOW, MESSAGE_TOO_LARGE,                     lambda c: c.message_too_large),
    (OVERFLOW, NO_ROOM,                               lambda c: not c.compaction_may_help),
    (OVERFLOW, "it cannot be made any shorter",       lambda c: True),
    (FORWARD,  "refused, and too late to answer",     lambda c: True),
)
# fmt: on


def decide(table: tuple[Row, ...], case: Case) -> Decision:
    return next(
        Decision(action, reason)
        for action, reason, applies in table
        if (action is FORWARD or action in case.possible) and applies(case)
    )
