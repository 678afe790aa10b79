"""The real Claude Code, and the real OpenCode on each API, through a real mitmdump."""

import pytest

from rig.agents import ClaudeCode, OpenCode
from rig.formats import Step
from rig.models import FINISHED, PROMPT, Task, delegator, talker
from rig.proxy import wait_for
from rig.terminal import Terminal

APIS = ["responses", "messages", "chat"]
EVERY_CLIENT = pytest.mark.parametrize("client", ["claude", *APIS])


@pytest.fixture
def connect(need, tmp_path):
    def connect(client, proxy, **options):
        need("claude" if client == "claude" else "opencode")
        if client == "claude":
            return ClaudeCode(tmp_path).connect(proxy.url)
        return OpenCode(tmp_path).connect(proxy.url, api=client, **options)

    return connect


def run_task(agent, backend, steps=9):
    backend.model = task = Task([[8000]] * steps)
    task.prepare(agent.work)
    run = agent.ask(PROMPT)
    return run, task.done and FINISHED in run.stdout


@EVERY_CLIENT
def test_the_notice_is_displayed_and_compact_then_works(need, connect, guard, backend, client):
    need("tmux")
    proxy = guard(action="pause", windows=f"*={30 if client == 'claude' else 12}k")
    agent = connect(client, proxy)
    with Terminal(agent, agent.executable) as tui:
        tui.wait_for("Claude Code" if client == "claude" else "Ask anything")
        tui.type("Look into the failing build, and say 3000")
        tui.wait_for("THE END")
        tui.type("And now?")
        tui.wait_for("Paused: the context")
        tui.type("/compact")
        tui.wait_for("Compacted" if client == "claude" else "A conversation.")
        tui.type("Go on.")
        tui.wait_for("Carrying on.")
    ledger = proxy.ledger()
    main = [(e.kind, e.action) for e in ledger if e.kind != "side"]
    assert main == [
        ("turn", "forward"),
        ("turn", "pause"),
        ("compaction", "forward"),
        ("turn", "forward"),
    ]
    assert any(entry.kind == "side" for entry in ledger), "the title request"


@EVERY_CLIENT
def test_a_run_compacts_once_in_a_tool_loop_and_finishes(connect, guard, backend, client):
    proxy = guard(action="compact", windows="*=100k")
    run, finished = run_task(connect(client, proxy), backend)
    assert (run.returncode, finished, len(backend.compactions)) == (0, True, 1)
    (cue,) = [entry for entry in proxy.ledger() if entry.action != "forward"]
    assert cue.action == "compact" and cue.percent >= 69


@EVERY_CLIENT
def test_a_subagent_and_a_title_leave_the_main_meter_alone(connect, guard, backend, client):
    backend.model, proxy = delegator, guard()
    assert FINISHED in connect(client, proxy).ask("Delegate this.").stdout
    before, subagent, after = (entry for entry in proxy.ledger() if entry.kind == "turn")
    assert before.thread == after.thread != subagent.thread
    assert after.tokens == pytest.approx(after.input_tokens, rel=0.01)
    assert subagent.tokens < 30_000 < after.tokens


@pytest.mark.parametrize("api", APIS)
def test_opencode_ignoring_the_cue_still_finishes(connect, guard, backend, api):
    proxy = guard(windows="*=100k")
    _, finished = run_task(connect(api, proxy, limit=False), backend, steps=12)
    assert finished and not backend.compactions
    actions = [entry.action for entry in proxy.ledger() if entry.kind == "turn"]
    assert [action for action in actions if action != "forward"] == ["compact"]


def test_claude_code_recovers_from_a_real_overflow_which_teaches_the_window(
    connect, guard, backend
):
    backend.window, proxy = 65_000, guard()
    run, finished = run_task(connect("claude", proxy), backend)
    assert (run.returncode, finished, backend.rejections) == (0, True, 1)
    assert proxy.ledger()[-1].window == 65_000


@EVERY_CLIENT
def test_the_task_outlives_three_summaries_that_leave_it_out(connect, guard, backend, client):
    backend.model = task = Task([[8000]] * (16 if client == "claude" else 22), summary="vague")
    proxy = guard(windows="*=80k")
    agent = connect(client, proxy)
    task.prepare(agent.work)
    run = agent.ask(PROMPT)
    assert (run.returncode, task.done) == (0, True) and len(backend.compactions) >= 3
    assert PROMPT in backend.calls[-1].text
    proxy.stop()
    assert b"PELICAN" not in (proxy.confdir / "ctxguard.db").read_bytes() + proxy.log.encode()


def past_the_threshold(call):
    """Its first reply fills 70% of a 200k window."""
    if call.is_compaction or not call.tools:
        return talker(call)
    if "Start the job" in call.last_user_text:
        job = {"command": "sleep 3", "description": "A job", "run_in_background": True}
        return Step(calls=[("Bash", job)])
    if "SYSTEM NOTIFICATION" in call.last_user_text:
        return Step("The job is over.")
    return Step("Noted.", reasoning=125_000 * ("Noted." not in call.text))


THREADS = pytest.mark.parametrize("threads", [False, True], ids=["whole", "threads"])


@pytest.fixture
def claude_tui(need, start, guard, backend, tmp_path, threads):
    need("claude"), need("tmux")
    backend.model, proxy = past_the_threshold, guard()
    agent = ClaudeCode(tmp_path).connect(proxy.url, threads=threads)
    tui = start(Terminal(agent, agent.executable, "--allowedTools", "Bash"))
    tui.wait_for("Claude Code")
    return tui, proxy


@THREADS
def test_a_background_job_that_ends_past_the_threshold_is_not_paused(claude_tui):
    tui, proxy = claude_tui
    tui.type("Start the job")
    tui.wait_for("The job is over.")
    tui.type("And now?")
    tui.wait_for("Paused: the context")
    tui.type("Carry on.")
    tui.wait_for("Noted.", times=2)
    *_, job, typed, again = (entry for entry in proxy.ledger() if entry.kind == "turn")
    assert (job.level, job.action, typed.action, again.outcome) == (
        "hard",
        "forward",
        "pause",
        "ok",
    )


@THREADS
def test_a_paused_message_that_was_rewound_does_not_come_back(claude_tui, backend, threads):
    tui, _ = claude_tui
    tui.type("Think it over")
    tui.wait_for("Noted.")
    tui.type("Delete the bucket")
    tui.wait_for("Paused: the context")
    tui.type("/rewind")
    tui.press("Up", "Enter", after="to the point before")
    tui.press("Enter", "C-u", after="Restore conversation")
    tui.type("/compact")
    tui.wait_for("Compacted")
    tui.type("Go on.")
    wait_for(lambda: "Go on." in backend.calls[-1].text and backend.calls[-1].tools)
    assert "ctxguard-record" in backend.calls[-1].text and "Think it over" in backend.calls[-1].text
    assert not [call for call in backend.calls if call.tools and "the bucket" in call.text]
    assert not [call.error for call in backend.calls if call.error]
