"""The fold: the oldest steps go whole, and one note stands for them.

A step is a reply of the model's with all that follows it up to the next reply. Taking whole steps
never parts a call from its output, and leaves the roles alternating. The history then reads: the
first message with the note, the few items that are spared, and the newest steps.
"""

from collections.abc import Iterator
from itertools import takewhile

from context_guard.core.changes import STABLE, Fold, end_of_step, note_for
from context_guard.core.items import Part, is_reply, start_of_turn
from context_guard.core.model import Kind
from context_guard.core.shortening.plan import Plan

MOST_CALL_LINES = 20
_TOKENS_PER_LINE = 45
_NOTE_TOKENS = 200
_TOKENS_PER_QUOTE = 20
_HOSTS = Part.USER, Part.OUTPUT
"""A history that opens with no user message gets the note in its first output."""


def fold_old_steps(plan: Plan, target: int) -> None:
    """Keeps as many of the newest steps as the target allows."""
    unseen = plan.size(range(plan.first_unseen, len(plan.items)))
    if 2 * unseen > plan.room:  # No headroom is to be had beside such a step.
        target = min(target, plan.goal.excess)
    allowed = plan.room + plan.goal.over - target
    ends = _ends(plan)
    if (newest := next(ends, None)) is None:
        return
    last, newest_size = newest
    most = allowed - _fixed_size(plan, last)
    if newest_size > most:  # No fold is enough, so the steps before the newest keep a tenth.
        most = newest_size + plan.room // 10
    for earlier, size in ends:
        if size > most:
            break
        last = earlier
    else:
        # Everything since the last fold is within that tenth.
        if plan.size(range(_start(plan), len(plan.items))) <= most:
            return
    plan.fold(last, _fold_up_to(plan, last))


def fold_all_old_steps(plan: Plan, target: int) -> None:
    if end := next(_ends(plan), None):
        plan.fold(end[0], _fold_up_to(plan, end[0]))


def fold_newest_step(plan: Plan, target: int) -> None:
    """Its own arguments or words are too large. The note still tells the model what it called."""
    last = _last_stable(plan, len(plan.items))
    if plan.request.kind is Kind.TURN and _host(plan) is not None and last >= first_reply(plan):
        plan.fold(last, _fold_up_to(plan, last), least_gain=max(1, plan.goal.over - plan.removed))


def first_reply(plan: Plan) -> int:
    """Where the opening ends: the instructions, the first message, and any summary."""
    spoken = False
    for at, item in enumerate(plan.items):
        if spoken and is_reply(item):
            return at
        spoken = spoken or item.part in _HOSTS
    return len(plan.items)


def _host(plan: Plan) -> int | None:
    """A chain's history is on the server, where the guard cannot fold it."""
    opening = () if plan.request.parent else reversed(range(first_reply(plan)))
    hosts = (at for at in opening if plan.items[at].part in _HOSTS)
    return next((at for at in hosts if not plan.items[at].uncuttable), None)


def _start(plan: Plan) -> int:
    """The first step that is not folded yet."""
    return plan.span.covers.stop if plan.span else first_reply(plan)


def _ends(plan: Plan) -> Iterator[tuple[int, int]]:
    """Where a fold can end, from the newest back: its last stable item, and the size after it."""
    items, start = plan.items, _start(plan)
    if _host(plan) is None:
        return
    calls = {item.call for item in items if item.tool and item.part is not Part.OUTPUT}
    unmatched, size = set[str](), 0
    for at in reversed(range(start + 1, len(items))):
        item, size = items[at], size + plan.size([at])
        if item.tool and item.part is not Part.OUTPUT:
            unmatched.discard(item.call)
        elif item.call and item.call in calls:
            unmatched.add(item.call)  # A result can come a step or more after its call.
        if is_reply(item) and not is_reply(items[at - 1]) and item.opens and not unmatched:
            last = _last_stable(plan, at)
            if last >= start and end_of_step(items, last) == at:
                yield last, size


def _last_stable(plan: Plan, before: int) -> int:
    return next((at for at in reversed(range(before)) if plan.items[at].part in STABLE), -1)


def _fixed_size(plan: Plan, last: int) -> int:
    """What is sent ahead of the newest steps, at the most."""
    fold, covered = _fold_up_to(plan, last), _covered(plan, last)
    note = plan.size_of(note_for(fold))
    return plan.size(range(covered.start)) + plan.size(_spared(plan, covered)) + note


def _covered(plan: Plan, last: int) -> range:
    return range(first_reply(plan), end_of_step(plan.items, last))


def _fold_up_to(plan: Plan, last: int) -> Fold:
    request, covered, host = plan.request, _covered(plan, last), _host(plan)
    assert host is not None
    spared, folded = _spared(plan, covered), plan.items[covered.start : covered.stop]
    most_quoted = plan.goal.most_tokens // 5
    quoted = sum(item.tokens + _TOKENS_PER_QUOTE for item in folded if item.part is Part.USER)
    quoted -= sum(plan.items[at].tokens for at in spared if plan.items[at].part is Part.USER)
    calls = sum(item.part is Part.CALL for item in folded)
    lines = min(calls, call_lines(most_quoted))
    return Fold(
        host=request.places[host],
        spared=tuple(request.places[at] for at in sorted(spared)),
        note_tokens=_NOTE_TOKENS + min(quoted, most_quoted) + lines * _TOKENS_PER_LINE,
        quote_tokens=int(most_quoted / request.scale),
        page=plan.page,
    )


def call_lines(quote_tokens: int) -> int:
    """How many calls the note lists. Under a small limit it lists fewer."""
    return min(MOST_CALL_LINES, 1 + quote_tokens // (4 * _TOKENS_PER_LINE))


def _spared(plan: Plan, covered: range) -> set[int]:
    """What the model or the API cannot do without, wherever it stands."""
    items = plan.items
    spared = {at for at in plan.newest_typed if at in covered}
    for at in covered:
        if items[at].loads_tools:
            spared.update(_step_around(plan, at))
        elif items[at].part in (Part.DEFINITION, Part.SUMMARY):
            spared.add(at)
    if plan.request.opens_turn_with_reasoning:
        turn = range(start_of_turn(items), covered.stop)
        opening = next((at for at in turn if is_reply(items[at])), None)
        spared.update(() if opening is None else _step_around(plan, opening))
    return spared | _instructions(plan, covered)


def _instructions(plan: Plan, covered: range) -> set[int]:
    """Some clients add a system message at every step, so only the newest distinct ones stay."""
    kept: dict[int, int] = {}
    room = plan.goal.most_tokens // 10
    for at in reversed(covered):
        item = plan.items[at]
        if item.part is Part.INSTRUCTIONS and item.key not in kept and item.tokens <= room:
            kept[item.key], room = at, room - item.tokens
    return set(kept.values())


def _step_around(plan: Plan, at: int) -> list[int]:
    """The reply that this item belongs to or answers, with the outputs of its calls."""
    items = plan.items
    while not is_reply(items[at]):
        at -= 1
    while is_reply(items[at - 1]):
        at -= 1
    reply = [*takewhile(lambda n: is_reply(items[n]), range(at, len(items)))]
    rest = takewhile(lambda n: not is_reply(items[n]), range(reply[-1] + 1, len(items)))
    return [*reply, *(n for n in rest if items[n].call)]
