"""Refusals in words that the guard has no pattern for, or in none."""

import json

import pytest

from context_guard.exchange.exchange import Redirect, Replaceable
from rig import samples
from rig.caller import TOOLS
from rig.formats import Step
from rig.histories import attachment
from rig.rescue import Rescue

WALL = 20_000


def refusing(status, message, *, api="chat", wall=WALL, **options):
    program = Rescue(api, **options)
    program.headers = {"thread-id": "t"}

    def fails(call):
        text = message.format(got=call.tokens)
        return call.tokens > wall and (status, {"message": text, "type": ERROR_TYPES.get(status)})

    program.backend.fails = fails
    return program


ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


def failures_in_a_long_task(program, tokens=1500, steps=45):
    """The client tries each request twice, as clients do after a server's fault."""
    failures = 0
    for n in range(steps):
        program.history.step([samples.logs(tokens, n)])
        if program.send().error:
            failures += 1
            program.sent()
    return failures


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (401, "k3-20k supports only 20K context."),
        (400, "Prompt 超长"),
        (400, "tokens in request more than max tokens allowed"),
        (400, "Cannot truncate prompt with n_keep ({got}) >= n_ctx (20000)"),
        (500, "no user query found in messages"),
        (403, "This plan does not cover a context that is this far above the usual."),
        (400, "输入的 token 数超过了模型上限"),
        (400, "入力が長すぎます"),
        (400, "입력 토큰 수가 최대치를 초과했습니다"),
        (422, "Le message est trop long"),
        (400, "Die Eingabe überschreitet die Kontextlänge"),
        (400, "Превышена длина контекста"),
        (400, "Cannot schedule a sequence of {got} on this worker"),
        (400, "This deployment serves 20000 at a time"),
        (400, "conversation_too_long"),
        (400, "CONTENT_LENGTH_EXCEEDS_THRESHOLD"),
        (400, "Context limit reached"),
        (400, "Not enough room in the context window"),
        (400, "Please shorten your prompt and try again"),
        (422, "Input should have fewer tokens"),
        (400, "上下文已满"),
        (400, "会話が長くなりすぎました"),
    ],
)
def test_a_thread_outlives_a_refusal_in_any_words(status, message):
    program = refusing(status, message)
    assert failures_in_a_long_task(program) <= (3 if status == 500 else 0)
    assert sum(bool(call.error) for call in program.backend.calls) <= 6


def test_long_context_is_taken_to_begin_at_200k():
    program = refusing(429, "Extra usage is required for long context requests.", wall=200_000)
    assert not failures_in_a_long_task(program, 30_000, 9)
    assert program.exchange.verdict.window.tokens == 200_000


def test_a_stated_limit_far_above_the_request_is_not_its_cause():
    program = refusing(429, "Extra usage is required for long context requests.", wall=0)
    assert program.small_steps(100).send().error and len(program.backend.calls) == 1


@pytest.mark.parametrize("message", ["", "Bad Request", "Provider returned error"])
@pytest.mark.parametrize(("window", "rescued"), [(21_000, True), (100_000, False)])
def test_an_error_that_says_nothing_counts_only_near_the_window(message, window, rescued):
    program = refusing(400, message, settings={"windows": {"*": window}})
    if rescued:
        assert not failures_in_a_long_task(program)
    else:
        assert program.small_steps(100).send().error and len(program.backend.calls) == 1


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (401, "The token is invalid or has expired."),
        (401, "Too many failed attempts with these tokens."),
        (400, "max_tokens: 64000 > 32000, which is the most that this model allows."),
        (400, "Invalid 'input[3].name': string too long."),
        (429, "Too many requests."),
        (429, "You have exceeded the tokens of your plan."),
        (400, "请求超过每分钟 token 数限制"),
        (400, "输入过长，且包含敏感内容"),
        (403, "The prompt is too long to review under our usage policy."),
        (500, "The request took too long."),
        (500, "context deadline exceeded"),
        (400, "No worker answered within 30000 ms"),
        (400, "Request blocked."),
        (400, "You have reached your limit of tokens for today."),
        (400, "You have run out of tokens, please top up."),
        (400, "Request Header Or Cookie Too Large"),
        (414, "Request-URI Too Long"),
        (503, ""),
        (502, "Bad Gateway"),
    ],
)
def test_other_errors_draw_no_extra_request_even_near_the_window(status, message):
    program = refusing(status, message, wall=0, settings={"windows": {"*": 32_000}})
    program.small_steps(100)
    assert [program.send().status for _ in range(3)] == [status] * 3
    assert len(program.backend.calls) == 3


