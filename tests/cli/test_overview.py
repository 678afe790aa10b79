"""Every view gives one account of a thread, and that agrees with what the backend got."""

import json
import random
import re
from itertools import pairwise

import pytest

from context_guard.cli.history import History
from context_guard.cli.report.chart import Chart
from context_guard.cli.run.tally import Tally
from context_guard.core.losses import Excess, Loss
from context_guard.core.thread import Thread
from context_guard.display import rescues, story
from context_guard.display.overview import Overview
from context_guard.display.words import rounded
from context_guard.proxy import notes, view
from context_guard.store.database import Database
from context_guard.store.thread_state import Snapshot
from rig import formats, refusals, samples, wedges
from rig.caller import HISTORY
from rig.ledger import entry
from rig.rescue import CUT, FOLD, HANDLE, Rescue


def events(program):
    return [*Overview.of(program.entries).events]


def last_told(program):
    return events(program)[-1]


def tools(program):
    return story.story(program.exchange.verdict.by_tool, ())["tools"]


def folded(api="chat"):
    program = Rescue(api, window=9000)
    program.history.step(["The needle is in the haystack."])
    while FOLD not in program.small_steps(4).sent().text:
        pass
    return program


def store(program, folder):
    thread = program.guard.runtime.guard.thread_of(program.exchange.verdict)
    with Database(folder / "guard/ctxguard.db") as database:
        database.write(program.entries, [Snapshot.of(thread)], {})


def played(seed):
    """A thread with several rescues, recalls and mends."""
    rng, api = random.Random(seed), [*HISTORY][seed]
    program = Rescue(api, window=16_000)
    program.headers, recalls = {"thread-id": "t"}, 0
    program.backend.fails = lambda call: (
        any(map(wedges.is_broken, formats.images(call.items))) and refusals.invalid("Bad image.")
    )
    for n in range(90):
        program.history.step([samples.logs(rng.choice([200, 600, 2500]), n)], text=f"Step {n}.")
        if n % 30 == 20:
            wedges.broken_image(program.history, None)
        if n % 10 == 5:
            program.history.answer(f"Answer {n}.").typed(f"Message {n}.")
        handles = HANDLE.findall(program.sent().text)
        if handles and n % 20 == 10:
            recalls += bool(program.recall(rng.choice(handles), rng.choice(["", "INFO"])))
    return program, recalls


@pytest.mark.parametrize("seed", range(4))
def test_the_views_agree_with_each_other_and_with_the_backend(ctxguard, tmp_path, seed):
    program, recalls = played(seed)
    store(program, tmp_path)
    got, shown = program.backend.calls[-1], json.loads(ctxguard("show", "--json").stdout)
    sent = formats.read(program.history.elements)[1]
    assert shown["hidden"] == pytest.approx(sent - got.tokens, rel=0.1)
    assert json.loads(ctxguard("status", "--json").stdout)[0]["hidden"] == shown["hidden"]
    assert sum(tool["sent"] for tool in shown["tools"]) == pytest.approx(sent, rel=0.1)

    tally = Tally()
    for one in program.entries:
        tally.count(one)
    ctxguard("report")
    views = {
        "show": ctxguard("show").stdout,
        "report": (tmp_path / "ctxguard-report.html").read_text(),
        "mitmweb": "\n".join(view.describe(notes._record(program.exchange))),
        "exit": "\n".join([*tally.explanations(), str(tally)]),
    }
    hidden = f"{rounded(shown['hidden'])} hidden"
    steps = sum(
        map(bool, re.finditer(r"(?:Step|Answer) \d+\.", json.dumps(program.history.elements)))
    )
    steps += recalls + 3
    for name, text in views.items():
        pattern = (
            rf"the model got {rounded(got.tokens)}\. {hidden}: (\d+) of {steps} steps folded, "
        )
        pattern += rf"{got.text.count(CUT)} outputs? cut, every message kept, {recalls} recalls"
        assert re.search(pattern, text), name
        assert "mended a rejected history 3 times" in text, name
    calls_left = len([*filter(wedges.is_call, wedges.nodes(got.items))])
    assert int(re.search(pattern, text)[1]) == 90 + recalls + 3 - calls_left
    assert hidden in ctxguard("line", "t").stdout and hidden in ctxguard("status").stdout

    edited = [c for c in program.backend.calls if not c.error and "ctxguard" in c.text]
    thanks = f"{len(edited)} requests were answered only thanks to the guard"
    assert all(thanks in views[name] for name in ("show", "report", "mitmweb"))
    assert f"thanks to the guard <b>{len(edited)}</b>" in views["report"]
    assert (
        f"{shown['requests']} requests" in views["report"]
        and f"{shown['requests']} requests" in views["exit"]
    )


