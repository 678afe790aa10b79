"""Real clients end with their work done, or else fail visibly and soon."""

from dataclasses import replace

import pytest

from rig import samples
from rig.agents import Codex, Copilot, QwenCode
from rig.models import PROMPT, fact
from rig.scenarios import SCENARIOS
from rig.survival import Scenario, attempt

TRANSPORTS = pytest.mark.parametrize("suffix", ["", " http"], ids=["websocket", "http"])
PROVIDERS = pytest.mark.parametrize("provider", ["api", "custom"])


@pytest.fixture
def run(need, tmp_path):
    def run(scenario, **settings):
        need(scenario.agent.name), need("tmux")
        return attempt(scenario, tmp_path, **settings)

    return run


def varied(key, connect=(), **backend):
    scenario = SCENARIOS[key]
    return replace(
        scenario, connect=scenario.connect | dict(connect), backend=scenario.backend | backend
    )


@pytest.mark.parametrize("key", SCENARIOS)
def test_guarded(run, key):
    result = run(SCENARIOS[key])
    assert result.shortfall(SCENARIOS[key]) is None
    if key.startswith(("codex low wall", "codex local")):
        assert result.ledger[-1].window_source == "learned"
    if key in ("codex 413", "claude images", "opencode images"):
        assert (
            not result.backend.compactions and "[ctxguard cut" not in result.backend.calls[-1].text
        )
        assert result.ledger[-1].window_source != "learned"
    if SCENARIOS[key].fallback:
        assert result.facts == (30, 30)
    if SCENARIOS[key].task.get("wants"):
        last = result.backend.calls[-1].text
        assert fact(SCENARIOS[key].task["wants"]) in last.partition("ctxguard quotes")[2]
        assert ("<ctxguard-fold>" in last and "passages" in last) == key.endswith("fold")
    if key == "claude twelve reads":
        assert result.facts.reached >= 11
    if "paste" in key and not key.startswith("codex"):
        assert result.facts.reached == 1
    if " wedge " in key:
        assert any(call.error for call in result.backend.calls), "the client avoided the wedge"
    if "threads" in key:
        assert any(call.chained for call in result.backend.calls)
    if key.startswith("codex appending gateway"):
        assert len(result.backend.compactions) == 1, "the old history came back"
    if key == "codex images as text":
        assert not any("[ctxguard cut" in call.text for call in result.backend.calls)


def test_a_rescued_thread_keeps_its_prefix_and_its_thinking_stays_valid(run):
    scenario = varied("claude jump", {"model": "claude-opus-5-5"})
    result = run(replace(scenario, task=scenario.task | {"reasoning": 200}))
    assert result.finished
    *_, rescued, first, second, third = result.backend.calls
    assert "[ctxguard cut" in rescued.text
    assert [call.repeats > 0.9 for call in (first, second, third)] == [True] * 3


@TRANSPORTS
@pytest.mark.parametrize("provider", ["chatgpt", "custom"])
@pytest.mark.parametrize("name", ["jump", "far wall"])
def test_on_other_providers_with_overflow_inside_the_stream(run, suffix, name, provider):
    scenario = varied(f"codex {name}{suffix}", {"provider": provider}, overflow="event")
    assert run(scenario).shortfall(scenario) is None


@TRANSPORTS
@PROVIDERS
def test_a_compaction_that_frees_nothing_ends_in_a_clear_message(run, suffix, provider):
    task = {"batches": [[15_000]] * 8, "summary_tokens": 70_000}
    backend = {"window": 60_000, "websocket": not suffix}
    result = run(Scenario("", Codex, task, backend, {"provider": provider}))
    assert result.exit_code == 1 and len(result.backend.calls) < 25
    messages = "did not make room", "ran out of room in the model's context"
    assert any(message in result.output for message in messages), result.output[-700:]


@TRANSPORTS
@PROVIDERS
def test_a_message_larger_than_the_window_ends_in_a_clear_message(run, suffix, provider):
    scenario = varied(f"codex steady{suffix}", {"provider": provider})
    prompt = PROMPT + samples.logs(300_000)
    result = run(replace(scenario, script=lambda connect, _: connect().ask(prompt)))
    assert result.exit_code == 1 and result.backend.rejections <= 2
    assert "the last message alone is larger than the window" in result.output


@TRANSPORTS
def test_a_pause_with_nobody_there_fails_the_run(run, suffix):
    result = run(SCENARIOS[f"codex steady{suffix}"], action="pause")
    assert result.exit_code == 1 and "[ctxguard] Paused" in result.output
    assert [entry.action for entry in result.ledger].count("pause") == 1


@pytest.mark.parametrize("agent", [QwenCode, Copilot])
def test_the_cue_is_safe_three_times_over_and_the_task_outlives_it(run, agent):
    task = {"batches": [[2000] * 2] * 32, "summary": "vague"}
    result = run(Scenario("", agent, task, {}), windows="*=70k")
    assert result.finished and [entry.action for entry in result.ledger].count("compact") >= 3
    assert len({entry.thread for entry in result.ledger if entry.kind != "side"}) == 1


def test_claude_code_makes_no_more_requests_for_what_it_mends_by_itself(need, tmp_path):
    need("claude")
    alone, guarded = (
        attempt(SCENARIOS["claude wedge signature"], tmp_path / str(way), guarded=way)
        for way in (False, True)
    )
    assert alone.finished and guarded.finished
    assert len(guarded.backend.calls) == len(alone.backend.calls)
    assert not any(entry.action == "mend" for entry in guarded.ledger)
