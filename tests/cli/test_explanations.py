"""Every view says truthfully, and in the same words, what the guard did."""

import json
import re
import sqlite3
import sys

import pytest

from context_guard.cli.history import History
from context_guard.cli.report.tuning import advise
from context_guard.cli.run.tally import Tally
from context_guard.clients.mcp import servers_of
from context_guard.core.thread import Thread
from context_guard.settings.model import Settings
from rig import samples
from rig.caller import Caller, tool_step, user
from rig.ledger import entry
from rig.rescue import HANDLE

CUT = re.compile(r"cut the middle of `(.+?)` \(step 2\): (?:\d+k|nearly all) of \d+k tokens")


@pytest.fixture
def shown(ctxguard):
    return lambda: json.loads(ctxguard("show", "--json").stdout)


@pytest.fixture
def report(ctxguard, browser, tmp_path):
    def opened():
        ctxguard("report", "-o", "page.html")
        browser.goto((tmp_path / "page.html").as_uri())
        return browser

    return opened


def test_a_rescue_and_a_recall_are_told_in_names_and_numbers(
    guard, backend, ctxguard, shown, report, hostile, tmp_path
):
    backend.window, backend.overflow = 20_000, "llama.cpp"
    proxy = guard(action="rescue")
    caller, step = Caller(proxy.url, "script"), tool_step(samples.logs(30_000), "call_2")
    step[0] |= {"name": hostile[:30], "arguments": '{"path": "secret.log"}'}
    caller.send([user("Go."), *tool_step("a"), *step])
    recall = tool_step("", "call_3")
    recall[0]["arguments"] = json.dumps({"path": HANDLE.search(backend.calls[-1].text)[0]})
    caller.send(recall)
    proxy.stop()

    refused, rescued, *_, recalled = shown()["events"]
    size = backend.calls[0].tokens
    assert refused["limit"] == {"on": "tokens", "limit": 20_000, "size": pytest.approx(size, 0.05)}
    assert CUT.fullmatch(cut := rescued["losses"][0])[1] == hostile[:30]
    assert recalled["losses"][0] == f"the model recalled part of `{hostile[:30]}` (step 2)"
    page = report()
    assert cut in ctxguard("show").stdout and cut.replace("`", "") in page.text_content("ol")
    assert page.locator("img").count() == 0

    legend = dict(text.rsplit(" ", 1) for text in page.locator(".lines li").all_inner_texts())
    sizes = [
        int(legend[line].replace(",", "")) for line in ("went upstream", "wall", "the client sent")
    ]
    assert sizes[0] == backend.calls[-1].tokens and sizes[0] < sizes[1] == 20_000 < sizes[2]
    assert page.locator("polyline.wall, polyline.client, polyline.upstream").count() == 3
    with sqlite3.connect(tmp_path / "guard/ctxguard.db") as store:
        assert "secret.log" not in "".join(store.iterdump())


@pytest.mark.parametrize(
    ("action", "told"),
    [("rescue", CUT), ("auto", re.compile("ctxguard config set action rescue"))],
)
def test_the_exit_line_explains_a_rescue_or_offers_one(ctxguard, backend, tmp_path, action, told):
    backend.window = 20_000
    steps = [user("Go."), *tool_step("a"), *tool_step(samples.logs(30_000), "call_2")]
    (tmp_path / "body").write_text(json.dumps(Caller("", "script").body(input=steps)))
    post = "import httpx, sys; httpx.post(sys.argv[1], content=open('body').read(), "
    post += "follow_redirects=True).raise_for_status()"
    program = sys.executable, "-c", post, f"{backend.url}/v1/responses"
    run = ctxguard(
        "run", "--", *program, OPENAI_BASE_URL=f"{backend.url}/v1", CTXGUARD_ACTION=action
    )
    assert told.search(run.stderr) and (run.returncode == 0) == (action == "rescue")


