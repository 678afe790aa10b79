import pytest

from rig.caller import Caller


def test_the_report_in_a_browser(ctxguard, history, guard, hostile, browser, tmp_path):
    proxy = guard(windows="gpt*=100k")
    history.url = f"{proxy.url}/v1/responses"
    for message in ("say 20000", "paused"):
        history.say(message)
    history.compact()
    history.say("hi")
    Caller(proxy.url, "claude", "messages").say("hi", tools=[])
    proxy.stop()
    assert ctxguard("report", "-o", "page.html").returncode == 0

    fetched, dialogs = [], []
    browser.on("request", lambda request: fetched.append(request.url))
    browser.on("dialog", dialogs.append)
    browser.goto((tmp_path / "page.html").as_uri())
    assert (len(fetched), dialogs, browser.locator("img, script").count()) == (1, [], 0)

    titles = browser.locator("article h3").all_inner_texts()
    assert titles == ["codex · gpt-5.5", "codex · " + hostile.replace("\x1b", "?")]
    chart = browser.locator("article svg").first
    shapes = "polygon", "polyline", "circle.event", ".event.compaction"
    assert [chart.locator(shape).count() for shape in shapes] == [5, 3, 1, 1]

    assert int(browser.inner_text("#jump").split()[0].replace(",", "")) == pytest.approx(
        20_000, rel=0.01
    )
    assert browser.inner_text("#highest") == "79%"
    thresholds, interruptions, _ = (
        row.split("\t")[1:] for row in browser.locator("#trials tr").all_inner_texts()
    )
    by_threshold = dict(zip(thresholds, interruptions, strict=True))
    assert [by_threshold[hard] for hard in ("50%", "69%", "75%")] == ["1", "1", "0"]
