"""mitmweb in a real browser, typed at key by key."""

import json
import subprocess
import time

import pytest
from mitmproxy import contentviews
from playwright.sync_api import expect

from context_guard.proxy.edits import SETTLE_SECONDS
from rig import formats, refusals, samples
from rig.agents import AppServer, Codex
from rig.caller import Caller, tool_step
from rig.proxy import BIN, Proxy, bare_environment, free_port, wait_for
from rig.rescue import HANDLE

HAS_VIEWS = hasattr(contentviews, "Contentview")
# The mitmweb of mitmproxy 11 filters in the browser, which gets neither metadata nor a mark's name.
INTERVENTIONS = "~marker stop_sign" if HAS_VIEWS else '~marker "🛑|✂"'


@pytest.fixture
def web(start, backend, browser, tmp_path):
    """Starts `ctxguard proxy --web`, and opens it."""

    def web(**settings):
        port = free_port()
        arguments = ["--web-port", str(port), "--no-web-open-browser"]
        arguments += ["--set", "web_password=dummy"] * HAS_VIEWS
        proxy = Proxy(tmp_path / "guard", backend.url, *arguments, scripts=(), **settings)
        proxy.command[:1] = BIN / "ctxguard", "proxy", "--web"
        start(proxy)
        wait_for(lambda: "Web server listening" in proxy.log)
        browser.goto(f"http://127.0.0.1:{port}/?token=dummy")
        return proxy

    return web


def open_options(browser):
    browser.get_by_text("Options", exact=True).first.click()
    browser.get_by_text("Edit Options").click()


def press(browser, name, keys, *, between=lambda: None):
    """Returns the status with which each keystroke was answered."""
    field, statuses = browser.locator(f"[name=ctxguard_{name}]"), []
    field.click()
    field.press("Control+a")
    for key in keys:
        with browser.expect_response(lambda reply: reply.request.method == "PUT") as reply:
            browser.keyboard.type(key)
        statuses.append(reply.value.status)
        between()
        time.sleep(0.12)  # Any faster, and mitmweb's echo of one key overwrites the next.
    return statuses


def test_a_threshold_typed_key_by_key_never_acts_on_half_a_number(web, browser):
    caller = Caller(web(windows="*=100k").url)
    caller.say("say 26000")
    open_options(browser)
    expect(browser.get_by_text("10 to 100")).to_be_visible()
    actions = []

    def turn():
        actions.append(caller.say("next").action)

    assert press(browser, "hard_percent", "75", between=turn) == [400, 200]
    expect(browser.locator("[name=ctxguard_hard_percent]")).to_have_value("75")
    assert press(browser, "hard_percent", "150") == [400, 200, 400]
    time.sleep(SETTLE_SECONDS + 0.5)
    turn()
    assert actions == [None] * 3, "neither the 7 nor the 15 applied"

    press(browser, "hard_percent", "20")
    wait_for(lambda: caller.say("next").action == "pause")


def test_a_value_that_is_refused_leaves_no_prefix_in_force_and_the_page_says_so(web, browser):
    caller = Caller(web(windows="*=100k").url)
    caller.say("say 71000")
    open_options(browser)
    browser.locator("[name=ctxguard_soft_percent]").clear()
    browser.keyboard.type("abc")
    assert press(browser, "hard_percent", "750") == [400, 200, 400]
    assert caller.say("next").action == "pause", "69 is in force, not 75"
    assert press(browser, "repeat_percent", "0") == [200]
    browser.locator(".modal-dialog button.close").click()
    browser.get_by_text("Display Event Log").click()
    browser.locator(".eventlog").get_by_text("info", exact=True).click()
    expect(browser.locator(".eventlog")).to_contain_text("the field reads, hard_percent is 69")
    expect(browser.locator(".eventlog")).to_contain_text("soft_percent must be a number")


def test_a_refusal_that_is_passed_on_is_marked_as_one(web, browser, backend):
    backend.most_bytes = 5000
    assert Caller(web().url, client="script").say(samples.prose(3000)).status == 413
    expect(browser.locator("td.col-comment")).to_contain_text("forwarded, and refused")
    assert browser.locator("td.col-path .marker").inner_text().strip()[0] == "⛔"


@pytest.mark.skipif(not HAS_VIEWS, reason="content views need mitmproxy 12")
def test_the_view_explains_a_rescue_and_keeps_the_backends_error(web, browser, backend):
    backend.most_bytes = 52_000
    caller = Caller(web(action="rescue").url, client="script")
    step = tool_step(samples.logs(30_000))
    step[0] |= {"name": "<b>read_log</b>", "arguments": '{"path": "app.log"}'}
    assert caller.send(step).status == 200
    expect_found(browser, '~comment "told to retry"', 1)
    refused = view_of(browser, "Request")
    assert " bytes, and the limit " in refused and "own error " in refused
    expect_found(browser, "~comment nothing", 0)
    expect_found(browser, "~comment cut", 1)
    view = view_of(browser, "Request")
    assert "cut the middle of `<b>read_log</b>` (step 1)" in view and "app.log" in view
    assert "shorten: it had too many bytes" in view


