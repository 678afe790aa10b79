"""Drives the pure rules with numbers alone."""

from itertools import count

from msgspec.structs import replace

from context_guard.core import measuring
from context_guard.core.guard import Guard
from context_guard.core.items import Item, Part, TokensByKind, typed_message
from context_guard.core.model import Habits, Kind, Origin, Refusal, Reply, Request, Unit, Usage
from context_guard.core.thresholds import Action, Mode, Thresholds
from context_guard.core.window_table import Figures, WindowTable
from context_guard.shortening import Shortener

AGENT = {"habits": Habits(resends_chain=True, counts_low=True), "possible": set(Action)}
RECOVERS = {"habits": Habits(recovers_alone=True), "possible": set(Action)}
SCRIPT = {"habits": None, "possible": {Action.PAUSE, Action.OVERFLOW, Action.RETRY}}
TABLE = WindowTable(
    {
        "m": Figures(100_000, 100_000),
        "big": Figures(100_000, 400_000),
        "small": Figures(50_000, 50_000),
    }
)
_keys = count(10**9)


def item(part, tokens, call="", key=None):
    return Item(
        key or next(_keys), Part[part.upper()], tokens, 4 * tokens, 4 * tokens, call, opens=True
    )


class Driver:
    def __init__(self, mode="auto", repeat=10, **in_tokens):
        self._preview = Shortener().preview
        self.guard = Guard(TABLE, lambda _: self.thresholds, self._preview)
        self.thresholds = Thresholds(65, 69, repeat, Mode(mode), **in_tokens)
        self.now = 1_000_000
        self._possible = {}

    def ask(self, tokens, kind="turn", thread="t", model="m", host="h", **fields):
        """`tokens` in all: tool `output`, then the model's words, then a `typed` message."""
        fields = AGENT | fields
        possible, typed = fields.pop("possible"), min(tokens, fields.pop("typed", 5))
        output, preamble = fields.pop("output", 0), fields.pop("preamble", 0)
        who = {name: fields.pop(name) for name in Origin.__struct_fields__ if name in fields}
        items = fields.pop("items", None) or [
            *([item("call", 0, "c", 1), item("output", output, "c", 2)] if output else []),
            *([item("file", 1, key=4)] if fields.pop("uncertain", False) else []),
            replace(item("assistant", tokens - typed - output, key=10 + tokens), uncuttable=True),
            *([item("user", typed, key=5)] if typed else []),
        ]
        origin = Origin(
            "c",
            thread,
            typed=typed_message(items),
            typed_at=lambda at: items[at].part is Part.USER,
            **who,
        )
        preamble = [item("instructions", preamble, key=3)]
        if tools := fields.pop("tools", 0):
            preamble.append(Item(6, Part.DEFINITION, tools, 0, tool="a"))
        size = sum(item.bytes for item in items)
        request = Request(host, model, items, preamble, Kind(kind), origin, size, **fields)
        self.now += 1
        own = self.guard.threads.thread_for(request, self.now)
        whole = self.guard.measure(request, own, self.now)
        verdict = self.guard.decide(whole, own, self._shortened(whole), possible)
        self._possible[verdict.thread_id] = possible
        if verdict.decision.action != "forward":
            return verdict
        return measuring.as_sent(verdict, own, self._shortened(verdict))

    def _shortened(self, verdict):
        return self._preview(verdict.request, verdict.rooms)

    def accept(self, verdict, usage=None, output=0, **fields):
        usage = Usage(verdict.sent_tokens if usage is None else usage, output)
        self.guard.on_reply(
            verdict, Reply(usage, TokensByKind(messages=output), **fields), self.now
        )
        return verdict

    def reject(self, verdict, limit=None, unit="tokens", output=0, **fields):
        refusal = Refusal(Unit(unit), limit, output, **fields)
        possible = self._possible[verdict.thread_id]
        return self.guard.setback(verdict, self.now, possible).on_refusal(verdict, refusal)

    def turn(self, tokens, **fields):
        """The action taken on a turn, which the backend accepts if it gets there."""
        verdict = self.ask(tokens, **fields)
        if verdict.decision.action == "forward":
            self.accept(verdict)
        return verdict.decision.action

    def refused(self, tokens, limit=None, **fields):
        """The action taken on a request that goes upstream, and is refused."""
        verdict = self.ask(tokens, **fields)
        assert verdict.decision.action == "forward"
        return self.reject(verdict, limit).decision.action

    def compact(self, tokens, **fields):
        return self.accept(self.ask(tokens, "compaction", **fields))