def test_a_second_rescue_tells_what_it_took_and_no_running_total():
    program = Rescue("chat", window=20_000)
    while sum(one.action == "fit" for one in program.entries) < 3:
        program.small_steps(2).sent()
    told, got = last_told(program), program.backend.calls[-1].tokens
    taken = int(re.search(r"by ([\d,]+) tokens", told["what"])[1].replace(",", ""))
    assert (
        taken == pytest.approx(told["tokens"] - got, rel=0.1)
        and taken < program.entries[-1].shortened
    )
    listed = sum(loss.tokens for loss in program.entries[-1].explained.losses)
    assert listed == pytest.approx(taken, rel=0.2)


def test_a_small_image_that_is_dropped_is_told_as_that():
    program = Rescue("chat", most_images=3)
    for _ in range(4):
        program.history.step(["a"], images=1)
    program.sent()
    assert re.fullmatch(r"dropped [12] images?", last_told(program)["what"])


def test_a_tool_counts_with_its_arguments_and_by_what_the_client_sent():
    program = Rescue("chat", window=40_000)
    for n in range(10):
        program.history.step(["Done."], tool="write", argument=samples.prose(1400, n))
    program.history.step([samples.logs(92_000)], tool="logs").step([samples.logs(9000)])
    program.sent()
    first, second, *_ = tools(program)
    assert (first["name"], first["sent"]) == ("logs", pytest.approx(92_000, rel=0.1))
    assert first["output"] < second["sent"]
    assert (second["name"], second["sent"]) == ("write", pytest.approx(14_000, rel=0.1))


def test_a_search_tells_its_words_and_what_it_found_and_a_dead_handle_that_it_failed():
    program = folded()
    handle = next(one for one in HANDLE.findall(program.sent().text) if ":s" in one)
    program.recall(handle, "needle")
    assert last_told(program)["losses"][0] == "the model searched, and got 1 passage of step 1"
    assert "needle" in notes._record(program.exchange)["losses"][0][1]
    assert "needle" not in str(program.entries), "the store holds no argument"
    program.recall(handle, "unicorn")
    assert last_told(program)["losses"][0].endswith("and nothing matched")
    program.recall("ctxguard-recall:deadbeef.0.900")
    assert "could not be given back" in last_told(program)["losses"][0]


def test_a_fold_adds_nothing_to_the_instructions():
    entries = folded().entries
    assert entries[-1].instructions == entries[0].instructions


@pytest.mark.parametrize(("limit", "most"), [("bytes", 30_000), ("per_minute", 9000)])
def test_a_limit_is_told_in_the_backends_figures(limit, most):
    program = Rescue("chat", limits={limit: most}).small_steps(60)
    program.sent()
    assert [told["limit"]["limit"] for told in events(program)] == [most, most]


def test_a_wall_that_was_never_stated_is_below_the_smallest_refusal():
    entries = [
        entry(at=n, outcome="overflow", details=json.dumps({"excess": ["tokens", None, size]}))
        for n, size in enumerate((31_361, 35_906))
    ]
    wall = next(
        one for one in Chart(History(Thread("h", "t"), entries)).lines() if one.name == "wall"
    )
    assert (wall.label, wall.tokens) == ("wall below", 31_361)


def test_a_cut_of_nearly_everything_says_so():
    cut = Loss("cut", "output", "read", 1, 1, 14_100, 14_270)
    assert rescues.line(cut) == "cut the middle of `read` (step 1): nearly all of 14k tokens"


