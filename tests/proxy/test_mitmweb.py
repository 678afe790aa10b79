"""mitmweb in a real browser."""

import pytest
from mitmproxy import contentviews
from playwright.sync_api import expect

from rig.caller import Caller
from rig.proxy import free_port, wait_for

HAS_VIEWS = hasattr(contentviews, "Contentview")


@pytest.fixture
def proxy(guard, browser):
    port = free_port()
    web = ["--web-port", str(port), "--no-web-open-browser"]
    proxy = guard(
        *web, *["--set", "web_password=dummy"] * HAS_VIEWS, tool="mitmweb", windows="*=100k"
    )
    wait_for(lambda: "Web server listening" in proxy.log)
    browser.goto(f"http://127.0.0.1:{port}/?token=dummy")
    return proxy


def test_a_threshold_edited_in_the_options_page_applies_to_the_next_request(proxy, browser):
    caller = Caller(proxy.url)
    caller.say("say 50000")
    assert caller.say("next").action is None
    expect(browser.get_by_text("🟢")).to_have_count(2)

    browser.get_by_text("Options", exact=True).first.click()
    browser.get_by_text("Edit Options").click()
    field = browser.locator("input[name=ctxguard_hard_percent]")
    expect(field).to_have_value("69")
    with browser.expect_response(lambda reply: reply.request.method == "PUT" and reply.ok):
        field.fill("45")
    assert caller.say("next").action == "pause"


@pytest.mark.skipif(not HAS_VIEWS, reason="content views need mitmproxy 12")
@pytest.mark.parametrize("websocket", [False, True])
def test_the_content_view_shows_the_latest_turn(proxy, browser, websocket):
    caller = Caller(proxy.url, websocket=websocket)
    caller.say("say 70000")
    caller.say("next")
    expect(browser.get_by_text("🛑")).to_be_visible()
    browser.get_by_text("🛑").click()
    browser.locator(".flow-detail").get_by_text(
        "WebSocket" if websocket else "Request", exact=True
    ).click()
    browser.get_by_text("View:").click()
    browser.get_by_text("ctxguard", exact=True).click()
    for text in ("pause: a person has just typed a message", "source: override", "tool output"):
        expect(browser.locator(".flow-detail")).to_contain_text(text)