def test_folds_recalls_mends_and_a_budget_that_is_set_live_can_be_found(web, browser, backend):
    backend.fails = lambda call: formats.images(call.items) and refusals.invalid("Bad image.")
    caller = Caller(web(action="rescue").url, client="script")
    open_options(browser)
    assert press(browser, "budget", "10k") == [400, 400, 200]
    browser.locator(".modal-dialog button.close").click()
    time.sleep(SETTLE_SECONDS + 0.5)
    caller.say("Begin.")
    for n in range(2):
        steps = (tool_step(samples.logs(200, m), f"call_{n}_{m}") for m in range(60))
        caller.send([element for step in steps for element in step])
    search = tool_step("", "call_search")
    search[0]["arguments"] = json.dumps(
        {"cmd": f"{HANDLE.search(backend.calls[-1].text)[0]} okapi"}
    )
    caller.send(search)
    caller.send(tool_step([{"type": "input_image", "image_url": "a.png"}], "call_look"))
    assert max(call.tokens for call in backend.calls) < 11_000

    for words, count in ("folded", 2), ('"recalled nothing"', 1), ("mended,", 1):
        expect_found(browser, "~comment unicorn", 0)
        expect_found(browser, f"~comment {words}", count)
    if HAS_VIEWS:
        view = view_of(browser, "Request")
        assert "steps folded, " in view and "every message kept, 1 recall" in view
        assert 'the backend had said "Bad image."' in view and "the budget is 10,000" in view


def test_a_window_a_model_and_a_file_apply_once_they_have_stood(web, browser, tmp_path):
    proxy = web()
    caller, windows = Caller(proxy.url), set()

    def window():
        return caller.say("hi").headers["x-ctxguard-window"]

    open_options(browser)
    press(browser, "windows", "gpt*=200000", between=lambda: windows.add(window()))
    assert windows == {"272000"}
    press(browser, "models", "gpt*:soft_tokens=2k")
    press(browser, "state", "~/my.db")
    wait_for((tmp_path / "guard/my.db").exists)
    assert window() == "200000"
    assert caller.say(samples.prose(3000)).headers["x-ctxguard-level"] == "soft"
    made = {path.name for path in tmp_path.rglob("*-wal")}
    assert made == {"my.db-wal"} and not (tmp_path / "guard/my").exists()


def test_the_list_says_what_was_decided(web, browser, backend):
    proxy = web(windows="gpt*=100k")
    paused = Caller(proxy.url)
    for message in ("say 70000", "paused", "sent again"):
        paused.say(message)
    Caller(proxy.url, model="mystery").say("hi")
    backend.most_images = 1
    images = [{"type": "input_image", "image_url": f"{n}.png"} for n in range(3)]
    Caller(proxy.url).send(tool_step(images))

    comments = browser.locator("td.col-comment")
    starts = "forwarded", "paused", "forwarded", "forwarded", "told to retry", "dropped"
    expect(comments).to_contain_text([f"ctxguard: {start}" for start in starts])
    expect(comments.nth(3)).to_contain_text("ctxguard config set windows mystery=128k")
    marks = [mark.strip() for mark in browser.locator("td.col-path .marker").all_inner_texts()]
    assert [mark[0] for mark in marks] == [*"🟢🛑🔶❔🛑✂"]
    assert comments.nth(1).inner_text().startswith("70% "), "the column shows little more"
    expect_found(browser, INTERVENTIONS, 3)
    expect_found(browser, '~comment "window unknown"', 1)

    expect_found(browser, "~comment paused", 1)
    comments.first.click()
    browser.get_by_text("Replay", exact=True).first.click()
    expect(comments).to_have_count(0)


def expect_found(browser, search, count):
    browser.get_by_text("Flow List", exact=True).or_(
        browser.get_by_text("Start", exact=True)
    ).first.click()
    browser.get_by_placeholder("Search").fill(search)
    expect(browser.locator("td.col-comment")).to_have_count(count)


def view_of(browser, tab):
    browser.locator("td.col-comment").first.click()
    browser.locator(".flow-detail").get_by_text(tab, exact=True).click()
    browser.get_by_text("View:").click()
    browser.get_by_text("ctxguard", exact=True).click()
    expect(browser.locator(".flow-detail")).to_contain_text("What the guard did")
    lines = browser.locator(".flow-detail").inner_text().partition("View:")[2].splitlines()
    assert max(map(len, lines)) < 90, "mitmweb does not wrap"
    return " ".join(" ".join(lines).split())


@pytest.mark.skipif(not HAS_VIEWS, reason="content views need mitmproxy 12")
def test_the_view_tells_the_story_that_show_does(web, browser, tmp_path):
    caller = Caller(web(windows="*=100k").url)
    caller.send(tool_step(samples.logs(75_000)))
    caller.say("next")
    expect_found(browser, INTERVENTIONS, 1)
    view = view_of(browser, "Request")
    assert "pause: a person has just typed a message" in view and "source: override" in view

    def shown():
        show = [BIN / "ctxguard", "--confdir", tmp_path / "guard", "show"]
        text = subprocess.check_output(show, env=bare_environment(tmp_path), text=True)
        return "paused" in text and text.partition("Made of")[2]

    assert wait_for(shown).split() == view.partition("Made of")[2].split()


def test_a_codex_socket_that_was_held_back_stays_findable(need, web, browser, backend, tmp_path):
    need("codex")
    proxy = web(windows="*=100k")
    codex = Codex(tmp_path).connect(proxy.url, home_url=backend.url)
    with AppServer(codex) as editor:
        editor.say("say 70000")
        assert "Paused" in editor.say("Next.")
        editor.compact()
        assert editor.say("Go on.") == "Carrying on."
    by_metadata = ["~meta \"'level': '(soft|hard)'\"", "~meta \"'kind': 'compaction'\""]
    for search in (INTERVENTIONS, *by_metadata * HAS_VIEWS):
        expect_found(browser, "~comment nothing", 0)
        expect_found(browser, search, 1)
    expect(browser.locator("td.col-comment")).to_contain_text("ctxguard: paused 1, compacted 1 in")
    if HAS_VIEWS:
        view = view_of(browser, "WebSocket")
        turns = view.partition("Turns on this socket")[2].partition("The latest")[0]
        assert view.count("Decision") == 1
        assert all(word in turns for word in ("forwarded turn", "paused: a person", "compacted"))
