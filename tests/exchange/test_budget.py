"""A budget holds a thread under a size, and never costs it a turn."""

import json

import pytest

from context_guard.display import savings
from context_guard.display.overview import Overview
from context_guard.settings.model import Settings
from rig import samples
from rig.caller import HISTORY, codex_metadata, tool_step
from rig.offline import reply
from rig.rescue import CUT, Rescue

BUDGET = 20_000
STEP = 400
CLAUDE_CODE = {"x-claude-code-session-id": "s", "user-agent": "claude-cli (external, sdk-cli)"}


def budgeted(api="chat", model="m", settings=(), **backend):
    own = {"action": "auto", "budget": BUDGET, **dict(settings)}
    return Rescue(api, model, settings=own, **backend)


def grown(program, steps):
    return [program.small_steps(1).sent() for _ in range(steps)]


@pytest.mark.parametrize("scale", [0.7, 1, 2])
@pytest.mark.parametrize("api", HISTORY)
def test_it_holds_by_the_providers_count_with_no_refusal_and_few_cache_breaks(api, scale):
    program = budgeted(api, scale=scale)
    program.history.answer("An early answer.").typed("An early message.")
    calls = grown(program, 150)
    assert 0.9 * BUDGET < max(call.tokens for call in calls) < BUDGET + scale * STEP
    assert len(program.backend.calls) == 150 and sum(call.repeats < 1 for call in calls) <= 12
    assert "An early answer." in calls[-1].text and "An early message." in calls[-1].text


def test_the_request_after_the_first_shortening_repeats_it():
    program = budgeted()
    while program.small_steps(1).sent() and program.is_whole:
        pass
    assert program.entries[-1].explained.lacks.steps and grown(program, 1)[0].repeats == 1
    assert program.entries[-1].action == "forward"


def test_under_it_a_request_passes_as_it_came():
    program = budgeted()
    assert all(grown(program, 1) and program.exchange.shortened_body is None for _ in range(50))


@pytest.mark.parametrize("budget", [None, 100_000])
def test_raising_or_removing_it_brings_the_history_back(budget):
    program = budgeted()
    assert grown(program, 90) and not program.is_whole
    program.guard.runtime.apply(Settings(budget=budget))
    assert grown(program, 1) and program.is_whole


def test_a_restart_keeps_the_prompt_cache():
    program = budgeted()
    grown(program, 80)
    program.guard.restart()
    assert grown(program, 1)[0].repeats == 1 and not program.is_whole


def test_it_never_cuts_what_the_model_has_not_seen_nor_drops_a_message_for_it():
    program, log = budgeted(), samples.logs(2 * BUDGET)
    program.history.answer("An early answer.").typed("An early message.")
    grown(program, 20)
    program.history.typed("Read the log.").step([log])
    text = program.sent().text
    assert text.endswith(log) and "An early answer." in text and "An early message." in text
    assert grown(program, 1)[0].tokens < BUDGET


def test_beside_a_message_that_is_over_it_the_model_keeps_room_to_work():
    program = budgeted()
    program.history.answer().typed(paste := samples.prose(2 * BUDGET))
    calls = grown(program, 40)
    assert paste in calls[-1].text and sum(call.repeats < 1 for call in calls) <= 10
    assert calls[-1].tokens < 2.3 * BUDGET


def test_if_the_backend_rejects_its_edit_the_turn_goes_whole_and_so_do_later_ones():
    program = budgeted(rejects=CUT)
    assert grown(program, 90) and program.is_whole
    assert sum(bool(call.error) for call in program.backend.calls) == 1


def test_a_backends_lower_limit_still_counts():
    program = budgeted(settings={"action": "rescue"}, window=12_000)
    assert grown(program, 90)[-1].tokens < 12_000 and program.entries[-1].rescued


def test_it_ends_before_a_program_that_takes_no_cue_outgrows_its_window():
    program = budgeted(settings={"windows": {"*": 50_000}})
    sizes = [call.tokens for call in grown(program, 150)]
    first_whole = next(size for size in sizes if size > BUDGET + STEP)
    assert 44_000 < first_whole < 47_000 and program.is_whole


