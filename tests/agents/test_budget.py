"""Real agents finish long tasks under a budget, and can then go on with no guard."""

import pytest

from rig.agents import ClaudeCode, Codex, OpenCode
from rig.models import FINISHED, PROMPT
from rig.survival import Scenario, attempt

BUDGET, STEP = 30_000, 6000


def then_with_no_guard(connect, backend):
    assert FINISHED in connect().ask(PROMPT).stdout
    backend.guarded = [*backend.calls]
    return connect(direct=True).ask("Report again.", resume=True)


@pytest.mark.parametrize(
    ("agent", "options", "backend"),
    [
        (ClaudeCode, {"model": "claude-sonnet-4-6[1m]"}, {}),
        (ClaudeCode, {"model": "claude-sonnet-4-6[1m]", "threads": True}, {}),
        (Codex, {}, {}),
        (Codex, {}, {"websocket": False}),
        (OpenCode, {"api": "responses"}, {}),
    ],
    ids=["claude", "claude threads", "codex", "codex http", "opencode"],
)
def test_a_task_of_five_times_the_budget(need, tmp_path, agent, options, backend):
    need(agent.name)
    task, backend = {"batches": [[STEP]] * 25}, backend | {"window": 272_000}
    scenario = Scenario("", agent, task, backend, options, then_with_no_guard)
    result = attempt(scenario, tmp_path, budget=BUDGET)
    calls = result.backend.guarded
    assert result.finished and result.facts.reached == 25, result.output[-1500:]
    assert not any(call.error for call in calls) and not result.backend.rejections
    assert max(call.tokens for call in calls) <= BUDGET + STEP
    assert result.backend.calls[-1].tokens > 5 * BUDGET
    chains = options.get("threads") or (agent is Codex and backend.get("websocket", True))
    assert any(call.chained for call in calls) == bool(chains)


@pytest.mark.parametrize(
    ("agent", "options", "window"),
    [(ClaudeCode, {}, 200_000), (Codex, {}, 272_000), (OpenCode, {"api": "responses"}, 272_000)],
)
def test_a_task_that_runs_past_the_window_is_compacted(need, tmp_path, agent, options, window):
    need(agent.name)
    task = {"batches": [[STEP] * 2] * (window // (2 * STEP) + 2)}
    scenario = Scenario("", agent, task, {"window": window}, options, then_with_no_guard)
    result = attempt(scenario, tmp_path, budget=2 * BUDGET)
    assert result.finished and result.backend.compactions and not result.backend.rejections
    turns = (call.tokens for call in result.backend.guarded if call.tools)
    assert max(turns) <= 2 * (BUDGET + STEP)
