import math

import pytest

from context_guard.core.model import Habits
from context_guard.core.thresholds import Action
from rig.rules import RECOVERS, SCRIPT, Driver, item

MID_TASK = {"typed": 0}
SPACED = {"habits": Habits(recovers_alone=True, turns_between_compactions=3), **MID_TASK}


def measured(*args, **options):
    driver = Driver(*args, **options)
    driver.turn(60_000)
    return driver


@pytest.mark.parametrize(
    ("tokens", "level"), [(64_999, "ok"), (65_000, "soft"), (68_999, "soft"), (69_000, "hard")]
)
def test_levels(tokens, level):
    assert Driver().ask(tokens).level == level


@pytest.mark.parametrize(
    ("mode", "who", "at_hard", "on_overflow"),
    [
        ("auto", {}, "pause", "compact"),
        ("auto", MID_TASK, "compact", "compact"),
        ("auto", {"attended": False}, "compact", "compact"),
        ("auto", SCRIPT, "pause", "overflow"),
        ("auto", MID_TASK | SCRIPT, "forward", "forward"),
        ("auto", SCRIPT | {"may_be_compaction": True}, "forward", "forward"),
        ("auto", SCRIPT | {"self_managed": True}, "forward", "forward"),
        ("auto", MID_TASK | {"too_short_to_compact": True, "output": 50_000}, "forward", "retry"),
        ("auto", {"attended": False, "typed": 69_000}, "forward", "compact"),
        ("auto", {"possible": set()}, "forward", "forward"),
        ("pause", MID_TASK, "pause", "overflow"),
        ("pause", MID_TASK | SCRIPT, "pause", "overflow"),
        ("pause", RECOVERS, "pause", "reword"),
        ("compact", {}, "compact", "compact"),
        ("compact", MID_TASK | SCRIPT, "pause", "overflow"),
        ("compact", RECOVERS, "compact", "compact"),
        ("rescue", {}, "forward", "compact"),
        ("rescue", SCRIPT | {"output": 50_000}, "forward", "retry"),
        ("warn", {}, "forward", "forward"),
    ],
)
def test_each_action(mode, who, at_hard, on_overflow):
    assert measured(mode).turn(70_000, **who) == at_hard
    driver = Driver(mode)
    assert driver.reject(driver.ask(70_000, **who)).decision.action == on_overflow


def test_never_on_a_guess():
    assert Driver().turn(99_000) == "forward"
    assert measured().turn(9_000_000, model="unheard-of") == "forward"


def test_sending_again_carries_on_and_the_warning_returns():
    driver = measured()
    actions = [driver.turn(tokens) for tokens in (70_000, 70_100, 79_900, 80_000)]
    assert actions == ["pause", "forward", "forward", "pause"]


def test_never_two_in_a_row_however_large_the_second():
    driver = measured()
    assert [driver.turn(70_000), driver.turn(95_000)] == ["pause", "forward"]


def test_a_strict_pause_holds_until_the_thread_shrinks():
    driver = measured(repeat=0)
    assert [driver.turn(70_000) for _ in range(3)] == ["pause"] * 3
    driver.compact(70_000)
    assert driver.turn(5000) == "forward"


def test_strict_never_repeats_a_compaction():
    driver = measured("compact", repeat=0)
    assert driver.turn(70_000) == "compact"
    driver.compact(70_000)
    assert driver.turn(69_500) == "pause"


def test_a_new_model_or_threshold_resets_the_mark():
    driver = measured()
    assert [driver.turn(70_000), driver.turn(70_000)] == ["pause", "forward"]
    assert driver.turn(70_000, model="big") == "pause"
    driver.turn(70_000, model="big")
    driver.thresholds = driver.thresholds._replace(hard=70)
    assert driver.turn(70_000, model="big") == "pause"


def test_a_larger_window_does_not_inherit_the_mark():
    driver = measured()
    driver.turn(90_000)
    driver.guard.windows.overrides = {"m": 200_000}
    assert [driver.turn(90_000), driver.turn(140_000)] == ["forward", "pause"]


def test_an_ignored_cue_is_not_given_again():
    driver = measured("compact")
    actions = [driver.turn(tokens) for tokens in (70_000, 70_000, 81_000)]
    assert actions == ["compact", "forward", "pause"]


def test_under_auto_an_ignored_cue_stops_no_task_and_is_forgiven_after_a_compaction():
    driver = measured()
    actions = [driver.turn(tokens, **MID_TASK) for tokens in (70_000, 70_000, 81_000)]
    assert actions == ["compact", "forward", "forward"]
    driver.compact(81_000)
    assert [driver.turn(tokens, **MID_TASK) for tokens in (9000, 70_000)] == ["forward", "compact"]


