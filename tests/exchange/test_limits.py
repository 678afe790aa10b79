"""What a thread is shortened for, and for how long that is believed."""

import json
from functools import partial

import pytest

from context_guard.exchange.exchange import Replaceable
from context_guard.exchange.stream import EventRelay
from context_guard.settings.model import Settings
from rig import refusals, samples
from rig.caller import HISTORY, TOOLS, codex_metadata, tool_step, user
from rig.formats import sse
from rig.histories import IMAGE, History
from rig.offline import Offline, reply
from rig.rescue import CUT, FOLD, Rescue

LOG = samples.logs(9000)
EVERY_API = pytest.mark.parametrize("api", HISTORY)
ACCEPTED = {"id": "resp_1", "choices": [{"message": {"content": "OK"}}]}
TOO_LONG = "prompt is too long"


class Thread:
    """One named thread under `rescue`."""

    def __init__(self, api, model="m"):
        self.guard, self.api, self.model = Offline(action="rescue"), api, model
        self.history = History(api)

    def ask(self, **fields):
        body = {"model": self.model, "tools": TOOLS, HISTORY[self.api]: self.history.elements}
        return self.guard.ask(self.api, body | fields, {"thread-id": "t"})

    def refuse(self, message, **fields):
        error = json.dumps({"error": {"message": message}}).encode()
        return self.ask(**fields).on_body(400, error, Replaceable.STATUS)

    def sent(self, **fields):
        """The history that reaches a backend, which accepts it."""
        exchange = reply(self.ask(**fields), ACCEPTED)
        assert exchange.entry.outcome == "ok"
        body = exchange.shortened_body
        return json.loads(body)[HISTORY[self.api]] if body else self.history.elements


def screenshot(text="Look.", **fields):
    image = {"type": "image", "source": {"type": "base64", "data": IMAGE}, **fields}
    return [{"type": "text", "text": text}, image]


def test_a_screenshot_that_is_pasted_again_arrives_and_its_marker_keeps_the_cache_mark():
    thread, mark = Thread("messages"), {"cache_control": {"type": "ephemeral"}}
    thread.history.answer().typed(screenshot(**mark)).answer().typed(screenshot("And this."))
    thread.refuse("Too many images")
    thread.sent()
    thread.history.answer().typed(screenshot(**mark))
    thread.refuse("Too many images")
    _, _, first, *_, again = thread.sent()
    assert again == user(screenshot(**mark))
    assert "removed an image" in first["content"][1]["text"]
    assert first["content"][1]["cache_control"] == mark["cache_control"]


def test_a_file_that_is_read_again_under_the_same_call_id_arrives():
    thread = Thread("responses")
    thread.history.elements += [*tool_step(LOG), *tool_step(LOG)]
    thread.refuse(TOO_LONG)
    assert thread.sent()[-1]["output"] == LOG
    thread.history.elements += tool_step(LOG)
    thread.refuse(TOO_LONG)
    outputs = [element["output"] for element in thread.sent() if "output" in element]
    assert outputs[0] != outputs[-1] == LOG


def test_folding_a_step_leaves_its_twin_whole():
    thread, step = Thread("responses"), tool_step("The same output. " * 50)
    thread.history.elements += [*step * 40, {"type": "compaction_trigger"}]
    thread.refuse(TOO_LONG)
    sent = thread.sent()
    assert 2 < len(sent) < 80 and sent[-3:-1] == step and thread.history.complaint(sent) is None


@pytest.mark.parametrize("models", [("claude-opus-4-7", "m"), ("m", "claude-opus-4-7")])
def test_a_cut_is_the_same_or_gone_under_another_model(models):
    thread = Thread("chat", models[0])
    thread.history.step([LOG]).step([LOG])
    thread.refuse(TOO_LONG)
    cut, thread.model = thread.sent(), models[1]
    assert cut != thread.history.elements and thread.sent() in (cut, thread.history.elements)


@EVERY_API
def test_changes_are_forgotten_when_the_history_is_rewound_until_it_fits(api):
    thread = Thread(api)
    early = [*thread.history.step([LOG]).step(["a"]).elements]
    thread.history.step([LOG]).step([LOG])
    thread.refuse(TOO_LONG)
    assert thread.sent()[: len(early)] != early
    thread.history.elements[:] = early
    assert thread.sent() == early


def test_a_limit_that_was_only_inferred_is_tried_again():
    thread = Thread("chat")
    thread.history.step([LOG]).step([LOG])
    thread.refuse(TOO_LONG)
    thread.sent()
    thread.history.step([LOG]).step([LOG])
    assert [message["content"] for message in thread.sent()[-5::2]] == [LOG] * 3


def test_a_chained_request_does_not_cost_the_thread_its_changes():
    thread, codex = Thread("responses"), codex_metadata("t", turn_trigger="exec")
    thread.history.step([LOG]).step([LOG])
    thread.refuse(TOO_LONG)
    rescued = thread.sent(**codex)
    thread.sent(input=[user("More.")], previous_response_id="resp_1", **codex)
    thread.history.answer().typed("More.")
    assert thread.sent(**codex)[: len(rescued)] == rescued != thread.history.elements[:-2]