def test_a_percentage_is_never_rounded_up_to_a_threshold(ctxguard, tmp_path):
    program = Rescue("chat")
    program.sent()
    program.entries[:] = [program.entries[0]._replace(tokens_after=64_600, window=100_000)]
    store(program, tmp_path)
    thread = program.entries[0].thread
    assert all(
        "64%" in ctxguard(*words).stdout for words in (["line", thread], ["status"], ["show"])
    )


@pytest.fixture
def four_threads(tmp_path):
    """One that died, one that was saved, and two long ones with and without a budget."""
    died = Rescue("chat", settings={"action": "auto"}, window=9000).small_steps(40)
    assert died.send().error
    store(died, tmp_path)
    saved, _ = played(1)
    saved.recall(HANDLE.search(saved.sent().text)[0], "unicorn")
    store(saved, tmp_path)
    for budget in 100_000, None:
        program = Rescue("messages", settings={"budget": budget}, caches=True)
        for n in range(60):
            program.history.step([samples.logs(6000, n)])
            program.sent()
        store(program, tmp_path)


def test_the_report_leads_with_what_the_guard_did(four_threads, ctxguard, browser, tmp_path):
    ctxguard("report")
    browser.set_viewport_size({"width": 390, "height": 800})
    browser.emulate_media(color_scheme="dark")
    browser.goto((tmp_path / "ctxguard-report.html").as_uri())

    threads, rescued, dead, gain = browser.locator("#totals b").all_inner_texts()
    assert (threads, dead) == ("1 of 4", "1") and int(rescued) > 60 and gain.startswith("about ")
    assert "config set action rescue" in browser.inner_text("p:has(a.died)")
    assert "died" in browser.locator("#threads tr:has(a)").first.inner_text()
    assert "ctxguard config set budget 100k" in browser.inner_text("#would-save")
    assert browser.evaluate("document.documentElement.scrollWidth") == 390

    story_of_saved = browser.locator("article", has_text="steps folded, ").filter(has_text="mended")
    assert not story_of_saved.locator("ol").is_visible()
    story_of_saved.locator("summary").click()
    assert "nothing matched" in story_of_saved.inner_text() and "`" not in browser.inner_text(
        "body"
    )
    lefts = sorted(mark.bounding_box()["x"] for mark in story_of_saved.locator(".mark").all())
    assert len(lefts) > 2 and all(b - a >= 18 for a, b in pairwise(lefts))
    stroke = "line => getComputedStyle(line).stroke.match(/\\d+/g).map(Number)"
    assert all(max(line.evaluate(stroke)) > 150 for line in browser.locator("polyline").all())


def test_under_rescue_the_report_gives_no_advice_on_thresholds(ctxguard, tmp_path):
    store(folded(), tmp_path)
    ctxguard("report")
    page = (tmp_path / "ctxguard-report.html").read_text()
    assert "threshold" not in page and "would have saved" not in page and "steps folded" in page


def test_a_thread_that_never_grew_gives_no_advice_on_thresholds(ctxguard, tmp_path):
    died = Rescue("chat", settings={"action": "auto"}, window=9000).small_steps(40)
    assert died.send().error
    store(died, tmp_path)
    ctxguard("report")
    page = (tmp_path / "ctxguard-report.html").read_text()
    assert "turned down" in page and "Largest single step" not in page
    assert "The model has all" not in page


def test_an_event_gives_its_own_reason_and_figures_that_make_sense():
    program = Rescue("chat", window=9000).small_steps(40)
    program.backend.fails = lambda call: (
        call.tokens < 9000 and formats.images(call.items) and refusals.invalid("Bad image.")
    )
    wedges.broken_image(program.history, None)
    program.sent()
    (rejected,) = (event for event in events(program) if "rejected" in event["what"])
    assert rejected["why"].endswith("retry: its history has a defect that can be mended")
    assert rescues.over(Excess("tokens", 16_000, 15_450)).endswith("close to the limit of 16,000")
