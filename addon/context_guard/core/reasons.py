"""Why the guard decided as it did. The values are shown to people, and kept in the ledger."""

from collections.abc import Set
from enum import StrEnum
from typing import NamedTuple, Self

from context_guard.core.thresholds import Action

BEARER_HINT = "; it is signed for AWS, and only with a bearer token could it be shortened to fit"


class Reason(StrEnum):
    # For a request that arrives.
    SIDE_REQUEST = "a side request is never held back"
    COMPACTION = "a compaction is never held back"
    LOOPS = "the client compacts again and again and gets nowhere, as if its own limit were too low"
    RECALL_ON_A_CHAIN = "the model asked for removed text, which only the whole history has"
    BUDGET_ON_A_CHAIN = "the budget can only be applied to the whole history"
    NO_WINDOW = "the model's window is unknown"
    BELOW_HARD = "below the hard threshold"
    ACTION_WARN = "the action is warn"
    ACTION_RESCUE = "the action is rescue"
    ACTION_PAUSE = "the action is pause"
    NO_USAGE = "no usage has been reported yet"
    SERVER_MANAGES = "the server manages this context"
    MAY_BE_COMPACTION = "it may be a compaction"
    REFUSED_BEFORE = "it was refused at this size before"
    JUST_ANSWERED = "the guard answered the one before"
    NOT_DUE = "the next stop is not yet due"
    FUTILE = "compacting frees too little"
    NO_THREAD = "the program declares no thread"
    PERSON_TYPED = "a person has just typed a message"
    IN_TIME = "the agent compacts in time by itself"
    UNSEEN_MESSAGE = "a summary could lose the new message"
    FREES_LITTLE = "a compaction would free little"
    TOO_SOON = "too soon for this client to compact"
    HARD_THRESHOLD = "the hard threshold was reached"
    NO_CUE = "it cannot be made to compact"
    NO_SAFE_WAY = "there is no safe way to step in"

    # For a request that was refused.
    REFUSED_UNDER_WARN = "refused, and the action is warn"
    REPEATS = "the model makes the same calls after each rescue, so it is rescued no more"
    FIRST_REFUSAL = "refused for the first time"
    RESCUE_WOULD_HELP = "refused for the first time, and the program may have its own way out"
    SMALLER_COMPACTION = "a smaller compaction may fit"
    SMALLEST_COMPACTION = "the compaction can be no smaller"
    NOT_ABOUT_TEXT = "shortening loses less than a compaction would"
    RECOVERS = "the client recovers by itself"
    UNSEEN_OUTPUT = "a summary would lose the new output"
    TURN_REFUSED = "the backend refused the turn"
    SHORTER_TURN = "a shorter turn may fit"
    SHORTEST_TURN = "refused, and it can be no shorter"
    MAY_RECOVER = "the client may recover by itself"
    ASKS_AGAIN = "the client will ask again"
    TOO_MANY_TOOLS = "it offers more tools than the backend takes"
    TOOLS_TOO_LARGE = "the definitions of its tools alone fill the window"
    NO_ROOM = "compacting did not make room"
    MESSAGE_TOO_LARGE = "the last message alone is larger than the window"
    CANNOT_SHORTEN = "it cannot be made any shorter"
    TOO_LATE = "refused, and too late to answer"
    EDIT_REJECTED = "the shortened request was rejected"
    BUDGET_REJECTED = "it was rejected under its budget, and goes whole instead"
    IMAGE_REJECTED = "the backend takes no image in a tool's output"
    STILL_HOLDS = "its limit was tested, and still holds"

    # For an error about one item.
    MAY_BE_MENDED = "its history has a defect that can be mended"
    MEND_NEEDS_HISTORY = "only the whole history can show a defect"
    OWN_WAY_OUT = "its history has a defect, and the client may have its own way out"
    NOT_MENDED = "its history has a defect, and mending is turned off"
    SIGNED = "its history has a defect, which could be mended only with a bearer token for AWS"
    MENDS_FAILED = "its history was mended, and the backend still rejects it"
    SEALED_SUMMARY = (
        "the backend cannot read the summary that holds this thread's past. "
        "Go back to the account or provider that wrote it, or start a new session"
    )

    # For an error that only speaks of size.
    MAY_BE_SIZE = "the error may be about its size"
    CLIENT_TRIES_FIRST = "the error may be about its size, and the client's own retry comes first"
    NOT_ITS_SIZE = "the error speaks of size, but a shorter request is unlikely to help"


class Decision(NamedTuple):
    action: Action
    reason: Reason

    @classmethod
    def retry_if(cls, possible: Set[Action], reason: Reason) -> Self:
        """If it is too late to have the request sent again, the client gets the error."""
        return cls(Action.RETRY if Action.RETRY in possible else Action.FORWARD, reason)