@EVERY_API
def test_images_that_the_model_has_not_seen_outlast_old_text(api):
    thread = Thread(api)
    thread.history.step([LOG]).step([LOG]).step(["Two screenshots."], images=2)
    thread.refuse(TOO_LONG)
    sent = json.dumps(thread.sent())
    assert sent.count(IMAGE) == 2 and "[ctxguard cut" in sent


def test_nothing_of_the_backends_follows_a_reply_that_the_guard_replaced():
    exchange = Offline().ask("responses", {"input": "hi", **codex_metadata("t")})
    relay, error = EventRelay(exchange), {"code": "context_length_exceeded"}
    assert b"1000000" in relay.feed(sse({"type": "error", "error": error}))
    assert relay.feed(sse({"type": "response.failed", "response": {"error": error}})) == []


def rescued(api="chat", **backend):
    """A named thread that has just been shortened for the first time."""
    program = Rescue(api, **backend or {"window": 20_000})
    program.headers = {"thread-id": "t"}
    while program.small_steps(4).sent() and program.is_whole:
        pass
    return program


def outgrown(program):
    """Goes on until the next request that is not simply the last one with a step added."""
    while program.small_steps(1).sent().repeats == 1:
        pass


class TestWhatIsBelieved:
    def test_another_model_or_account_gets_the_whole_history_and_the_first_keeps_its_limit(self):
        program = rescued(windows={"m": 20_000})
        assert program.sent(model="large") and program.is_whole
        rejections = program.backend.rejections
        assert program.sent() and not program.is_whole and program.backend.rejections == rejections
        program.backend.windows, program.headers = {}, program.headers | {"x-api-key": "another"}
        assert program.sent() and program.is_whole

    def test_a_limit_is_tested_once_and_then_every_ten_minutes(self):
        program, rejections = rescued(), []
        for seconds in 0, 0, 300, 301, 0:
            program.guard.now += seconds
            outgrown(program)
            rejections.append(program.backend.rejections)
        assert rejections == [2, 2, 2, 3, 3]

    @pytest.mark.parametrize("limit", ["per_minute", "bytes", "items"])
    def test_when_a_limit_is_lifted_the_history_comes_back(self, limit):
        program = rescued(limits={limit: {"per_minute": 9000, "bytes": 40_000, "items": 40}[limit]})
        outgrown(program)
        program.backend.limits, program.guard.now = {}, program.guard.now + 601
        outgrown(program)
        assert program.is_whole and program.small_steps(30).sent() and program.is_whole

    def test_a_limit_that_is_raised_gives_way_to_the_new_one(self):
        program = rescued("messages").small_steps(200)
        program.backend.window = 60_000
        program.sent()
        outgrown(program)
        assert 25_000 < program.backend.calls[-1].tokens < 35_000

    def test_a_change_to_the_users_window_lifts_the_limits(self):
        program = rescued("messages")
        program.backend.window = 10**6
        program.guard.runtime.apply(Settings(action="rescue", windows={"*": 10**6}))
        assert program.sent() and program.is_whole

    @pytest.mark.parametrize("requests", [2, 3, 4, 10])
    def test_a_moment_in_which_every_size_is_refused_leaves_nothing_behind(self, requests):
        program = Rescue("gemini")
        program.small_steps(110).sent()
        program.backend.fails = lambda _: (
            len(program.backend.calls) <= 1 + requests and refusals.of_bytes("gemini")
        )
        while program.small_steps(1).send().error:
            pass
        assert program.small_steps(1).sent() and program.is_whole

    def test_a_limit_far_below_what_was_accepted_is_believed_the_second_time(self):
        program = Rescue("messages")
        program.small_steps(110).sent()
        program.backend.window = 20_000
        rejections = [
            program.small_steps(1).sent() and program.backend.rejections for _ in range(4)
        ]
        assert rejections == [1, 2, 2, 2]

    def test_a_rescue_that_fails_teaches_no_window(self):
        program = Rescue("chat", "gpt-4o")
        program.backend.fails = lambda _: refusals.of_tokens("status", "chat", 0, 0, 0)
        assert program.small_steps(100).send().error and len(program.backend.calls) == 4
        program.backend.fails = lambda _: None
        assert program.sent() and program.is_whole
        assert program.exchange.verdict.window.tokens == 128_000

    def test_a_cleared_output_leaves_a_folded_thread_valid_with_thinking_or_with_no_task(self):
        for with_task in True, False:
            program = Rescue("messages", "claude-opus-4-5", window=8000)
            program.headers, elements = {"thread-id": "t"}, program.history.elements
            program.history.step(["a"], reasoning=9).elements[1]["content"][0]["signature"] = "s"
            del elements[: not with_task]
            options = {"thinking": {"type": "enabled"}, "system": "The task."}
            assert FOLD in program.small_steps(40).sent(**options).text
            elements[1 + with_task]["content"][0]["content"] = "[cleared]"
            program.guard.restart()
            assert FOLD in program.small_steps(1).sent(**options).text

    @pytest.mark.parametrize(
        ("api", "mark"),
        [("responses", "prompt_cache_breakpoint"), ("chat", "copilot_cache_control")],
    )
    def test_a_cache_mark_that_moves_makes_no_new_thread(self, api, mark):
        program, threads = Rescue(api, window=6000), set()
        for n in range(30):
            program.history.answer(f"Answer {n}.").typed(samples.logs(300, n))
            *earlier, last = program.history.elements
            part = {"type": "input_text", "text": last["content"], mark: {"mode": "explicit"}}
            marked = last | ({"content": [part]} if api == "responses" else {mark: {}})
            program.sent(**{HISTORY[api]: [*earlier, marked]})
            threads.add(program.exchange.verdict.thread_id)
        assert len(threads) == 1 and program.backend.rejections <= 3


