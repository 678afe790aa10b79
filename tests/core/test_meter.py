import pytest

from context_guard.core.items import TokensByKind
from context_guard.core.model import Reply, Usage
from context_guard.core.threads import IDLE_SECONDS, MOST_THREADS
from rig.rules import Driver, item


@pytest.fixture
def driver():
    return Driver()


def test_the_meter_is_usage_plus_estimated_growth(driver):
    driver.accept(driver.ask(10_000), usage=30_000, output=500)
    assert driver.ask(12_500).meter_tokens == 32_500


@pytest.mark.parametrize(("judged_whole", "tokens"), [(True, 41_000), (False, 1100)])
def test_the_full_resend_is_a_floor_only_where_it_is_judged(driver, judged_whole, tokens):
    history = [item("reasoning", 39_900), item("assistant", 100)]
    driver.accept(driver.ask(0, items=history), usage=100)
    longer = [*history, item("user", 1000)]
    assert driver.ask(0, items=longer, judged_whole=judged_whole).meter_tokens == tokens


def test_tools_that_the_server_skips_do_not_inflate_the_meter(driver):
    driver.accept(driver.ask(2000, preamble=3000), usage=2300)
    assert driver.ask(2100, preamble=3000, judged_whole=True).meter_tokens == 2400


def test_a_chain_carries_items_and_outputs_but_not_the_preamble(driver):
    driver.accept(driver.ask(1000, preamble=300), output=200, id="r1")
    assert driver.ask(50, parent="r1", preamble=300).by_kind.total == 1550


def test_a_prewarm_starts_a_chain_without_starting_a_thread(driver):
    driver.accept(driver.ask(5000, "side"), id="warm")
    assert len(driver.guard.threads) == 0
    assert driver.ask(100, parent="warm").meter_tokens == 5100


def test_an_unnamed_thread_follows_its_chain(driver):
    first = driver.accept(driver.ask(100, thread=""), id="r1")
    assert driver.ask(10, thread="", parent="r1").thread_id == first.thread_id


def test_a_chain_joined_midway_is_not_counted_twice_when_resent_in_full(driver):
    driver.accept(driver.ask(100, parent="unseen"), usage=50_000)
    assert driver.ask(50_200).meter_tokens == 50_200


def test_a_forgotten_chain_continues_the_thread_and_is_no_shrink(driver):
    driver.accept(driver.ask(50_000), usage=60_000)
    assert [driver.ask(100, parent="unseen").meter_tokens for _ in range(2)] == [60_100, 60_100]


def test_a_side_request_moves_nothing(driver):
    driver.accept(driver.ask(50_000), usage=60_000)
    driver.accept(driver.ask(10, "side"))
    driver.reject(driver.ask(500_000, "side"))
    assert driver.ask(50_000).meter_tokens == 60_000


def test_hosts_do_not_share_a_thread(driver):
    driver.accept(driver.ask(100), usage=60_000)
    assert driver.ask(100, host="other").meter_tokens == 100


@pytest.mark.parametrize(
    ("estimate", "generation", "tokens"),
    [(39_999, 0, 39_999), (40_000, 0, 50_000), (50_000, 1, 50_000), (50_000, 0, 60_000)],
)
def test_a_real_shrink_drops_the_anchor(driver, estimate, generation, tokens):
    driver.accept(driver.ask(50_000, generation=0), usage=60_000)
    assert driver.ask(estimate, generation=generation).meter_tokens == tokens


def test_a_fall_of_under_1000_tokens_is_no_shrink(driver):
    driver.accept(driver.ask(1000), usage=60_000)
    assert driver.ask(100).meter_tokens == 59_100


def test_only_a_successful_compaction_drops_the_anchor(driver):
    driver.accept(driver.ask(100), usage=60_000)
    attempt = driver.ask(100, "compaction")
    assert driver.ask(100).meter_tokens == 60_000
    driver.accept(attempt)
    assert driver.ask(100).meter_tokens == 100


def test_a_compaction_that_sends_a_digest_is_metered_as_that(driver):
    driver.accept(driver.ask(70_000), usage=60_000)
    assert driver.ask(5000, "compaction").meter_tokens == 5000


@pytest.mark.parametrize("reply", [{"usage": 115_886, "several_passes": True}, {"usage": 0}])
def test_usage_that_must_not_anchor(driver, reply):
    driver.accept(driver.ask(100), usage=20_000)
    driver.accept(driver.ask(200), **reply)
    assert driver.ask(300).meter_tokens == 20_200


def test_a_late_reply_does_not_replace_a_newer_anchor(driver):
    older, newer = driver.ask(100), driver.ask(200)
    driver.accept(newer, usage=40_000)
    driver.accept(older, usage=10_000)
    assert driver.ask(200).meter_tokens == 40_000


def test_a_clock_that_steps_back_changes_nothing(driver):
    driver.accept(driver.ask(100), usage=20_000)
    driver.now -= 3600
    driver.accept(driver.ask(100), usage=40_000)
    assert driver.ask(100).meter_tokens == 40_000


def test_overflow_pins_until_a_request_succeeds(driver):
    driver.reject(driver.ask(30_000, uncertain=True))
    pinned = driver.ask(30_000)
    assert pinned.meter_tokens == 100_000
    driver.accept(pinned)
    assert driver.ask(30_000).meter_tokens == 30_000


def test_another_model_is_not_bound_by_the_pin(driver):
    driver.reject(driver.ask(52_000, model="small"))
    assert driver.ask(52_000).percent == 52


def test_idle_threads_are_dropped(driver):
    driver.accept(driver.ask(100), usage=60_000)
    driver.now += IDLE_SECONDS + 1
    assert driver.ask(100).meter_tokens == 100


def test_the_least_recently_used_threads_make_room(driver):
    driver.accept(driver.ask(100), usage=60_000)
    for n in range(MOST_THREADS * 2):
        driver.ask(1, thread=str(n))
        if n % 1000 == 0:
            driver.ask(100)
    assert len(driver.guard.threads) == MOST_THREADS
    assert driver.ask(100).meter_tokens == 60_000


@pytest.mark.parametrize("written", [10, 5000, 9000])
def test_the_same_request_again_is_the_input_that_was_reported(driver, written):
    reply = Reply(Usage(1200, written), TokensByKind(messages=5000))
    driver.guard.on_reply(driver.ask(1000), reply, driver.now)
    assert driver.ask(1000).meter_tokens == 1200