@pytest.mark.parametrize(("attended", "action"), [(False, "compact"), (True, "pause")])
def test_the_thresholds_are_judged_on_the_clients_own_history(attended, action):
    program = budgeted("messages", "claude-haiku-4-5")
    program.headers = CLAUDE_CODE | ({"user-agent": "claude-cli"} if attended else {})
    while not program.entries or program.entries[-1].action != action:
        program.history.step([samples.logs(6000, len(program.entries))]).answer().typed("Go on.")
        program.send()
    assert 138_000 <= program.entries[-1].tokens < 146_000
    assert max(call.tokens for call in program.backend.calls) < BUDGET


def test_a_chain_is_sent_whole_when_it_passes_the_budget_and_when_that_is_removed():
    program, codex = budgeted("responses"), codex_metadata("t", turn_trigger="exec")
    program.fields |= codex

    def is_asked_for_its_history():
        step = tool_step(samples.logs(3000, len(program.entries)), f"call_{len(program.entries)}")
        program.history.elements += step
        parent = program.exchange.reader.id or [*program.backend._stored][-1]
        body = program.fields | {"input": step, "previous_response_id": parent}
        exchange = program.guard.ask("responses", body)
        if exchange.local_answer:
            return bool(program.sent())
        reply(exchange, program.backend.answer("responses", "http", json.dumps(body))[1])
        return False

    program.sent()
    assert 2 <= sum(is_asked_for_its_history() for _ in range(20)) <= 6
    assert max(call.tokens for call in program.backend.calls) < BUDGET + STEP
    program.guard.runtime.apply(Settings())
    assert is_asked_for_its_history() and program.is_whole and not is_asked_for_its_history()


@pytest.mark.parametrize(
    ("settings", "fields", "headers", "words"),
    [
        ({"windows": {"*": 16_000}}, {}, {}, "its window is only 16,000"),
        ({"action": "warn"}, {}, {}, "under `action: warn`"),
        ({}, {}, {"authorization": "AWS4-HMAC-SHA256 x"}, "signed for AWS"),
        ({}, {"previous_response_id": "resp_1"}, {}, "keeps its history on the server"),
        ({}, {"instructions": samples.prose(18_000)}, {}, "too small to work in"),
    ],
)
def test_a_budget_that_cannot_work_is_told_once(settings, fields, headers, words):
    program, warnings = budgeted("responses", settings=settings), []
    program.guard.runtime.on_warning = warnings.append
    for _ in range(2):
        body = {"model": "m", "input": program.small_steps(1).history.elements} | fields
        assert program.guard.ask("responses", body, headers).shortened_body is None
    assert len(warnings) == 1 and words in warnings[0]


def billed(calls):
    return sum(0.1 * call.cached + 1.25 * (call.tokens - call.cached) for call in calls)


def test_what_it_saved_and_would_save_agree_with_what_the_backend_billed():
    runs = [Rescue("messages", settings={"budget": one}, caches=True) for one in (100_000, None)]
    for program in runs:
        for n in range(110):
            program.history.step([samples.logs(3000, n)])
            program.sent()
    held, whole = runs
    gain = 1 - billed(held.backend.calls) / billed(whole.backend.calls)
    assert gain > 0.3 and savings.saved(held.entries).gain == pytest.approx(gain, abs=0.02)
    assert savings.would_save(whole.entries)[100_000].gain == pytest.approx(gain, abs=0.05)
    assert savings.saved(whole.entries) is None and not savings.would_save(held.entries)
    assert Overview.of(held.entries).rescued == 0, "nothing would have been refused"


def test_a_loss_is_shown_as_a_loss():
    program = budgeted("messages", caches=True)
    while not program.entries or program.entries[-1].action != "budget":
        grown(program, 1)
    assert str(savings.saved(program.entries)).startswith("cost about ")
