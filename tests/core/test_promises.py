"""Whatever the client and the backend do, in whatever order, the promises hold."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from context_guard.core.model import Abilities
from rig.rules import Driver


class Conversations(RuleBasedStateMachine):
    @initialize(
        mode=st.sampled_from(["auto", "pause", "compact", "warn"]),
        repeat=st.sampled_from([0, 1, 10]),
        abilities=st.tuples(*[st.booleans()] * 3).map(Abilities._make),
        warm=st.booleans(),
    )
    def begin(self, mode, repeat, abilities, warm):
        self.driver, self.mode, self.repeat = Driver(mode, repeat), mode, repeat
        self.abilities = abilities
        self.in_flight, self.held, self.evidence = [], set(), set()
        self.cues = {"a": 0, "b": 0}
        if warm:
            self.driver.turn(60_000, thread="a")
            self.evidence.add("a")

    @rule(
        thread=st.sampled_from("aab"),
        kind=st.sampled_from(["turn", "turn", "turn", "compaction", "side"]),
        tokens=st.sampled_from([1000, 60_000, 70_000, 72_000, 85_000, 99_000, 130_000]),
        model=st.sampled_from(["m", "m", "m", "small", "unheard-of"]),
        attended=st.booleans(),
        typed=st.sampled_from([0, 5]),
    )
    def request(self, thread, kind, tokens, model, attended, typed):
        who = {"attended": attended, "abilities": self.abilities, "newest_message": typed}
        verdict = self.driver.ask(tokens, kind, thread, model, **who)
        if verdict.fit:
            assert kind == "compaction" and self.mode != "warn"
        if verdict.decision.action == "forward":
            self.in_flight.append(verdict)
            self.held -= {thread} if kind != "side" else set()
            return
        assert kind == "turn", "only a turn is ever held back"
        assert self.mode != "warn" and verdict.percent >= 69, "invisible until needed"
        assert verdict.window.source and thread in self.evidence, "never on a guess"
        assert thread not in self.held or self.repeat == 0, "never two in a row"
        self.held.add(thread)
        self.count_cue(verdict)

    @precondition(lambda self: self.in_flight)
    @rule(pick=st.integers(0, 9), usage=st.sampled_from([None, None, 0, 100, 80_000]))
    def accept(self, pick, usage):
        verdict = self.driver.accept(self.in_flight.pop(pick % len(self.in_flight)), usage)
        if verdict.request.origin.kind == "turn":
            self.cues[verdict.thread.id] = 0
            self.evidence |= {verdict.thread.id} if usage != 0 else set()

    @precondition(lambda self: self.in_flight)
    @rule(pick=st.integers(0, 9), limit=st.sampled_from([None, 40_000]))
    def overflow(self, pick, limit):
        verdict = self.driver.reject(self.in_flight.pop(pick % len(self.in_flight)), limit)
        kind, action = verdict.request.origin.kind, verdict.decision.action
        allowed = {"side": set(), "compaction": {"retry"}, "turn": {"compact", "overflow"}}[kind]
        untouched = self.mode == "warn" or self.abilities.recovers_alone
        assert action in {"forward"} | (set() if untouched else allowed)
        self.evidence |= {verdict.thread.id} if kind != "side" else set()
        self.count_cue(verdict)

    @rule(seconds=st.sampled_from([1, 7 * 3600]))
    def wait(self, seconds):
        if not self.in_flight and seconds > 1:
            self.driver.now += seconds
            self.held, self.evidence, self.cues = set(), set(), {"a": 0, "b": 0}

    def count_cue(self, verdict):
        self.cues[verdict.thread.id] += verdict.decision.action == "compact"
        assert self.cues[verdict.thread.id] <= 2, "no compaction storm"


TestPromises = Conversations.TestCase
