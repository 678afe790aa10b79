"""The passes that remove items altogether, and have one note stand for them.

A step is a reply of the model's with all that follows it up to the next reply. The fold takes the
tool traffic of the oldest steps, and leaves every message where it stands, in its own role. Where
messages have to go too, they go oldest first, so that no order outlives its reversal.
"""

from collections.abc import Iterator
from functools import partial

from context_guard.core.items import ATTACHMENTS, Part, Purpose, is_reply
from context_guard.core.model import Kind
from context_guard.shortening import links
from context_guard.shortening.plan import Plan

_TYPED = 300
_OVERSIZED = 0.75
"""Beside a reply that fills this share of the room, the conversation would have none."""


def fold_old_steps(plan: Plan, target: int) -> None:
    _fold(plan, target, range(plan.recent))


def fold_all_old_steps(plan: Plan, target: int) -> None:
    _fold(plan, target, range(plan.draft.step))


def fold_oversized_call(plan: Plan, target: int) -> None:
    """The note still tells the model what it called."""
    newest = plan.draft.step
    reply = (at for at in plan.step(newest) if at < plan.first_unseen)
    if plan.kind is Kind.TURN and plan.size_of(reply) > _OVERSIZED * plan.room:
        _fold(plan, target, range(newest, newest + 1))


def drop_oldest_answers(plan: Plan, target: int, end: int) -> None:
    if _sends_results_as_text(plan):
        return
    for block in _blocks(plan, target, range(end)):
        for step in block:
            reply = [at for at in plan.step(step) if is_reply(plan.items[at])]
            unfolded = any(plan.items[at].part is Part.HOSTED for at in reply) and len(block) > 1
            if not (unfolded or plan.uses_tools(step) or _is_needed(plan, step)):
                _take(plan, reply, said=True)


def drop_oldest_results(plan: Plan, target: int) -> None:
    """Where results come as user text, a long message is taken for one, and a short for typed."""
    for step, *_ in _blocks(plan, target, range(plan.recent)):
        own = plan.step(step)
        if any(plan.items[at].part is Part.USER and plan.items[at].tokens > _TYPED for at in own):
            _take(plan, own, remarks=True, said=True)


def drop_oldest_steps(plan: Plan, target: int, end: int) -> None:
    as_text = _sends_results_as_text(plan)
    for block in _blocks(plan, target, range(end)):
        needed = any(map(partial(_is_needed, plan), block))
        for step in block:
            own = [at for at in plan.step(step) if not _outlives_its_step(plan, at)]
            if needed:  # Only the messages that follow its outputs can go.
                own = _messages(plan, own) if plan.uses_tools(step) else []
            _take(plan, own, remarks=as_text or plan.uses_tools(step), said=True)


def drop_all_old_steps(plan: Plan, target: int) -> None:
    drop_oldest_answers(plan, target, plan.draft.step)
    drop_oldest_steps(plan, target, plan.draft.step)


def drop_newest_step(plan: Plan, target: int) -> None:
    """Not for the sake of a margin."""
    if plan.kind is Kind.TURN:
        drop_oldest_steps(plan, plan.room, plan.draft.step + 1)


def _fold(plan: Plan, target: int, steps: range) -> None:
    newest_of = {item.gist: at for at, item in plan.draft.live.items()}
    told = {plan.draft.step_of(at) for at in plan.told}
    for block in _blocks(plan, target, steps):
        if not any(step in told or _is_needed(plan, step) for step in block):
            for step in block:
                _take(plan, _traffic(plan, step, newest_of), remarks=True)


def _blocks(plan: Plan, target: int, steps: range) -> Iterator[range]:
    """The runs of steps that refer to one another, oldest first. Most are one step long."""
    tied, end = plan.draft.tied, 0
    # A chain's history is on the server, where the guard cannot fold it.
    for step in plan.until(target, () if plan.request.parent else plan.steps):
        if step >= end:
            start, end = step, step + 1
            while start in tied:
                start -= 1
            while end in tied:
                end += 1
            if max(plan.opening, steps.start) <= start and end <= steps.stop:
                yield range(start, end)


def _is_needed(plan: Plan, step: int) -> bool:
    """The API or the model cannot do without it."""
    opens_turn = plan.request.opens_turn_with_reasoning and step == plan.turn + 1
    unknown = any(plan.items[at].purpose is Purpose.NEEDED for at in plan.step(step))
    return opens_turn or unknown or step in plan.draft.waiting.values()


def _outlives_its_step(plan: Plan, at: int) -> bool:
    item = plan.items[at]
    if item.purpose is Purpose.SETTING or item.part in (Part.DEFINITION, Part.SUMMARY):
        return True
    return at in plan.newest_typed and not item.call


def _messages(plan: Plan, indices: list[int]) -> list[int]:
    """The user's and the client's, with their attachments."""
    items, parts = plan.items, (Part.USER, Part.INSTRUCTIONS, *ATTACHMENTS)
    own = (at for at in indices if items[at].part in parts and not items[at].call)
    return [at for at in own if items[at].purpose is not Purpose.NEEDED and not is_reply(items[at])]


def _traffic(plan: Plan, step: int, newest_of: dict[int, int]) -> list[int]:
    """What the fold takes of a step. Of a reminder that is repeated, only the newest stays."""
    items, uses_tools = plan.items, plan.uses_tools(step)
    own = [at for at in plan.step(step) if not _outlives_its_step(plan, at)]
    messages = _messages(plan, own)
    # What an unknown program adds to every output is taken for its own, and not for its user's.
    automatic = uses_tools and plan.request.origin.habits is None
    repeated = {
        at
        for at in messages
        if items[at].gist
        and newest_of[items[at].gist] > at
        and (automatic or items[at].part is not Part.USER or not plan.is_typed(at))
    }
    users = {at for at in plan.step(step) if items[at].part is Part.USER}
    attachments = {at for at in messages if items[at].part in ATTACHMENTS}
    if users - repeated:
        repeated -= {at - 1 for at in attachments}  # An attachment stays with its message.
    else:  # With no user message between them, two answers would read as one.
        repeated = repeated | attachments if uses_tools else repeated - users
    repeated |= {at for at in messages if items[at].purpose is Purpose.IGNORED}
    if uses_tools:
        return [at for at in own if at in repeated or at not in messages]
    hosted = {at for at in own if items[at].part is Part.HOSTED}
    return sorted(repeated if links.needs_reasoning(plan, step, but=hosted) else repeated | hosted)


def _take(plan: Plan, indices: list[int], *, remarks: bool = False, said: bool = False) -> None:
    if indices:
        note = plan.draft.note
        note.allowance, note.page = plan.tokens // 10, plan.page
        note.add(plan.items, indices, remarks=remarks, said=said)
        plan.remove(indices)


def _sends_results_as_text(plan: Plan) -> bool:
    """Such an agent's commands are its answers, and mean nothing apart from what follows them."""
    tokens = dict.fromkeys(Part, 0)
    for at in plan.draft.live:
        if at >= plan.draft.starts[plan.opening]:
            tokens[plan.items[at].part] += plan.items[at].tokens
    by_shape = not plan.request.has_tools and tokens[Part.USER] > tokens[Part.ASSISTANT]
    return plan.request.origin.results_as_text or by_shape
