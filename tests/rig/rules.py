"""Drives the pure rules with numbers alone."""

from context_guard.core.guard import Guard
from context_guard.core.model import (
    Abilities,
    Content,
    Kind,
    Makeup,
    Origin,
    Overflow,
    Reply,
    Request,
    Usage,
)
from context_guard.core.policy import Mode, Rules
from context_guard.core.table import Figures, Table

COMPACTS = Abilities(compacts_on_cue=True, resends_compaction=True)
TABLE = Table(
    {
        "m": Figures(100_000, 100_000),
        "big": Figures(100_000, 400_000),
        "small": Figures(50_000, 50_000),
    }
)


class Driver:
    def __init__(self, mode="auto", repeat=10):
        self.guard = Guard(TABLE, Rules(65, 69, repeat, Mode(mode)))
        self.now = 1_000_000

    def ask(self, tokens, kind="turn", thread="t", model="m", host="h", **fields):
        who = {"attended": True, "abilities": COMPACTS, "generation": None, "named": True}
        who = {name: fields.pop(name, default) for name, default in who.items()}
        content = Content(model, Makeup(messages=tokens), **{"newest_message": 5} | fields)
        self.now += 1
        return self.guard.assess(
            Request(host, Origin("c", thread, Kind(kind), **who), content), self.now
        )

    def accept(self, verdict, usage=None, output=0, **fields):
        usage = Usage(verdict.size if usage is None else usage, output)
        self.guard.on_reply(verdict, Reply(usage, Makeup(messages=output), **fields), self.now)
        return verdict

    def reject(self, verdict, limit=None):
        self.guard.on_overflow(verdict, Overflow(limit), self.now)
        return verdict

    def turn(self, tokens, **fields):
        """The action taken on a turn, which the backend accepts if it gets there."""
        verdict = self.ask(tokens, **fields)
        if verdict.decision.action == "forward":
            self.accept(verdict)
        return verdict.decision.action

    def compact(self, tokens, **fields):
        return self.accept(self.ask(tokens, "compaction", **fields))
