"""How far a reply is believed, and what it teaches. One odd reply changes nothing for others."""

from context_guard.core.items import Part, totals, typed_message
from context_guard.core.meter import Anchor
from context_guard.core.model import Kind, Refusal, Unit, Usage
from context_guard.core.truncation import Plateau, Truncated, cut_to_size, lost_its_text
from context_guard.core.verdict import Verdict
from context_guard.core.windows import Scope, Windows

_ROUND = 256


def weigh_usage(
    windows: Windows, verdict: Verdict, usage: Usage | None, now: float
) -> Usage | None:
    """Learn from the usage as far as it can be believed, and return it if it may anchor."""
    if usage and 2 * verdict.makeup.total >= usage.input:
        windows.on_accepted(Scope.of(verdict.request), usage.input, now)
    elif usage and verdict.window and usage.input > verdict.window.tokens:
        return None
    return usage


def weigh_refusal(windows: Windows, verdict: Verdict, refusal: Refusal, now: float) -> Refusal:
    """Learn from a refusal as far as it can be believed, and return what it really means."""
    if refusal.unit is not Unit.TOKENS:
        return refusal
    sizes, scope, thread = verdict.sizes, Scope.of(verdict.request), verdict.thread.id
    room = refusal.room or (verdict.window.tokens if verdict.window else None)
    if sizes.mostly_images and not (room and 2 * sizes.estimate > room):
        return Refusal(Unit.BYTES)  # Some gateways bill images as text.
    if refusal.limit:
        if 2 * (sizes.tokens + refusal.output) >= refusal.limit:
            windows.on_stated_limit(scope, thread, refusal, now)
    elif verdict.request.kind is not Kind.SIDE and not verdict.uncertain:
        windows.on_refused(scope, thread, sizes.tokens, verdict.window, now)
    return refusal


def weigh_wall(windows: Windows, verdict: Verdict, input: int, output: int, now: float) -> None:
    """A local server stops at its window, a round number. A cap on output is one by itself."""
    capped = output == verdict.request.max_output or not (output % 1000 and output % _ROUND)
    if not capped and (input + output) % _ROUND == 0:
        wall = Refusal(limit=input + output)
        windows.on_stated_limit(Scope.of(verdict.request), verdict.thread.id, wall, now)


def find_truncation(verdict: Verdict, anchor: Anchor) -> Truncated | None:
    thread, usage, makeup = verdict.thread, anchor.usage.input, verdict.makeup
    sent = makeup.total - makeup.reasoning - makeup.images
    if verdict.request.pruned or verdict.chain_unknown:
        thread.plateau = None
        return None
    if makeup.reasoning and typed_message(verdict.request.items):
        before = thread.meter.anchor
        if before and usage < before.usage.input:  # Servers strip reasoning when a turn begins.
            thread.plateau = None
    if cut_to_size(usage, min(sent, verdict.size)):
        return Truncated(usage)
    if thread.plateau is None and verdict.window is None:
        tools = totals(verdict.request.preamble)[Part.DEFINITION]
        if lost_its_text(usage, sent - tools):
            return Truncated(None)
    plateau = thread.plateau.after(anchor, sent) if thread.plateau else Plateau(anchor, sent, usage)
    thread.plateau = plateau
    return Truncated(plateau.peak) if plateau.is_a_window(sent) else None