OUT_OF_MEMORY = "Memory limit exceeded (usage 22.3 GB). Reduce context size or lower the tier."


class TestErrorsThatMayNotBeAboutSize:
    def failing(self, message, status=400, times=1):
        program = Rescue("chat", "gpt-4o")
        program.headers = {"x-opencode-session-id": "s"}
        program.guard.runtime.apply(Settings())
        program.small_steps(30).sent()
        calls = program.backend.calls
        program.backend.fails = lambda _: len(calls) <= 1 + times and (status, {"message": message})
        program.history.step([LOG])
        return program

    def test_a_suspicion_shortens_what_was_seen_in_that_request_alone(self):
        program = self.failing(OUT_OF_MEMORY)
        assert program.sent().text.endswith(LOG) and not program.is_whole
        assert program.small_steps(1).sent() and program.is_whole
        assert program.exchange.verdict.window.tokens == 128_000

    def test_if_the_next_request_fails_alike_it_is_certain(self):
        program = self.failing(OUT_OF_MEMORY)
        program.backend.fails = lambda call: (
            call.tokens > 18_000 and (400, {"message": OUT_OF_MEMORY})
        )
        program.sent()
        program.small_steps(1).send()
        assert program.exchange.verdict.window.source == "learned"

    def test_a_request_no_larger_than_one_that_was_accepted_is_not_suspected(self):
        program = self.failing(OUT_OF_MEMORY)
        del program.history.elements[-4:]
        assert program.send().error and program.answer is None
        assert program.exchange.entry.outcome == "failed"

    @pytest.mark.parametrize("times", [1, 2])
    def test_under_a_5xx_the_clients_own_retry_comes_first(self, times):
        program = self.failing(OUT_OF_MEMORY, 500, times)
        assert program.send().status == 500 and program.answer is None
        assert program.sent() and program.is_whole == (times == 1)

    @pytest.mark.parametrize(
        "message",
        [
            "The output token limit was exceeded",
            "Response payload too large",
            "Too many messages in the queue",
            "Failed to parse tool call: input too long",
            "Unexpected text in the model's reply: 'the input is too long'",
        ],
    )
    def test_nothing_stays_of_an_error_about_something_else(self, message):
        program = self.failing(message)
        program.send()
        assert program.small_steps(1).sent() and program.is_whole

    @pytest.mark.parametrize("message", ["API key expired.", "Could not process image"])
    def test_a_shortened_thread_gets_the_real_error_on_every_try(self, message):
        program = rescued("messages").small_steps(1)
        program.backend.fails = lambda _: refusals.invalid(message)
        for _ in range(4):
            assert program.send().error["message"] == message and program.answer is None

    def test_after_one_such_error_the_thread_goes_on_as_it_was(self):
        program = rescued("messages").small_steps(1)
        program.backend.fails = lambda _: refusals.invalid("Could not process image")
        program.send()
        program.backend.fails = lambda _: None
        assert program.sent().repeats == 1 and program.backend.rejections == 1

    def test_the_first_rejection_of_a_new_edit_is_told_as_the_refusal_and_logged(self, caplog):
        program = Rescue("messages", window=8000, rejects=CUT)
        program.history.step([LOG]).step(["a"])
        assert "prompt is too long" in program.send().error["message"]
        assert "the backend rejected it: The request is not valid." in caplog.text
        assert program.send().error["message"] == "The request is not valid."


def test_the_memos_of_many_large_rescues_are_bounded_in_bytes():
    guard = Offline(action="rescue")
    for n in range(40):
        history = History("messages").step(["-" * 2**20 + str(n)]).step(["a"])
        ask = partial(guard.ask, "messages", {"messages": history.elements}, {"thread-id": str(n)})
        ask().on_body(413, b"", Replaceable.STATUS)
        assert len(ask().shortened_body) > 400_000
    memo = guard.runtime.shortener._writer._written
    held = [
        element for part in (memo._newer, memo._older) for own in part.values() for element in own
    ]
    assert 0 < sum(map(len, held)) < 10 * 2**20