def test_no_cue_within_three_turns_of_a_compaction_for_a_client_that_would_abort():
    driver = measured()
    driver.compact(60_000, **SPACED)
    actions = [driver.turn(tokens, **SPACED) for tokens in (40_000, 70_000, 80_000, 90_000)]
    assert actions == ["forward", "forward", "forward", "compact"]


def test_two_cues_without_a_successful_turn_and_then_the_notice():
    driver, actions = Driver(), []
    for _ in range(3):
        actions.append(driver.reject(driver.ask(120_000)).decision.action)
        driver.compact(120_000)
    assert actions == ["compact", "compact", "overflow"]


def test_futile_compactions_end_although_turns_succeed_between_them():
    driver, alone = measured(), {"attended": False}
    for _ in range(2):
        assert driver.turn(108_000, **alone) == "compact"
        driver.compact(85_000)
        assert driver.turn(86_000, **alone) == "forward"
    assert driver.reject(driver.ask(108_000, **alone)).decision.action == "overflow"


def test_compactions_that_make_room_go_on_for_as_long_as_they_are_needed():
    driver = measured("compact")
    for _ in range(5):
        assert driver.turn(70_000) == "compact"
        driver.compact(70_000)
        assert driver.turn(20_000) == "forward"


def test_no_compaction_for_a_message_that_alone_is_too_large():
    driver = Driver()
    verdict = driver.reject(driver.ask(150_000, typed=140_000))
    assert verdict.decision == ("overflow", "the last message alone is larger than the window")


def test_soft_is_announced_once_for_each_crossing():
    driver = Driver()
    sizes = 60_000, 66_000, 67_000, 10_000, 66_000
    assert [driver.ask(n).crossed_soft for n in sizes] == [False, True, False, False, True]


OLD_REASONING = [item("reasoning", 5000), item("assistant", 0), item("user", 0)]


@pytest.mark.parametrize(
    ("tokens", "options", "sent"),
    [
        (90_000, {}, 90_000),
        (95_000, {}, 90_000),
        (120_000, {}, 115_000),
        (120_000, {"model": "big"}, 115_000),
        (120_000, {"model": "unheard-of"}, 120_000),
        (120_000, {"parent": "r1"}, 120_000),
        (120_000, {"signed": True}, 120_000),
        (120_000, RECOVERS, 115_000),
    ],
)
def test_how_far_a_compaction_is_shortened_before_any_refusal(tokens, options, sent):
    items = [*OLD_REASONING, item("call", 0, "c"), item("output", tokens - 5000, "c")]
    verdict = Driver().ask(0, "compaction", items=items, **options)
    assert verdict.sent_tokens == pytest.approx(sent, abs=5)


def test_nothing_is_shortened_under_warn():
    driver = Driver("warn")
    assert driver.refused(120_000, output=110_000) == "forward"
    assert not any(driver.ask(120_000, k, output=110_000).is_edited for k in ("turn", "compaction"))


def tries(driver, *arguments, **fields):
    """The size in thousands of each try at a request, and the answer to its refusal."""
    for _ in range(4):
        verdict = driver.ask(*arguments, output=79_000, **fields)
        yield round(verdict.sent_tokens / 1000), driver.reject(verdict).decision.action


def test_a_refused_compaction_is_retried_three_times_and_smaller_each_time():
    driver = Driver()
    driver.refused(80_000)
    assert [*tries(driver, 80_000, "compaction")] == [
        (68, "retry"),
        (41, "retry"),
        (24, "retry"),
        (9, "reword"),
    ]


def test_the_ladder_for_a_turn():
    driver = Driver()
    assert driver.refused(80_000) == "compact"
    driver.compact(80_000)
    assert [*tries(driver, 80_000)] == [
        (80, "retry"),
        (40, "retry"),
        (12, "retry"),
        (2, "compact"),
    ]
    driver.compact(80_000)
    assert [*tries(driver, 80_000)][-1] == (2, "overflow")


def steps(*outputs):
    """A task, and a step for each output of that many tokens."""
    calls = (
        [item("call", 0, f"c{n}", 100 + n), item("output", size, f"c{n}", 200 + n)]
        for n, size in enumerate(outputs)
    )
    return {"items": [item("user", 0, key=1), *(one for step in calls for one in step)]}


