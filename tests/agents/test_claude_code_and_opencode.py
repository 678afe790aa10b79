"""The real Claude Code, and the real OpenCode on each API, through a real mitmdump."""

import pytest

from rig.agents import ClaudeCode, OpenCode
from rig.models import FINISHED, PROMPT, Task, delegator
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