def test_a_suspicion_that_fails_is_not_tried_again_on_each_of_the_clients_retries():
    program = refusing(400, "Prompt 超长", wall=0).small_steps(100)
    for _ in range(4):
        assert program.send().error["message"] == "Prompt 超长"
    assert len(program.backend.calls) <= 4 + 3


def test_bedrocks_limits_on_text_and_on_documents():
    program = Rescue("messages")
    program.backend.fails = lambda call: (
        (size := len(program.bytes)) > 60_000
        and (400, {"message": f"too many total text bytes: {size} > 60000"})
    )
    assert not failures_in_a_long_task(program)
    program.backend.fails = lambda call: (
        json.dumps(call.items).count('"document"') > 5
        and (400, {"message": "You can't include more than 5 documents in a request."})
    )
    for n in range(8):
        program.history.step(["a"], attached=[attachment("messages", f"AAA{n}", "text/csv")])
        assert f"AAA{n}" in json.dumps(program.sent().items)


def empty_above_the_wall(program, reason="stop"):
    """Whether the client got an empty reply."""
    body = {"model": "m", "tools": TOOLS, "messages": program.history.elements}
    while True:
        exchange = program.guard.ask("chat", body, {"thread-id": "t"})
        call, reply, _ = program.backend.answer(
            "chat", "http", exchange.shortened_body or json.dumps(body)
        )
        if call.tokens > WALL:
            choice = {"message": {"content": ""}, "finish_reason": reason}
            reply = {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 0}}
        answer = exchange.on_body(200, json.dumps(reply).encode(), Replaceable.STATUS)
        if not isinstance(answer, Redirect):
            return call.tokens > WALL


def test_the_second_empty_reply_is_taken_for_a_refusal():
    program, empty = Rescue("chat"), 0
    for n in range(45):
        program.history.step([samples.logs(1500, n)])
        if empty_above_the_wall(program):
            empty += 1
            assert not empty_above_the_wall(program)
    assert 1 <= empty <= 3


def test_a_reply_that_a_filter_emptied_is_left_alone():
    program = Rescue("chat").small_steps(100)
    assert all(empty_above_the_wall(program, "content_filter") for _ in range(3))
    assert len(program.backend.calls) == 3


def test_a_model_that_has_nothing_to_say_is_left_alone():
    program = Rescue("messages").small_steps(100)
    program.backend.model = lambda _: Step()
    assert all(program.small_steps(1).sent() and program.is_whole for _ in range(3))


def test_a_limit_on_a_minutes_tokens_that_counts_the_reply_lowers_the_reply():
    program = Rescue("chat", "gpt-4o", settings={"action": "auto"}).small_steps(20)
    program.headers, program.fields["max_tokens"] = {"x-opencode-session-id": "s"}, 32_000

    def fails(call):
        asked = call.tokens + call.body["max_tokens"]
        message = f"Request too large on tokens per minute (TPM): Limit 30000, Requested {asked}"
        return asked > 30_000 and (413, {"message": message})

    program.backend.fails = fails
    assert 20_000 < program.sent().body["max_tokens"] < 24_000 and program.is_whole
    assert not failures_in_a_long_task(program) and not program.is_whole
    assert sum(bool(call.error) for call in program.backend.calls) <= 3
