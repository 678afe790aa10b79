"""Whatever the client and the backend do, in whatever order, the promises hold."""

from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from rig.rules import AGENT, RECOVERS, SCRIPT, Driver, item


class Conversations(RuleBasedStateMachine):
    @initialize(
        mode=st.sampled_from(["auto", "pause", "compact", "rescue", "warn"]),
        repeat=st.sampled_from([0, 1, 10]),
        client=st.sampled_from([AGENT, RECOVERS, SCRIPT]),
        warm=st.booleans(),
    )
    def begin(self, mode, repeat, client, warm):
        self.driver, self.mode, self.repeat = Driver(mode, repeat), mode, repeat
        self.client = client
        self.in_flight, self.held, self.evidence, self.refused = [], set(), set(), set()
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
        who = self.client | {"attended": attended, "typed": typed, "output": tokens // 2}
        verdict = self.driver.ask(tokens, kind, thread, model, **who)
        if verdict.newly_shortened:
            assert self.mode != "warn" and (kind == "compaction" or thread in self.refused)
        if verdict.decision.action == "forward":
            self.in_flight.append(verdict)
            self.held -= {thread} if kind != "side" else set()
            return
        assert kind == "turn", "only a turn is ever held back"
        assert self.mode not in ("warn", "rescue") and verdict.percent >= 69, (
            "invisible until needed"
        )
        assert verdict.window.source and thread in self.evidence, "never on a guess"
        assert thread not in self.held or self.repeat == 0, "never two in a row"
        self.held.add(thread)
        self.count_cue(verdict)

    @precondition(lambda self: self.in_flight)
    @rule(pick=st.integers(0, 9), usage=st.sampled_from([None, None, 0, 100, 80_000]))
    def accept(self, pick, usage):
        verdict = self.driver.accept(self.in_flight.pop(pick % len(self.in_flight)), usage)
        if verdict.request.kind == "turn":
            self.cues[verdict.thread_id] = 0
            self.evidence |= {verdict.thread_id} if usage != 0 else set()

    @precondition(lambda self: self.in_flight)
    @rule(pick=st.integers(0, 9), limit=st.sampled_from([None, 40_000]))
    def overflow(self, pick, limit):
        verdict = self.driver.reject(self.in_flight.pop(pick % len(self.in_flight)), limit)
        kind, action = verdict.request.kind, verdict.decision.action
        allowed = {"side": set(), "compaction": {"retry", "reword"}}.get(
            kind, self.client["possible"]
        )
        assert action in {"forward"} | (set() if self.mode == "warn" else allowed) - {"pause"}
        assert action == "forward" or action in self.client["possible"]
        self.refused.add(verdict.thread_id)
        self.evidence |= {verdict.thread_id} if kind != "side" else set()
        self.count_cue(verdict)

    @rule(seconds=st.sampled_from([1, 7 * 3600]))
    def wait(self, seconds):
        if not self.in_flight and seconds > 1:
            self.driver.now += seconds
            self.held, self.evidence, self.cues = set(), set(), {"a": 0, "b": 0}

    def count_cue(self, verdict):
        self.cues[verdict.thread_id] += verdict.decision.action == "compact"
        assert self.cues[verdict.thread_id] <= 2, "no compaction storm"


TestPromises = Conversations.TestCase


STEPS = st.lists(
    st.tuples(
        st.integers(0, 2),
        st.sampled_from(["user", "user", "output", "again", "anew"]),
        st.sampled_from([100, 30_000, 70_000]),
        st.sampled_from(["accept", "accept", "accept", "refuse", "wild"]),
    ),
    max_size=25,
)


@given(STEPS)
def test_programs_that_declare_no_thread_get_no_notice_and_their_first_refusal(steps):
    driver, opening = Driver(), [item("instructions", 10), item("user", 10)]
    histories, refused = [opening] * 3, set()
    for caller, move, tokens, outcome in steps:
        added = {
            "user": [item("assistant", tokens), item("user", 10)],
            "output": [item("call", 10, "c"), item("output", tokens, "c")],
        }.get(move, [])
        items = histories[caller] = (opening if move == "anew" else histories[caller]) + added
        first = not any(item.key in refused for item in items)
        verdict = driver.ask(0, thread="", items=items, **SCRIPT)
        assert verdict.decision.action == "forward" and not (first and verdict.is_edited)
        if outcome == "refuse":
            action = driver.reject(verdict).decision.action
            assert action == "forward" or (action == "retry" and not first)
            refused.add(items[-1].key)
        else:
            driver.accept(verdict, usage=3_000_000 if outcome == "wild" else None)


@given(
    st.integers(1000, 100_000),
    st.lists(
        st.tuples(
            st.sampled_from("abc"),
            st.sampled_from(["turn", "compaction", "side"]),
            st.integers(1, 99_000),
            st.sampled_from(["usage", "refusal"]),
            st.none() | st.integers(256, 3_000_000),
        ),
        max_size=6,
    ),
)
def test_no_reply_moves_a_window_against_what_another_thread_had_accepted(accepted, replies):
    driver = Driver("warn")
    driver.turn(accepted, thread="healthy")
    for thread, kind, tokens, outcome, figure in replies:
        verdict = driver.ask(tokens, kind, thread)
        (driver.accept if outcome == "usage" else driver.reject)(verdict, figure)
        window = driver.ask(1, "side", "healthy").window
        assert window is None or accepted <= window.tokens <= 200_000
