"""How far a reply is believed, and what it teaches about a model's window.

Backends and gateways report odd figures now and then. So each figure is checked against the
guard's own estimate first, and one odd reply changes nothing for other threads.
"""

from context_guard.core.items import Part, totals, typed_message
from context_guard.core.limits import Limit, Limits, least_output
from context_guard.core.losses import Excess
from context_guard.core.meter import Anchor
from context_guard.core.model import Kind, Refusal, Reply, Unit, Usage
from context_guard.core.thread import Thread
from context_guard.core.truncation import Plateau, Truncated, cut_to_size, lost_its_text
from context_guard.core.verdict import Verdict
from context_guard.core.windows import Scope, Windows

_ROUND = 256
_IMAGE_FRAMING = 300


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


def weigh_refusal(windows: Windows, verdict: Verdict, refusal: Refusal, now: float) -> Refusal:
    """Learns from a refusal as far as it can be believed, and returns what it really means."""
    if refusal.unit is not Unit.TOKENS:
        return refusal
    tokens, scope, thread = verdict.sent_tokens, Scope.of(verdict.request), verdict.thread_id
    room = refusal.room or verdict.window_tokens
    if (
        not (room and 2 * verdict.estimate > room)
        and verdict.mostly_attachments
        and verdict.by_kind.images
    ):
        return Refusal(Unit.BYTES, original=refusal.original)  # Some gateways bill images as text.
    if refusal.limit:
        if 2 * (tokens + refusal.output) >= refusal.limit:
            windows.on_stated_limit(scope, thread, refusal, now)
    elif verdict.request.kind is not Kind.SIDE and not verdict.uncertain:
        windows.on_refused(scope, thread, tokens, verdict.window, now)
    return refusal


def limits_shown(verdict: Verdict, refusal: Refusal) -> Limits:
    """What the thread's next requests have to keep to, in the guard's own measure."""
    unit, stated, asked = refusal.unit, refusal.limit, verdict.request.max_output
    size = verdict.size_in(unit)
    if stated and refusal.output and asked:  # The reply can give way before any input does.
        for_input = Limit(stated - least_output(stated, asked), stated=True)
        return {Unit.TOKENS: for_input, Unit.OUTPUT: Limit(stated, stated=True)}
    most = refusal.room if unit is not Unit.OUTPUT else None
    if stated and refusal.size and unit is Unit.RATE:  # Its figure may count the reply too.
        most = max(1, min(size * stated // refusal.size, size - refusal.size + stated))
    elif stated and refusal.size and unit is Unit.IMAGE_BYTES:
        # Some count an image as it is sent, in base64, and others once it is decoded.
        sizes = [item.bytes for item in verdict.sent if item.part is Part.IMAGE]
        as_sent = any(0 <= size - refusal.size < _IMAGE_FRAMING for size in sizes)
        most = _IMAGE_FRAMING + (stated if as_sent else stated * 4 // 3)
    if most and most < size:
        return {unit: Limit(most, stated=True)}
    return {unit: Limit(size - 1, again=verdict.newly_shortened)}


def excess_shown(verdict: Verdict, refusal: Refusal) -> Excess:
    """The backend's own figures, where it gives them."""
    unit = Unit.OUTPUT if refusal.output else refusal.unit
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
