"""How far a reply is believed, and what it teaches about a model's window.

Backends and gateways report odd figures now and then. So each figure is checked against the
guard's own estimate first, and one odd reply changes nothing for other threads.
"""

from context_guard.core.items import Part, totals, typed_message
from context_guard.core.limits import ESTIMATED, FITS, IN_TOKENS, Limit, Limits, least_output
from context_guard.core.losses import Excess
from context_guard.core.mends import Defect
from context_guard.core.meter import Anchor
from context_guard.core.model import Failure, Kind, Refusal, Reply, Unit, Usage
from context_guard.core.thread import Thread
from context_guard.core.truncation import Plateau, Truncated, cut_to_size, lost_its_text
from context_guard.core.verdict import Verdict
from context_guard.core.windows import Scope, Windows

_ROUND = 256
_SMALLEST_FIGURE = 4000
"""Years and error codes are smaller."""
_SAME_SIZE, _SURELY_BELOW = 0.08, 0.7
_IMAGE_FRAMING = 300
_FITS_STATED = 0.95
_FITS_UNSTATED = 0.85
"""A refusal that states no limit leaves open how far below the request it is."""
_FITS_AGAIN = {Kind.TURN: 0.5, Kind.COMPACTION: 0.6}
"""The request that was refused had just been shortened. The last try goes lower still."""


def weigh_reply(windows: Windows, verdict: Verdict, reply: Reply, now: float) -> Usage | None:
    """Learns from the usage as far as it can be believed. Returns it if the meter may use it."""
    usage, scope = reply.context, Scope.of(verdict.request)
    if usage is None:
        return None
    if 2 * verdict.estimate >= usage.input:
        windows.on_accepted(scope, usage.input, now)
    elif verdict.window and usage.input > verdict.window.tokens:
        return None
    # A local server stops at its window, a round number. A cap on output is a round number itself.
    output = usage.output + reply.hidden
    capped = output == verdict.request.max_output or not (output % 1000 and output % _ROUND)
    if reply.ran_out and not capped and (usage.input + output) % _ROUND == 0:
        windows.on_stated_limit(scope, verdict.thread_id, Refusal(limit=usage.input + output), now)
    return usage


def figures_agree(verdict: Verdict, refusal: Refusal) -> bool:
    """It states a limit that this request is over, and not by more than a step would explain."""
    size = verdict.size_in(refusal.unit) + (refusal.output if refusal.unit is Unit.TOKENS else 0)
    return bool(refusal.limit and FITS * refusal.limit < size < 2 * refusal.limit)


def of_a_whole_history(error: Refusal | Failure) -> Refusal | Failure:
    """If the guard has cut nothing, stale reasoning is a defect of the client's."""
    if isinstance(error, Failure) or error.unit is not Unit.STALE_REASONING:
        return error
    said, defects = "its reasoning is bound to another conversation", (Defect.REASONING,)
    return Failure(invalid=True, message=said, defects=defects, original=error.original)


def suspicion(verdict: Verdict, error: Failure) -> Refusal | None:
    """An error with no word for size may still give a figure that fits, or come near the window."""
    size, window = verdict.sent_tokens, verdict.window_tokens
    near_window = error.bare and window and size > FITS * window
    fits = any(
        abs(figure - size) < _SAME_SIZE * size
        or (size / 2 < figure < size / FITS and not (figure % 1000 and figure % 1024))
        for figure in error.figures
        if figure >= _SMALLEST_FIGURE
    )
    suspected = Refusal(certain=False, original=error.original, fleeting=error.fleeting)
    return suspected if near_window or fits else None


def figures_disagree(verdict: Verdict, refusal: Refusal) -> bool:
    size = verdict.size_in(refusal.unit) + refusal.output
    return bool(refusal.limit and size < _SURELY_BELOW * refusal.limit)


def weigh_refusal(windows: Windows, verdict: Verdict, refusal: Refusal, now: float) -> Refusal:
    """Learns from a refusal as far as it can be believed, and returns what it really means."""
    asked = verdict.max_output or verdict.request.max_output
    if (
        refusal.unit is Unit.RATE
        and asked
        and (refusal.size or 0) > verdict.sent_tokens + asked / 2
    ):
        return refusal._replace(output=asked)  # Its figure counts the reply that was asked for.
    if refusal.unit is not Unit.TOKENS:
        return refusal
    tokens, scope, thread = verdict.sent_tokens, Scope.of(verdict.request), verdict.thread_id
    room = refusal.room or verdict.window_tokens
    if (
        not (room and 2 * verdict.estimate > room)
        and verdict.mostly_attachments
        and verdict.by_kind.images
    ):
        # Some gateways bill images as text.
        return Refusal(Unit.BYTES, certain=refusal.certain, original=refusal.original)
    if not refusal.certain:
        return refusal
    if refusal.limit:
        if 2 * (tokens + refusal.output) >= refusal.limit:
            others = windows.resolve(verdict.request, "", now)
            windows.on_stated_limit(scope, thread, refusal, now, known=others)
    elif verdict.request.kind is not Kind.SIDE and not verdict.uncertain:
        windows.on_refused(scope, thread, tokens, verdict.window, now)
    return refusal