def test_a_script_is_rescued_when_it_comes_back_and_its_cuts_are_repeated():
    driver = Driver()
    assert driver.refused(0, limit=100_000, **SCRIPT | steps(110_000, 10_000)) == "forward"
    rescued = driver.accept(driver.ask(0, **SCRIPT | steps(110_000, 10_000)))
    assert rescued.sent_tokens == pytest.approx(50_000, abs=20)
    later = driver.ask(0, **SCRIPT | steps(110_000, 10_000, 5000))
    assert (later.removed, later.newly_shortened) == (rescued.removed, False)
    assert later.meter_tokens == pytest.approx(55_000, abs=20)
    assert driver.ask(0, "side", **SCRIPT | steps(110_000, 10_000, 5000)).removed == rescued.removed


def test_a_script_never_gets_the_notice_twice_in_a_row():
    driver = Driver()
    assert [driver.refused(120_000, **SCRIPT) for _ in range(2)] == ["overflow", "forward"]


def test_a_large_compaction_that_drops_twice_is_shortened_and_teaches_no_window():
    driver, sizes = Driver(), []
    for _ in range(3):
        verdict = driver.ask(80_000, "compaction", output=79_000)
        driver.guard.thread_of(verdict).on_dropped(verdict)
        sizes.append(round(verdict.sent_tokens / 1000))
    turn = driver.ask(80_000, output=79_000)
    assert (sizes, turn.sent_tokens, turn.window.source) == ([80, 80, 48], 80_000, "estimate")


@pytest.mark.parametrize(
    ("calls", "freed", "stopped_at"), [(lambda n: 7, 5000, 5), (abs, 0, 30), (abs, 5000, None)]
)
def test_a_client_that_compacts_after_every_turn_is_stopped_if_it_gets_nowhere(
    calls, freed, stopped_at
):
    driver, actions = Driver(), []
    for n in range(1, 50):
        driver.compact(9000 + freed)
        actions.append((verdict := driver.ask(9000, **MID_TASK)).decision.action)
        driver.accept(verdict, calls=calls(n))
    assert next((n for n, action in enumerate(actions, 1) if action != Action.FORWARD), None) in (
        stopped_at,
        stopped_at and stopped_at + 1,
    )


@pytest.mark.parametrize(("tokens", "sent"), [(48_000, 48_000), (60_000, 42_500)])
def test_a_compaction_is_cut_only_above_a_limit_that_a_refusal_showed(tokens, sent):
    driver = Driver()
    driver.refused(70_000, limit=50_000)
    driver.refused(70_000, limit=50_000, thread="second")
    for thread in "t", "another":
        verdict = driver.ask(tokens, "compaction", thread, output=tokens - 1000)
        assert verdict.sent_tokens == pytest.approx(sent, abs=20)


@pytest.mark.parametrize(
    ("compacts_at", "chosen", "action"),
    [
        (90_000, False, "forward"),
        (90_000, True, "compact"),
        (167_000, False, "compact"),
        (math.inf, False, "compact"),
    ],
)
def test_auto_cues_early_only_where_the_agent_would_be_too_late(compacts_at, chosen, action):
    driver = measured(hard_is_chosen=chosen)
    assert driver.turn(70_000, compacts_at=compacts_at, **RECOVERS, **MID_TASK) == action


def test_codex_is_always_cued_and_a_person_is_always_paused():
    assert measured().turn(70_000, compacts_at=90_000, **MID_TASK) == "compact"
    assert measured().turn(70_000, compacts_at=90_000, **RECOVERS) == "pause"


def test_a_long_message_is_not_risked_on_an_early_cue():
    assert measured().turn(70_000, typed=9000, attended=False, **RECOVERS) == "forward"


SUMMARISES_UNSEEN = {"habits": Habits(True, summarises_unseen=True), "attended": False}


@pytest.mark.parametrize(
    ("ending", "action"),
    [
        ({"typed": 5}, "compact"),
        ({"typed": 80_000}, "reword"),
        ({"typed": 80_000, "possible": {Action.COMPACT}}, "forward"),
        ({"typed": 0, "output": 80_000}, "retry"),
    ],
)
def test_what_the_model_has_not_seen_is_not_cued_into_a_summary(ending, action):
    assert Driver().refused(110_000, **SUMMARISES_UNSEEN | ending) == action


def test_the_cue_that_was_put_off_comes_once_the_model_has_caught_up():
    driver, who = Driver(), SUMMARISES_UNSEEN | {"compacts_at": 90_000}
    assert driver.refused(0, **who | steps(80_000, 30_000)) == "retry"
    later = (), (1000,), (1000, 25_000)
    actions = [driver.turn(0, **who | steps(80_000, 30_000, *more)) for more in later]
    assert actions == ["forward", "forward", "compact"]
