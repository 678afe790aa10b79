"""A thread as the file holds it: one JSON object. A new key needs a default, and no more."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.json import decode, encode

from context_guard.core.changes import Change, Changes, Fold
from context_guard.core.items import TokensByKind
from context_guard.core.lessons import Lessons
from context_guard.core.limits import Limit
from context_guard.core.meter import Anchor, Meter
from context_guard.core.model import Labels, Unit, Usage
from context_guard.core.progress import Ask, Phase, Progress
from context_guard.core.thread import Thread
from context_guard.core.thresholds import Level
from context_guard.core.tools import Output, TokensByTool
from context_guard.core.windows import EVERYONE


class _Lessons(Struct, kw_only=True):
    limits: dict[str, tuple[int, bool, bool, bool, bool]]
    edits: list[tuple[int, int, int]] = []
    """A place, the characters kept, and the size of a page."""
    folds: list[tuple[int, tuple[int, tuple[int, ...], int, int, int]]] = []
    was_shortened: bool = False
    text_only_recall: bool = False
    needed_above: dict[str, int] = {}
    by_content: list[tuple[int, int]] = []
    refused_at_reply: int | None = None
    falls_back: bool = False


class _State(Struct, kw_only=True):
    model: str
    generation: int | None
    level: str
    last_reply: str
    had_tools: bool = False
    owes_recall: bool = False
    trace: str = "0"
    quote: str = "0"
    owner: str = EVERYONE
    lessons: dict[str, _Lessons]
    history: tuple[int, int, int, int, int]
    estimate: int
    anchor: tuple[tuple[int, int], int] | None
    anchor_reply: int = 0
    as_of: float
    measured: bool
    phase: str
    ask: str
    mark: float | None
    marked_under: tuple[str, float] | None
    cues: int
    futile: int
    turns: int | None = None
    folder: str = ""
    label: str = ""
    run: str = ""
    parent: str = ""
    definitions: Mapping[str, int] = {}
    outputs: Mapping[str, int] = {}
    largest: Sequence[tuple[int, str, int]] = ()


def dump_thread(thread: Thread) -> str:
    """What only serves to spot a loop, a plateau or a dropped compaction is not kept."""
    meter, progress = thread.meter, thread.progress
    state = _State(
        model=thread.model,
        generation=thread.generation,
        level=thread.level,
        last_reply=thread.last_reply,
        had_tools=thread.had_tools,
        owes_recall=thread.owes_recall,
        trace=f"{thread.history_hash:x}",
        quote=f"{thread.summary_line_hash:x}",
        owner=thread.owner,
        lessons={account: _dump_lessons(own) for account, own in [*thread.lessons.items()]},
        history=meter.history,
        estimate=meter.estimate,
        anchor=meter.anchor[:2] if meter.anchor else None,
        anchor_reply=meter.anchor.reply if meter.anchor else 0,
        as_of=meter.as_of,
        measured=meter.measured,
        phase=progress.phase.name.lower(),
        ask=progress.ask.name.lower(),
        mark=progress.last_stop_percent,
        marked_under=progress.measured_against,
        cues=progress.cues,
        futile=progress.futile,
        turns=progress.turns,
        **thread.labels._asdict(),
        definitions=thread.by_tool.definitions,
        outputs=thread.by_tool.outputs,
        largest=thread.by_tool.largest,
    )
    return encode(state).decode()


def load_thread(host: str, id: str, at: float, text: str) -> Thread:
    state = decode(text, type=_State)
    stored = state.anchor
    anchor = Anchor(Usage(*stored[0]), stored[1], state.anchor_reply) if stored else None
    return Thread(
        host,
        id,
        at,
        model=state.model,
        generation=state.generation,
        level=Level(state.level),
        had_tools=state.had_tools,
        last_reply=state.last_reply,
        owes_recall=state.owes_recall,
        history_hash=int(state.trace, 16),
        summary_line_hash=int(state.quote, 16),
        owner=state.owner,
        lessons={account: _load_lessons(own) for account, own in state.lessons.items()},
        labels=Labels(state.folder, state.label, state.run, state.parent),
        by_tool=TokensByTool(
            state.definitions, state.outputs, tuple(map(Output._make, state.largest))
        ),
        meter=Meter(
            TokensByKind(*state.history), state.estimate, anchor, state.as_of, state.measured
        ),
        progress=Progress(
            Phase[state.phase.upper()],
            Ask[state.ask.upper()],
            state.mark,
            state.marked_under,
            cues=state.cues,
            futile=state.futile,
            turns=state.turns,
        ),
    )


def _dump_lessons(lessons: Lessons) -> _Lessons:
    return _Lessons(
        limits={unit.value: limit for unit, limit in lessons.limits.items()},
        edits=[(place, *change) for place, change in lessons.changes.edits.items()],
        folds=list(lessons.changes.folds.items()),
        was_shortened=lessons.was_shortened,
        text_only_recall=lessons.text_only_recall,
        needed_above={unit.value: size for unit, size in lessons.needed_above.items()},
        by_content=list(lessons.by_content.items()),
        refused_at_reply=lessons.refused_at_reply,
        falls_back=lessons.falls_back,
    )


def _load_lessons(stored: _Lessons) -> Lessons:
    return Lessons(
        limits={Unit(unit): Limit(*limit) for unit, limit in stored.limits.items()},
        changes=Changes(
            {place: Change(*change) for place, *change in stored.edits},
            {place: Fold(*fold) for place, fold in stored.folds},
        ),
        was_shortened=stored.was_shortened,
        text_only_recall=stored.text_only_recall,
        needed_above={Unit(unit): size for unit, size in stored.needed_above.items()},
        by_content=dict(stored.by_content),
        refused_at_reply=stored.refused_at_reply,
        falls_back=stored.falls_back,
    )
