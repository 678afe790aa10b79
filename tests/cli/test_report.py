import json
import re
import time

import pytest

from context_guard.cli.history import History
from context_guard.cli.report.page import MOST_THREADS
from context_guard.cli.report.tuning import advise
from context_guard.core.thread import Thread
from context_guard.settings.model import Settings
from context_guard.store.database import Database
from rig import samples
from rig.caller import Caller, tool_step
from rig.ledger import entry


def growing(*steps, start=1000, **fields):
    """A thread whose replies have these sizes."""
    entries, tokens = [], start
    for at, step in enumerate(steps, fields.pop("at", 0)):
        entries.append(
            entry(at=at, tokens=tokens, tokens_after=(tokens := tokens + step), **fields)
        )
    return History(Thread("h", "t"), entries)


def number(text):
    return int(text.split()[0].replace(",", ""))


def test_the_report_in_a_browser(ctxguard, history, guard, hostile, browser, tmp_path):
    proxy = guard(hard_percent=60)
    caller = Caller(proxy.url)
    for tokens in (5000, 5000, 5000, 80_000):
        caller.say(f"say {tokens}")
    caller.compact()
    caller.send(tool_step(samples.logs(900)))
    proxy.stop()
    proxy = guard(windows="*=100k", hard_percent=60, soft_percent=55)
    paused = Caller(proxy.url, "claude", "messages", model="claude-opus-4-5")
    for message in ("say 22000",) * 3 + ("paused",):
        paused.say(message)
    paused.say("hi", tools=[])
    Caller(proxy.url, model="gpt-5.2").say("the latest")
    proxy.stop()
    assert ctxguard("report", "-o", "page.html").returncode == 0

    fetched, dialogs = [], []
    browser.on("request", lambda request: fetched.append(request.url))
    browser.on("dialog", dialogs.append)
    browser.set_viewport_size({"width": 390, "height": 800})
    browser.goto((tmp_path / "page.html").as_uri())
    assert (len(fetched), dialogs, browser.locator("img, script").count()) == (1, [], 0)
    assert hostile.replace("\x1b", "?") in browser.inner_text("body")
    assert browser.evaluate("document.documentElement.scrollWidth") == 390

    assert browser.locator("#totals b").all_inner_texts() == ["0 of 5", "0", "0"]
    assert number(browser.inner_text("#jump")) == pytest.approx(80_000, rel=0.01)
    assert (browser.inner_text("#highest"), browser.inner_text("#in-force")) == ("70%", "60%")
    assert re.search(r"codex, gpt-5.5\t80,\d+\t70%", browser.inner_text("#ceilings"))

    rows = browser.locator("#threads tr:has(a)").all()
    cells = (row.locator("td").all_text_contents() for row in rows)
    peaks = {own[0].split()[1]: number(own[6]) for own in cells}
    for gauge in json.loads(ctxguard("status", "--json").stdout):
        shown = json.loads(ctxguard("show", gauge["thread"], "--json").stdout)
        assert peaks[gauge["thread"][-8:]] == shown["peak"] >= gauge["tokens"]

    browser.locator("#threads a").first.click()
    first = browser.locator("article:target")
    assert paused.thread in first.inner_text(), "interventions come first"
    assert "paused: a person has just typed a message" in first.locator("ol").text_content()
    assert [first.locator(shape).count() for shape in ("polygon", "polyline", ".mark")] == [5, 3, 1]
    assert first.locator(".tick").first.bounding_box()["height"] >= 12


def test_a_long_ledger_is_cut_and_the_filters_reach_the_rest(ctxguard, tmp_path):
    now, count = time.time(), MOST_THREADS + 20
    with Database(tmp_path / "guard/ctxguard.db") as database:
        rows = (entry(at=now - 3600 * n - 60, thread=f"thread-{n:03}") for n in range(count))
        database.write(rows, (), {})

    def listed(*arguments):
        run = ctxguard("report", *arguments)
        page = (tmp_path / "ctxguard-report.html").read_text()
        return run.stderr or re.findall(r'href="#thread-\d+">codex read-(\d+)', page)

    assert len(listed()) == MOST_THREADS
    assert listed("--since", "2h") == ["000", "001"]
    assert listed("--thread", "119") == ["119"]
    assert "no thread matches 'x'" in listed("--thread", "x")
    assert "not a span" in listed("--since", "lately")


def test_a_large_reply_before_a_compaction_is_the_largest_step():
    history = growing(5000, 5000, 5000, 80_000)
    history.entries.append(entry(at=9, kind="compaction", tokens=96_004, tokens_after=200))
    advice = advise([history], Settings())
    assert (advice.largest.tokens, advice.ceilings[0].highest) == (80_004, 70)


@pytest.mark.parametrize(
    ("client", "window", "highest"),
    [
        ("codex", 272_000, 90),
        ("claude-code", 200_000, 83),
        ("claude-code", 10**6, 37),
        ("other", 272_000, 98),
    ],
)
def test_no_advice_is_above_the_clients_own_threshold(client, window, highest):
    model = "claude-opus-4-6" if client == "claude-code" else "gpt-5.5"
    advice = advise([growing(5000, 5000, client=client, model=model, window=window)], Settings())
    assert advice.ceilings[0].highest == highest
    assert all(trial.hard <= max(highest, 69) or client == "other" for trial in advice.trials)


def test_one_outlier_is_set_aside_and_two_are_not():
    once, twice = ([growing(40_000), *[growing(250_000)] * n] for n in (1, 2))
    assert advise(once, Settings()).outlier.tokens == 250_000
    assert [advise(h, Settings()).ceilings[0].highest for h in (once, twice)] == [85, 8]


def test_advice_uses_the_window_as_corrected_since():
    early = growing(30_000)
    later = growing(100, at=50, window=100_000, window_source="learned")
    assert advise([early, later], Settings()).ceilings[0].highest == 70
    assert advise([early], Settings(windows="gpt*=150k")).ceilings[0].highest == 80
