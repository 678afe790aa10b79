import pytest

from rig.rules import SCRIPT, Driver, item

SENT = 2848, 3562, 4300, 5000, 5700, 6400


def windows_after(usages, **fields):
    driver, request = Driver("warn"), SCRIPT | {"model": "local", **fields}
    for sent, usage in zip(SENT, usages, strict=True):
        driver.accept(driver.ask(sent, **request), usage)
    verdict = driver.ask(7000, **request)
    return verdict.window and verdict.window.tokens, verdict.meter_tokens


def test_the_plateau_is_the_window_and_the_meter_follows_the_history():
    assert windows_after([2848, 3562, 3571, 3572, 3000, 3572]) == (3572, 7000)


@pytest.mark.parametrize(
    ("usages", "fields"),
    [
        ([sent // 2 for sent in SENT], {}),
        ([sent - 2000 for sent in SENT], {}),
        ([2848, 700, 700, 700, 700, 700], {}),
        ([2848, 3562, 3571, 3572, 3572, 3572], {"pruned": True}),
    ],
    ids=["a rough estimate", "skipped tools", "cached tokens left out", "asked to prune"],
)
def test_no_false_alarm(usages, fields):
    assert windows_after(usages, **fields)[0] is None


def test_a_server_that_takes_more_later_is_followed():
    driver = Driver("warn")
    driver.accept(driver.ask(9000, model="local"), 4096)
    assert driver.ask(1, model="local", thread="b").window.tokens == 4096
    driver.turn(5000, model="local", thread="c")
    assert driver.ask(1, model="local", thread="b").window is None


def test_reasoning_that_a_new_turn_strips_is_no_truncation():
    driver = Driver("warn")
    history = [item("user", 1000), item("reasoning", 30_000), item("assistant", 40_000)]
    driver.accept(driver.ask(0, items=history), 71_000)
    for step in range(1, 5):
        history = [*history, item("assistant", 6000), item("user", 10)]
        driver.accept(driver.ask(0, items=history), 41_000 + 6000 * step)
    assert driver.ask(0, items=history).window.source == "estimate"
