import pytest

from context_guard.core.window_table import Figures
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
    driver.guard.windows.on_catalog("h", "", {"m": Figures(tokens, ceiling or tokens)}, driver.now)


def two_threads_meet(driver, limit, output=0, **request):
    for thread in "first", "second":
        driver.reject(
            driver.ask(limit + 5000 - output, thread=thread, **request), limit, output=output
        )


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


def test_a_stated_limit_below_the_window_binds_one_thread_until_a_second_meets_it(driver):
    for _ in range(2):
        driver.reject(driver.ask(29_000), limit=25_000)
    assert window(driver) == (25_000, "learned")
    assert driver.turn(22_000, thread="third") == driver.turn(23_000, thread="third") == "forward"
    driver.reject(driver.ask(29_000, thread="second"), limit=25_000)
    assert window(driver, thread="third") == (25_000, "learned")


def test_a_lesson_stays_with_its_host_model_and_signal(driver):
    two_threads_meet(driver, 80_000)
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


@pytest.mark.parametrize(("model", "then"), [("big", (400_000, "learned")), ("m", None)])
def test_a_disproved_window_moves_up_or_is_unknown_and_that_expires_too(driver, model, then):
    driver.turn(110_000, model=model)
    assert window(driver, model=model) == then
    driver.now += FACT_SECONDS
    assert window(driver, model=model) == (100_000, "estimate")


def test_a_wrong_catalog_leaves_the_window_unknown(driver):
    publish(driver, 4096)
    driver.turn(61_000)
    assert window(driver, thread="later") is None


def test_a_first_catalog_beats_an_older_lesson(driver):
    driver.reject(driver.ask(85_000), limit=80_000)
    publish(driver, 90_000)
    assert window(driver) == (90_000, "catalog")


def test_a_wild_usage_figure_neither_teaches_nor_anchors(driver):
    driver.accept(driver.ask(1000), usage=3_000_000)
    assert (window(driver), driver.ask(1000).meter_tokens) == ((100_000, "estimate"), 1000)


def test_a_wild_usage_figure_retracts_no_lesson(driver):
    driver.reject(driver.ask(85_000, account="a"), limit=80_000)
    driver.accept(driver.ask(1000, thread="odd", account="a", model="m"), usage=79_000)
    two_threads_meet(driver, 70_000, account="a")
    assert window(driver, thread="other", account="a") == (70_000, "learned")


@pytest.mark.parametrize("kind", ["side", "turn"])
@pytest.mark.parametrize("limit", [8192, None])
def test_the_refusal_of_a_tiny_request_teaches_nothing(driver, kind, limit):
    for thread in "ab":
        driver.reject(driver.ask(10, kind, thread), limit)
    assert window(driver) == window(driver, thread="a") == (100_000, "estimate")


def test_a_limit_that_accepted_requests_contradict_binds_its_thread_alone(driver):
    driver.turn(60_000, thread="other")
    for thread in "tu":
        driver.reject(driver.ask(30_000, thread=thread), limit=20_000)
    assert window(driver) == (20_000, "learned")
    assert window(driver, thread="other") == (100_000, "estimate")


def test_accounts_learn_apart_and_what_everyone_learned_applies_to_each(driver):
    two_threads_meet(driver, 80_000)
    two_threads_meet(driver, 60_000, account="a")
    driver.turn(90_000, thread="b", account="b")
    assert [window(driver, account=name)[0] for name in "abc"] == [60_000, 100_000, 80_000]


def test_where_output_counts_each_request_has_its_own_window(driver):
    driver.reject(driver.ask(50_000, max_output=32_000), limit=80_000, output=32_000)
    outputs = 32_000, 1000, 79_000
    assert [window(driver, max_output=n)[0] for n in outputs] == [48_000, 79_000, 80_000]


@pytest.mark.parametrize("unit", ["bytes", "images"])
def test_other_limits_teach_no_window(driver, unit):
    driver.reject(driver.ask(60_000), limit=50_000, unit=unit)
    assert window(driver) == (100_000, "estimate")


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
        ("gpt-5.2-codex", "other", 272_000),  # Its maker lists it no more; one provider says 400k.
        (
            "anthropic/claude-sonnet-4.5",
            "other",
            bundled_table().models["claude-sonnet-4-5"].window,
        ),
        ("gpt-5.9", "codex", None),
        ("gpt-5-imaginary", "other", None),
    ],
)
def test_names_in_the_bundled_table(model, profile, tokens):
    found = bundled_table().find(model, profile)
    assert (found and found.window) == tokens
