"""When to step in, and how: a table for a request that arrives, and two for one that is refused.

The first row that applies decides, and a row whose action is not possible just now is skipped.
The rows go from the mildest answer to the last resort: forward it; pause, or send the reply that
makes this agent compact (its "cue"); let the client recover; shorten the request; give up aloud.
`case.py` defines the conditions, and `reasons.py` has the words.
"""

from collections.abc import Callable

from context_guard.core.case import Case
from context_guard.core.reasons import Decision
from context_guard.core.reasons import Reason as Why
from context_guard.core.thresholds import Action, Mode

Row = tuple[Action, Why, Callable[[Case], object]]

FORWARD, PAUSE, COMPACT = Action.FORWARD, Action.PAUSE, Action.COMPACT
RETRY, REWORD, OVERFLOW = Action.RETRY, Action.REWORD, Action.OVERFLOW

# fmt: off
ON_REQUEST: tuple[Row, ...] = (
    (FORWARD,  Why.COMPACTION,          lambda c: c.is_compaction),
    (RETRY,    Why.RECALL_ON_A_CHAIN,   lambda c: c.needs_history),
    (RETRY,    Why.BUDGET_ON_A_CHAIN,   lambda c: c.budget_needs_history),
    (OVERFLOW, Why.LOOPS,               lambda c: c.loops and c.is_agent),
    (FORWARD,  Why.NO_WINDOW,           lambda c: c.verdict.pressure is None),
    (FORWARD,  Why.BELOW_HARD,          lambda c: not c.has_reached(c.thresholds.hard)),
    (FORWARD,  Why.ACTION_WARN,         lambda c: c.mode is Mode.WARN),
    (FORWARD,  Why.ACTION_RESCUE,       lambda c: c.mode is Mode.RESCUE),
    (FORWARD,  Why.NO_USAGE,            lambda c: not c.measured),
    (FORWARD,  Why.SERVER_MANAGES,      lambda c: c.request.self_managed),
    (FORWARD,  Why.MAY_BE_COMPACTION,   lambda c: c.verdict.may_be_compaction),
    (FORWARD,  Why.REFUSED_BEFORE,      lambda c: c.being_shortened),
    (FORWARD,  Why.JUST_ANSWERED,       lambda c: c.just_answered),
    (FORWARD,  Why.NOT_DUE,             lambda c: not c.is_due),
    (FORWARD,  Why.FUTILE,              lambda c: c.beyond_compaction and c.unattended),
    (PAUSE,    Why.ACTION_PAUSE,        lambda c: c.mode is Mode.PAUSE),
    (FORWARD,  Why.NO_THREAD,           lambda c: c.auto and c.anonymous),
    (PAUSE,    Why.PERSON_TYPED,        lambda c: c.auto and c.person_typed),
    (FORWARD,  Why.IN_TIME,             lambda c: c.auto and c.compacts_in_time),
    (FORWARD,  Why.UNSEEN_MESSAGE,      lambda c: c.auto and c.risks_message),
    (FORWARD,  Why.FREES_LITTLE,        lambda c: c.auto and c.mostly_the_users),
    (FORWARD,  Why.TOO_SOON,            lambda c: c.too_soon),
    (COMPACT,  Why.HARD_THRESHOLD,      lambda c: c.may_cue and not c.barely_grown),
    (PAUSE,    Why.NO_CUE,              lambda c: c.mode is Mode.COMPACT),
    (FORWARD,  Why.NO_SAFE_WAY,         lambda c: True),
)

ON_REFUSAL: tuple[Row, ...] = (
    (FORWARD,  Why.REFUSED_UNDER_WARN,  lambda c: c.mode is Mode.WARN),
    (FORWARD,  Why.REPEATS,             lambda c: c.loops and not c.is_agent),
    (OVERFLOW, Why.TOO_MANY_TOOLS,      lambda c: c.too_many_tools and c.is_agent),
    (FORWARD,  Why.TOO_MANY_TOOLS,      lambda c: c.too_many_tools),
    (FORWARD,  Why.RECOVERS,            lambda c: c.mends_it),
    (OVERFLOW, Why.NO_CUE,              lambda c: c.passes_first_refusal and c.takes_notice),
    (FORWARD,  Why.RESCUE_WOULD_HELP,   lambda c: c.passes_first_refusal and c.can_shorten),
    (FORWARD,  Why.FIRST_REFUSAL,       lambda c: c.passes_first_refusal),
    (RETRY,    Why.NOT_ABOUT_TEXT,      lambda c: c.not_about_text and c.may_retry),
    (FORWARD,  Why.CANNOT_SHORTEN,      lambda c: c.only_for_shortening),
    (RETRY,    Why.SMALLER_COMPACTION,  lambda c: c.is_compaction and c.may_retry),
    (REWORD,   Why.SMALLEST_COMPACTION, lambda c: c.is_compaction),
    (FORWARD,  Why.SMALLEST_COMPACTION, lambda c: c.is_compaction),
    (REWORD,   Why.RECOVERS,            lambda c: c.asks_first and c.may_recover),
    (OVERFLOW, Why.ACTION_PAUSE,        lambda c: c.asks_first),
    (REWORD,   Why.UNSEEN_MESSAGE,      lambda c: c.cue_loses_message),
    (FORWARD,  Why.UNSEEN_MESSAGE,      lambda c: c.cue_loses_message),
    (RETRY,    Why.UNSEEN_OUTPUT,       lambda c: c.cue_loses_output and c.may_retry),
    (COMPACT,  Why.TURN_REFUSED,        lambda c: c.may_cue and c.compaction_is_safe),
    (RETRY,    Why.SHORTER_TURN,        lambda c: c.may_retry),
    (COMPACT,  Why.SHORTEST_TURN,       lambda c: c.may_cue),
    (REWORD,   Why.MAY_RECOVER,         lambda c: c.may_recover),
    (FORWARD,  Why.ASKS_AGAIN,          lambda c: c.may_recover),
    (FORWARD,  Why.SHORTEST_TURN,       lambda c: not c.takes_notice),
    (OVERFLOW, Why.TOOLS_TOO_LARGE,     lambda c: c.verdict.tools_too_large),
    (OVERFLOW, Why.NO_ROOM,             lambda c: c.progress.turns == 0),
    (OVERFLOW, Why.MESSAGE_TOO_LARGE,   lambda c: c.message_too_large),
    (OVERFLOW, Why.NO_ROOM,             lambda c: not c.compaction_may_help),
    (OVERFLOW, Why.CANNOT_SHORTEN,      lambda c: True),
    (FORWARD,  Why.TOO_LATE,            lambda c: True),
)

# The error speaks of size, and may be about something else. Nothing here outlasts the request.
ON_SUSPICION: tuple[Row, ...] = (
    (FORWARD,  Why.NOT_ITS_SIZE,        lambda c: not c.may_retry),
    (FORWARD,  Why.CLIENT_TRIES_FIRST,  lambda c: c.client_tries_first),
    (RETRY,    Why.MAY_BE_SIZE,         lambda c: True),
    (FORWARD,  Why.TOO_LATE,            lambda c: True),
)
# fmt: on


def decide(table: tuple[Row, ...], case: Case) -> Decision:
    return next(
        Decision(action, reason)
        for action, reason, applies in table
        if (action is FORWARD or action in case.possible) and applies(case)
    )
