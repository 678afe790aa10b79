import pytest

from context_guard.core.table import Figures
from context_guard.core.windows import FACT_SECONDS
from context_guard.settings.table import bundled_table
from rig.rules import Driver


@pytest.fixture
def driver():
    return Driver()


def window(driver, **request):
    found = driver.ask(1, "side", **request).window
    return found and (found.tokens, found.source)


def publish(driver, tokens, ceiling=None):
    driver.guard.windows.on_catalog("h", {"m": Figures(tokens, ceiling or tokens)}, driver.now)


def test_each_source_beats_the_one_after_it(driver):
    assert window(driver) == (100_000, "estimate")
    publish(driver, 90_000)
    assert window(driver) == (90_000, "catalog")
    driver.reject(driver.ask(85_000), limit=80_000)
    assert window(driver) == (80_000, "learned")
    driver.guard.windows.overrides = {"m": 70_000}
    assert window(driver) == (70_000, "override")


def test_the_most_specific_override_wins_in_any_case(driver):
    driver.guard.windows.overrides = {"*": 1, "gpt-5*": 2, "gpt-5": 3, "x[1m]": 4}
    models = "Other", "GPT-5.5", "gpt-5", "x[1m]"
    assert [window(driver, model=model)[0] for model in models] == [1, 2, 3, 4]


def test_a_lesson_stays_with_its_host_model_and_signal(driver):
    driver.reject(driver.ask(85_000), limit=80_000)
    assert window(driver, thread="another") == (80_000, "learned")
    for elsewhere in ({"host": "other"}, {"model": "big"}, {"long_context": True}):
        assert window(driver, **elsewhere)[1] == "estimate"


def test_an_inferred_limit_binds_one_thread_until_a_second_confirms_it(driver):
    driver.reject(driver.ask(60_000))
    assert window(driver) == (60_000, "learned")
    assert window(driver, thread="third") == (100_000, "estimate")
    driver.reject(driver.ask(70_000, thread="second"))
    assert window(driver, thread="third") == (70_000, "learned")


def test_an_inferred_limit_is_never_below_what_was_accepted_or_above_what_was_known(driver):
    driver.turn(50_000, thread="other")
    driver.reject(driver.ask(20_000))
    assert window(driver) == (50_000, "learned")
    driver.reject(driver.ask(60_000, model="small"))
    assert window(driver, model="small") == (50_000, "estimate")


@pytest.mark.parametrize("doubt", [{"uncertain": True}, {"parent": "unseen"}])
def test_a_request_of_uncertain_size_teaches_nothing(driver, doubt):
    for thread in "tu":
        driver.reject(driver.ask(5000, thread=thread, **doubt))
    assert window(driver) == (100_000, "estimate")


def test_a_lesson_expires(driver):
    driver.reject(driver.ask(85_000), limit=80_000)
    driver.now += FACT_SECONDS
    assert window(driver) == (100_000, "estimate")


def test_a_lesson_ends_when_the_catalog_changes(driver):
    publish(driver, 90_000)
    driver.reject(driver.ask(85_000), limit=80_000)
    publish(driver, 90_000)
    assert window(driver) == (80_000, "learned")
    publish(driver, 95_000)
    assert window(driver) == (95_000, "catalog")


def test_a_lesson_is_retracted_when_more_is_accepted(driver):
    driver.reject(driver.ask(85_000), limit=80_000)
    driver.turn(81_000, thread="other")
    assert window(driver) == (100_000, "estimate")


@pytest.mark.parametrize(("model", "tokens"), [("big", 400_000), ("m", 110_000)])
def test_a_disproved_window_moves_up_and_that_expires_too(driver, model, tokens):
    driver.turn(110_000, model=model)
    assert window(driver, model=model) == (tokens, "learned")
    driver.now += FACT_SECONDS
    assert window(driver, model=model) == (100_000, "estimate")


def test_hosted_tools_disprove_nothing(driver):
    driver.accept(driver.ask(63), usage=115_886, several_passes=True)
    assert window(driver) == (100_000, "estimate")


def test_the_long_context_signal_selects_the_larger_figure(driver):
    assert window(driver, model="big", long_context=True) == (400_000, "estimate")


@pytest.mark.parametrize(
    ("model", "profile", "tokens"),
    [
        ("gpt-5", "other", 272_000),
        ("GPT-5-2025-08-07", "other", 272_000),
        ("gpt-5.5", "opencode", 922_000),
        ("gpt-5.5", "codex", 272_000),
        ("gpt-5.4", "codex", 272_000),
        ("gpt-6.1-sol-xhigh", "codex", 500_000),
        ("openai/gpt-5.3-codex-spark", "codex", 100_000),
        ("anthropic/claude-sonnet-4.6", "opencode", 1_000_000),
        ("claude-sonnet-4-6", "claude-code", 200_000),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "other", 200_000),
        ("gpt-5.9", "codex", None),
        ("gpt-5-imaginary", "other", None),
    ],
)
def test_names_in_the_bundled_table(model, profile, tokens):
    found = bundled_table().find(model, profile)
    assert (found and found.window) == tokens
