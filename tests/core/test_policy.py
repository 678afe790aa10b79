import pytest

from context_guard.core.model import Abilities
from rig.rules import Driver

MID_TASK = {"newest_message": 0}
RECOVERS = {"abilities": Abilities(compacts_on_cue=True, recovers_alone=True)}
PLAIN = {"abilities": Abilities()}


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
        ("auto", MID_TASK | PLAIN, "pause", "overflow"),
        ("pause", MID_TASK, "pause", "overflow"),
        ("pause", RECOVERS, "pause", "forward"),
        ("compact", {}, "compact", "compact"),
        ("compact", RECOVERS, "compact", "forward"),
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
    driver.guard.rules = type(driver.guard.rules)(65, 70, 10, driver.guard.rules.mode)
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
    own_attempt = driver.ask(108_000, "compaction")
    assert (own_attempt.fit, driver.reject(own_attempt).decision.action) == (None, "forward")


def test_compactions_that_make_room_go_on_for_as_long_as_they_are_needed():
    driver = measured("compact")
    for _ in range(5):
        assert driver.turn(70_000) == "compact"
        driver.compact(70_000)
        assert driver.turn(20_000) == "forward"


def test_no_compaction_for_a_message_that_alone_is_too_large():
    driver = Driver()
    verdict = driver.reject(driver.ask(150_000, newest_message=140_000))
    assert verdict.decision == ("overflow", "the last message alone is larger than the window")


def test_soft_is_announced_once_for_each_crossing():
    driver = Driver()
    sizes = 60_000, 66_000, 67_000, 10_000, 66_000
    assert [driver.ask(n).crossed_soft for n in sizes] == [False, True, False, False, True]


@pytest.mark.parametrize(
    ("tokens", "options", "plan"),
    [
        (90_000, {}, None),
        (95_000, {}, (85_000, False)),
        (120_000, {}, (85_000, True)),
        (120_000, {"model": "big"}, (85_000, False)),
        (120_000, {"model": "unheard-of"}, None),
        (120_000, {"parent": "r1"}, None),
        (120_000, RECOVERS, None),
    ],
)
def test_when_a_compaction_is_fitted(tokens, options, plan):
    assert Driver().ask(tokens, "compaction", **options).fit == plan


def test_nothing_is_fitted_under_warn():
    assert Driver("warn").ask(120_000, "compaction").fit is None


def test_a_rejected_compaction_is_retried_three_times_and_smaller_each_time():
    driver, tries = Driver(), []
    driver.reject(driver.ask(80_000))
    for _ in range(4):
        verdict = driver.ask(80_000, "compaction")
        verdict.record_fit(80_000 - verdict.fit.budget, irreducible=False)
        tries.append((verdict.size, driver.reject(verdict).decision.action))
    assert tries == [(68_000, "retry"), (40_800, "retry"), (24_480, "retry"), (14_688, "forward")]
