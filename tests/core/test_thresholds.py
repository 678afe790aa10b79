"""Thresholds in tokens, and for single models."""

import pytest

from context_guard.core.thresholds import Thresholds
from context_guard.settings.model import Settings
from context_guard.settings.sources import resolve
from rig import samples
from rig.caller import Caller
from rig.rules import Driver


@pytest.mark.parametrize(
    ("in_tokens", "window", "levels"),
    [
        ({}, 1_000_000, {649_999: "ok", 650_000: "soft", 690_000: "hard"}),
        ({}, None, {10**8: "ok"}),
        ({"hard_tokens": 300_000}, 1_000_000, {282_000: "ok", 283_000: "soft", 300_000: "hard"}),
        ({"hard_tokens": 300_000}, 200_000, {129_999: "ok", 130_000: "soft", 138_000: "hard"}),
        ({"soft_tokens": 1000}, None, {999: "ok", 10**8: "soft"}),
        ({"soft_tokens": 290, "hard_tokens": 300}, None, {289: "ok", 299: "soft", 300: "hard"}),
    ],
)
def test_the_lower_of_percent_and_tokens_applies(in_tokens, window, levels):
    rules = Thresholds(65, 69, **in_tokens)
    assert {tokens: rules.level(tokens, window) for tokens in levels} == levels


@pytest.mark.parametrize("model", ["m", "no window is known"])
def test_a_low_threshold_comes_round_again_after_a_compaction(model):
    driver = Driver(hard_tokens=8000)
    for _ in range(2):
        assert [driver.turn(size, model=model) for size in (3000, 7999)] == ["forward"] * 2
        assert [driver.turn(8000, model=model) for _ in range(2)] == ["pause", "forward"]
        driver.compact(8000, model=model)


def test_a_models_settings_add_up_and_the_closest_name_wins():
    models = {
        "claude-*": {"hard_tokens": "300k", "action": "warn"},
        "Claude-Opus*": {"action": "pause"},
    }
    settings = Settings(hard_tokens="1M", models=models | {"claude-opus-x": {"hard_percent": 50}})
    assert settings.thresholds_for("CLAUDE-opus-x") == Thresholds(
        49, 50, 10, "pause", None, 300_000, True
    )
    assert settings.thresholds_for("claude-haiku") == Thresholds(
        65, 69, 10, "warn", None, 300_000, True
    )
    assert settings.thresholds_for("gpt") == Thresholds(65, 69, 10, "auto", None, 1_000_000, True)


@pytest.mark.parametrize(
    ("options", "environ", "chosen"),
    [
        ({}, {}, False),
        ({"ctxguard_soft_percent": "99"}, {}, False),
        ({"ctxguard_models": "other:hard_percent=50"}, {}, False),
        ({"ctxguard_models": "m:action=auto"}, {}, False),
        ({"ctxguard_hard_percent": "69"}, {}, True),
        ({"ctxguard_models": "m:hard_percent=69"}, {}, True),
        ({}, {"CODEX_AUTH_CONTEXT_BUDGET_HARD_PCT": "69"}, True),
        ({}, {"CTXGUARD_HARD_TOKENS": "90k"}, True),
    ],
)
def test_whether_the_user_chose_a_hard_threshold(tmp_path, options, environ, chosen):
    assert resolve(options, environ, tmp_path).settings.thresholds_for("m").hard_is_chosen == chosen


@pytest.mark.quick
def test_through_mitmdump_one_model_stops_early_with_no_window(guard):
    url = guard(models="mystery:hard_tokens=5k").url
    stopped, other = Caller(url, model="mystery"), Caller(url, model="another")
    for caller in (stopped, other):
        caller.say("say 6000")
    assert "past hard_tokens (5,000)" in stopped.say("next").text
    assert other.say(samples.prose(9)).action is None
