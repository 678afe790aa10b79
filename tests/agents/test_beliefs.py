"""With the real clients: what the guard remembers does not outlast the truth."""

import json
from base64 import b64decode
from dataclasses import replace

import pytest

from rig import formats, refusals, samples
from rig.agents import AppServer, ClaudeCode, Codex, OpenCode
from rig.formats import Step
from rig.models import FINISHED, PROMPT, Task, shell, talker
from rig.more_agents import Kimi
from rig.proxy import wait_for
from rig.survival import Scenario, attempt
from rig.terminal import Terminal

OUT_OF_MEMORY = (
    "Request aborted: process memory limit exceeded (usage 22.3 GB, ceiling 17.0 GB). "
    "Reduce context size or lower memory_guard_tier."
)


def test_on_a_larger_model_claude_code_has_its_whole_history_again(need, tmp_path):
    def then_a_larger_model(connect, backend):
        claude = connect()
        claude.environment["DISABLE_AUTO_COMPACT"] = "1"
        assert FINISHED in claude.ask(PROMPT).stdout
        assert "<ctxguard-fold>" in backend.calls[-1].text
        claude.environment["ANTHROPIC_MODEL"] = "claude-sonnet-4-6[1m]"
        return claude.ask("Report again.", resume=True)

    need("claude")
    task, small = {"batches": [[1200]] * 70}, "claude-haiku-4-5"
    backend = {"windows": {small: 40_000}}
    scenario = Scenario("", ClaudeCode, task, backend, {"model": small}, then_a_larger_model)
    result = attempt(replace(scenario, under_run=True), tmp_path)
    assert result.finished and result.facts == (70, 70)


def test_a_memory_error_costs_opencode_no_compaction(need, guard, backend, tmp_path):
    need("opencode")
    proxy = guard()
    for session in range(3):
        backend.calls.clear()
        backend.model = task = Task([[4000]] * 13)
        backend.fails = lambda call, fails=session < 2: (
            fails and len(backend.calls) == 6 and (400, {"message": OUT_OF_MEMORY})
        )
        opencode = OpenCode(tmp_path / str(session)).connect(proxy.url, api="chat")
        task.prepare(opencode.work)
        assert FINISHED in opencode.ask(PROMPT).stdout and not backend.compactions
        assert sum("[ctxguard" in call.text for call in backend.calls) == (session < 2)


def test_a_rescued_program_that_repeats_one_step_for_ever_is_stopped(need, tmp_path):
    def repeats_itself(connect, backend):
        agent, task = connect(), backend.model
        reads = [f"cat 1-{n}.log" for n in range(4)]
        backend.model = lambda call: (
            task(call) if call.is_compaction else Step(calls=[shell(call, c) for c in reads])
        )
        return agent.ask(PROMPT)

    need("kimi")
    task, backend = {"batches": [[6000] * 4]}, {"window": 30_000}
    result = attempt(
        Scenario("", Kimi, task, backend, {}, repeats_itself, under_run=True), tmp_path
    )
    rounds = [
        call for call in result.backend.calls if "[ctxguard cut" in call.text and not call.error
    ]
    assert result.outcome == "exit 1" and 1 <= len(rounds) <= 5
    assert refusals.OVERFLOW_MESSAGE in result.output


def nearly_full(call):
    """Its first reply fills 70% of a 200k window."""
    if not call.tools:
        return talker(call)
    if "Tick." in call.last_user_text:
        return Step("The task has run.")
    if "Schedule it" in call.last_user_text:
        job = {"cron": "* * * * *", "prompt": "Tick.", "recurring": False}
        return Step(calls=[("CronCreate", job)])
    return Step("Noted.", reasoning=125_000 * ("Noted." not in call.text))


@pytest.fixture
def claude(need, start, guard, backend, tmp_path):
    need("claude"), need("tmux")
    backend.model, proxy = nearly_full, guard()
    agent = ClaudeCode(tmp_path).connect(proxy.url)
    tui = start(Terminal(agent, agent.executable, "--allowedTools", "CronCreate"))
    tui.wait_for("Claude Code")
    return tui, proxy


def test_a_scheduled_turn_is_not_paused(claude):
    tui, proxy = claude
    tui.type("Schedule it")
    tui.wait_for("Noted.")
    wait_for(lambda: "The task has run." in tui.screen or "Paused" in tui.screen, seconds=150)
    last = proxy.ledger()[-1]
    assert (last.level, last.action, "Paused" in tui.screen) == ("hard", "forward", False)


def test_a_paused_paste_that_claude_codes_user_sends_again_arrives_once(claude, backend):
    tui, _ = claude
    tui.type("Think it over")
    tui.wait_for("Noted.")
    tui.paste(f"The report begins.\n{samples.logs(5000)}")
    tui.press("Up", "Enter", after='a short "go on" will do')
    wait_for(lambda: "The report begins." in backend.calls[-1].text)
    tui.wait_until_still()
    tui.type("And now?")
    wait_for(lambda: "And now?" in backend.calls[-1].text)
    tui.wait_until_still()
    *_, again, later = (call for call in backend.calls if call.tools)
    assert [call.text.count("The report begins.") for call in (again, later)] == [1, 1]
    assert later.repeats == 1 and "[ctxguard]" not in later.text


@pytest.mark.parametrize("websocket", [True, False])
@pytest.mark.parametrize("then", ["The report begins.", "go on"])
def test_codexs_paused_message_arrives_once(need, guard, backend, tmp_path, websocket, then):
    need("codex")
    backend.websocket = websocket
    codex = Codex(tmp_path).connect(guard(windows="*=50k").url, home_url=backend.url)
    with AppServer(codex) as person:
        person.say("say 30000")
        assert "Paused" in person.say("The report begins.")
        assert person.say(then) == "Carrying on."
    assert json.dumps(backend.calls[-1].items).count("The report begins.") == 1


def test_when_codex_sends_a_sixth_image_on_a_chain_only_the_oldest_go(need, tmp_path):
    need("codex")
    task = {"batches": [[100]] * 6, "images": 1, "image_side": 40}
    result = attempt(Scenario("", Codex, task, {"most_images": 5}), tmp_path)
    last = result.backend.calls[-1]
    files = [tmp_path / f"work/{step}-0.png" for step in (4, 5, 6)]
    assert result.finished and last.transport == "websocket"
    kept = [b64decode(formats.data_of(image)) for image in formats.images(last.items)]
    assert kept == [file.read_bytes() for file in files]
