"""What one draft lacks that another has, in names and numbers that a person can follow."""

from collections import Counter
from collections.abc import Iterator, Sequence

from context_guard.core.items import ATTACHMENTS, Item, Part
from context_guard.core.losses import Lacks, Loss
from context_guard.shortening.draft import DROP, UNLINK, Draft


def losses(items: Sequence[Item], before: Draft, after: Draft) -> Iterator[Loss]:
    """All that was folded is one loss, and so is all dropped reasoning."""

    def together(what: str, kind: str, indices: list[int]) -> Iterator[Loss]:
        if indices:
            tokens = sum(before.live[at].tokens for at in indices)
            first, last = after.step_of(indices[0]), after.step_of(indices[-1])
            yield Loss(what, kind, "", first, last, tokens, tokens)

    yield from together("folded", "steps", [at for at in before.live if at not in after.live])
    cuts = [(at, cut) for at, cut in sorted(after.cuts.items()) if cut != before.cuts.get(at)]
    tools = tools_by_call(items) if cuts else {}
    for at, cut in cuts:
        item, step = items[at], after.step_of(at)
        if cut.keep != UNLINK and item.part is not Part.REASONING:
            taken = before.live[at].tokens - (0 if cut.keep == DROP else after.live[at].tokens)
            subject = item.part.name.lower(), tools.get(item.call, ""), step, step
            what = "dropped" if cut.keep == DROP else "cut"
            yield Loss(what, *subject, max(0, taken), item.tokens, at)
    thoughts = [at for at, _ in cuts if items[at].part is Part.REASONING]
    yield from together("dropped", "reasoning", thoughts)


def lacks(items: Sequence[Item], draft: Draft) -> Lacks:
    if not (draft.cuts or draft.note.items):
        return Lacks()
    cut = Counter(items[at].part for at, cut in draft.cuts.items() if cut.keep != UNLINK)
    attachments = sum(cut[part] for part in ATTACHMENTS)
    messages = draft.note.messages + cut[Part.USER] + cut[Part.ASSISTANT] + cut[Part.INSTRUCTIONS]
    return Lacks(draft.step, draft.note.steps, cut[Part.OUTPUT], attachments, messages)


def tools_by_call(items: Sequence[Item]) -> dict[str, str]:
    return {item.call: item.tool for item in items if item.part is Part.CALL}