def test_a_rescued_agents_own_programs_keep_their_refusals(ctxguard, backend, tmp_path):
    backend.window = 20_000
    steps = [user("Go."), *tool_step(samples.logs(30_000)), *tool_step("a", "call_2")]
    (tmp_path / "body").write_text(json.dumps(Caller("", "script").body(input=steps)))
    post = f"import httpx; print(httpx.post('{backend.url}/v1/responses', "
    post += "content=open('body').read(), follow_redirects=True).status_code, flush=True)"
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {post!r}])"
    (agent := tmp_path / "mini").write_text(f"#!{sys.executable}\n{post}\n{child}")
    agent.chmod(0o755)
    assert ctxguard("run", agent, OPENAI_BASE_URL=backend.url).stdout == "200\n400\n"


def test_a_refusal_is_shown_at_its_real_size(guard, backend, shown):
    backend.window = 50_000
    proxy = guard(windows="gpt*=200k")
    Caller(proxy.url).send(tool_step(samples.logs(55_000)))
    proxy.stop()
    told, size = shown(), pytest.approx(backend.calls[0].tokens, 0.1)
    assert (told["peak"], told["events"][0]["tokens"]) == (size, size)
    assert "The window that you set (200,000) is too large" in told["events"][0]["why"]


def test_a_refusal_for_bytes_says_so(guard, backend, shown):
    backend.most_bytes = 20_000
    proxy = guard(action="rescue")
    Caller(proxy.url, "script").send(tool_step(samples.logs(15_000)))
    proxy.stop()
    refused, *_, rescued = shown()["events"]
    assert refused["what"] == "the backend refused it for its bytes"
    assert re.match(r"it had [\d,]+ bytes", rescued["why"])


def test_images_removed_from_a_chain_no_longer_count_for_their_tool(guard, backend, shown):
    backend.most_images = 2
    proxy = guard()
    caller = Caller(proxy.url, websocket=True)
    shots = [{"type": "input_image", "image_url": f"{n}.png"} for n in range(20)]
    step = tool_step(shots)
    step[0]["name"] = "browser"
    caller.say("hi")
    heard = caller.send(step)
    for _ in range(3):
        heard = heard if heard.text else caller.send()
    assert heard.text
    caller.send(tool_step(samples.logs(9000), "call_2"))
    proxy.stop()
    told = shown()
    assert max(told["tools"], key=lambda tool: tool["output"])["name"] == "read"
    assert sum(tool["output"] for tool in told["tools"]) <= told["tokens"]


def test_gemini_cli_gets_no_claim_about_servers_that_its_names_leave_in_doubt():
    assert servers_of(["mcp_team_docs_search", "mcp_team_jira_search"]) == {}
    assert {*servers_of(["mcp_docs_search", "mcp_docs_get_page"]).values()} == {"docs"}


def test_a_client_is_not_said_to_compact_within_a_window_that_it_does_not_know():
    fields = {"client": "claude-code", "model": "claude-opus-4-5", "window_source": "learned"}
    entries = [entry(at=n, tokens=n * 1000, window=50_000, **fields) for n in (1, 2, 3)]
    assert advise([History(Thread("h", "t"), entries)], Settings()).ceilings[0].own == 100


def test_the_report_draws_a_first_reply_as_text_and_fits_a_phone(guard, shown, report, browser):
    proxy = guard(hard_tokens=25_000, windows="*=120k")
    caller = Caller(proxy.url)
    caller.say("say 30000")
    assert caller.say("next").action == "pause"
    proxy.stop()
    assert "past hard_tokens (25,000)" in shown()["events"][0]["why"]

    browser.set_viewport_size({"width": 390, "height": 800})
    page = report()
    instructions, text = (page.locator(f"polygon.part{n}").bounding_box() for n in (0, 1))
    assert text["height"] > 20 * instructions["height"]
    assert page.locator("#trials .now").nth(1).inner_text() == "1", "the trial counts the pause"
    assert page.inner_text("#threads tr:has(a)").split("\t")[1] == f"{shown()['tokens']:,}"
    overflow = "tables => tables.map(table => table.getBoundingClientRect().right)"
    assert max(page.eval_on_selector_all("table", overflow)) <= 390


def test_the_exit_lines_peak_is_the_most_tokens_whatever_the_window():
    tally = Tally()
    for tokens, window in (141_736, 200_000), (243_492, 1_000_000), (20_000, 200_000):
        tally.count(entry(tokens=tokens, tokens_after=tokens, window=window))
    assert "243,492" in str(tally)
