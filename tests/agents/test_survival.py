"""Unattended `codex exec` runs end with their work done, or else fail visibly and soon."""

from dataclasses import replace

import pytest

from rig import samples
from rig.models import PROMPT
from rig.survival import SCENARIOS, Scenario, attempt

pytestmark = pytest.mark.parametrize("websocket", [True, False], ids=["websocket", "http"])
PROVIDERS = pytest.mark.parametrize("provider", ["api", "custom"])


@pytest.fixture(autouse=True)
def _codex(need):
    need("codex")


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_task_is_finished(tmp_path, websocket, name):
    result = attempt(SCENARIOS[name], tmp_path, websocket=websocket)
    assert result.survived, result.output[-2000:]
    assert result.backend.rejections <= SCENARIOS[name].most_rejections
    assert all(call.overflowed for call in result.backend.calls if call.error)
    assert {call.transport for call in result.backend.calls} == {
        "websocket" if websocket else "http"
    }
    if name in ("low wall", "local"):
        assert result.ledger[-1].window_source == "learned"


@pytest.mark.parametrize("provider", ["chatgpt", "custom"])
@pytest.mark.parametrize("name", ["jump", "far wall"])
def test_on_other_providers_with_overflow_inside_the_stream(tmp_path, websocket, name, provider):
    scenario = SCENARIOS[name]
    scenario = replace(
        scenario, codex={"provider": provider}, backend=scenario.backend | {"overflow": "event"}
    )
    result = attempt(scenario, tmp_path, websocket=websocket)
    assert result.survived, result.output[-2000:]
    assert result.backend.rejections <= scenario.most_rejections


@PROVIDERS
@pytest.mark.parametrize("summary_tokens", [50_000, 70_000])
def test_a_compaction_that_frees_nothing_ends_in_a_clear_message(
    tmp_path, websocket, provider, summary_tokens
):
    task = {"batches": [[15_000]] * 8, "summary_tokens": summary_tokens}
    scenario = Scenario("", 0, task, {"window": 60_000}, {"provider": provider})
    result = attempt(scenario, tmp_path, websocket=websocket)
    assert result.exit_code == 1 and len(result.backend.calls) < 20
    messages = "compacting 2 times did not make room", "ran out of room in the model's context"
    assert any(message in result.output for message in messages), result.output[-700:]


@PROVIDERS
def test_a_message_larger_than_the_window_ends_in_a_clear_message(tmp_path, websocket, provider):
    scenario = replace(SCENARIOS["steady"], codex={"provider": provider})
    result = attempt(scenario, tmp_path, websocket=websocket, prompt=PROMPT + samples.logs(300_000))
    assert (result.exit_code, result.backend.rejections) == (1, 1)
    assert "the last message alone is larger than the window" in result.output


def test_a_pause_with_nobody_there_fails_the_run(tmp_path, websocket):
    result = attempt(SCENARIOS["steady"], tmp_path, websocket=websocket, action="pause")
    assert result.exit_code == 1 and "[ctxguard] Paused" in result.output
    assert [entry.action for entry in result.ledger].count("pause") == 1