def limits_shown(verdict: Verdict, refusal: Refusal) -> Limits:
    """What the thread's next requests have to keep to. Empty if shortening could not meet it."""
    unit, stated, asked = refusal.unit, refusal.limit, verdict.request.max_output
    if stated and refusal.output and asked:  # The reply can give way before any input does.
        for_input = verdict.estimated(stated - least_output(stated, asked))
        on_input = unit if unit in IN_TOKENS else Unit.TOKENS
        limit = Limit(on_input, for_input, fits=_FITS_STATED, stated=stated)
        return limit, Limit(Unit.OUTPUT, stated, stated=stated)
    if unit is Unit.STALE_REASONING:
        return (Limit(unit, 0),)
    most, size = _most_as_stated(verdict, refusal), verdict.size_in(unit)
    # Of a chain, the guard knows all the tokens, and of anything else only the newest part.
    in_part = verdict.comes_back_whole and unit not in IN_TOKENS
    if unit in (Unit.OUTPUT, Unit.TOOLS) or (in_part and not most):
        return ()
    fits = _FITS_STATED
    if not (most and (most < size or in_part)):
        most, fits = size - 1, _share_that_fits(verdict, unit)
    if unit is Unit.TOKENS and size > 2 * verdict.estimate and verdict.mostly_attachments:
        unit, most = Unit.BYTES, verdict.size_in(Unit.BYTES) * most // size  # Billed as text.
    most = verdict.estimated(most) if unit in IN_TOKENS else most
    counted = unit not in ESTIMATED and fits > _FITS_AGAIN[Kind.COMPACTION]
    return (Limit(unit, most, fits=1 if counted else fits, stated=stated),)


def _most_as_stated(verdict: Verdict, refusal: Refusal) -> int | None:
    unit, stated, size = refusal.unit, refusal.limit, verdict.size_in(refusal.unit)
    if stated and refusal.size and unit is Unit.RATE:  # Its figure may count the reply too.
        return max(1, min(size * stated // refusal.size, size - refusal.size + stated))
    if stated and refusal.size and unit is Unit.IMAGE_BYTES:
        # Some count an image as it is sent, in base64, and others once it is decoded.
        sizes = [item.bytes for item in verdict.sent if item.part is Part.IMAGE]
        as_sent = any(0 <= size - refusal.size < _IMAGE_FRAMING for size in sizes)
        return _IMAGE_FRAMING + (stated if as_sent else stated * 4 // 3)
    return refusal.room


def _share_that_fits(verdict: Verdict, unit: Unit) -> float:
    """Of a request that was refused with no limit stated."""
    if verdict.newly_shortened:
        return _FITS_AGAIN[verdict.request.kind] ** max(1, verdict.attempt.tries)
    if unit is Unit.TOKENS and verdict.window:
        return min(_FITS_UNSTATED, FITS * verdict.window.tokens / max(verdict.sent_tokens, 1))
    return _FITS_UNSTATED if unit in IN_TOKENS else FITS


def excess_shown(verdict: Verdict, refusal: Refusal) -> Excess:
    """The backend's own figures, where it gives them."""
    unit = Unit.OUTPUT if refusal.output and refusal.unit is not Unit.RATE else refusal.unit
    in_tokens = refusal.tokens and refusal.tokens + refusal.output
    return Excess(str(unit), refusal.limit, refusal.size or in_tokens or verdict.size_in(unit))


def find_truncation(
    verdict: Verdict, thread: Thread, anchor: Anchor
) -> tuple[Plateau | None, Truncated | None]:
    """The thread's plateau after this reply, and whether that shows a silent cut."""
    plateau, usage, by_kind = thread.plateau, anchor.usage.input, verdict.by_kind
    sent = by_kind.total - by_kind.reasoning - by_kind.images
    if verdict.request.pruned or verdict.stored.guessed:
        return None, None
    if verdict.newly_shortened:  # Its usage fell because of the guard, and not of the server.
        plateau = None
    if by_kind.reasoning and typed_message(verdict.request.items):
        before = thread.meter.anchor
        if before and usage < before.usage.input:  # Servers strip reasoning when a turn begins.
            plateau = None
    if cut_to_size(usage, min(sent, verdict.sent_tokens)):
        return plateau, Truncated(usage)
    if plateau is None and verdict.window is None:
        tools = totals(verdict.request.preamble)[Part.DEFINITION]
        if lost_its_text(usage, sent - tools):
            return None, Truncated(None)
    plateau = plateau.after(anchor, sent) if plateau else Plateau(anchor, sent, usage)
    return plateau, Truncated(plateau.peak) if plateau.is_a_window(sent) else None
