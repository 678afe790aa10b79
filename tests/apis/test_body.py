"""Remembering the history that a request repeats gives the same items as reading all of it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from context_guard.apis import wire
from context_guard.apis.bodies import MOST_ELEMENTS, Bodies
from context_guard.apis.wire import Unreadable
from context_guard.core.limits import Limit
from context_guard.core.model import Unit
from rig import samples
from rig.caller import HISTORY, PATHS, tool_step, user
from rig.offline import read, shortened

TEXTS = [samples.prose(tokens, tokens) for tokens in (20, 900, 2500, 9000)]
ELEMENTS = [
    *(user(text) for text in TEXTS),
    *({"role": "assistant", "content": [{"type": "text", "text": text}] * 2} for text in TEXTS),
    user('A quoted boundary: },{"role":"user"}], "input":[ é ' * 300),
    {"role": "user", "content": TEXTS[2], "nested": [{"role": "a"}, {"role": "b"}]},
    user([{"type": "file", "data": "QUJD" * 200}]),
]
LAYOUTS = [{}, {"separators": (",", ":"), "sort_keys": True}, {"indent": 2, "ensure_ascii": False}]
LONG = [user(samples.prose(1000, n)) for n in range(200)]
EVERY_API = pytest.mark.parametrize("api", PATHS)


@settings(max_examples=40)
@given(
    st.sampled_from([*PATHS]),
    st.lists(st.sampled_from(ELEMENTS), min_size=4, max_size=30),
    st.sampled_from(LAYOUTS),
)
def test_as_a_conversation_grows(api, history, layout):
    bodies = Bodies()
    for length in range(len(history) - 3, len(history) + 1):
        fields = {"model": "m", HISTORY[api]: history[:length], "tools": [{}] * 2}
        data = json.dumps(fields, **layout).encode()
        body, request = read(api, data, bodies)
        assert request == read(api, data)[1]
        assert [body.element(at) for at in range(len(body.elements))] == history[:length]
        assert json.loads(body.with_history(body.elements)) == fields


@pytest.fixture
def parsed(monkeypatch):
    pieces, parse = [], wire.parse

    def note(data):
        """With a decoder of its own, a body is only split."""
        pieces.append(data)
        return parse(data)

    monkeypatch.setattr(wire, "parse", lambda data, *a: parse(data, *a) if a else note(data))
    return pieces


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_known_history_is_not_parsed_again(layout, parsed):
    bodies = Bodies()
    read("responses", json.dumps({"input": LONG[:-1]}, **layout).encode(), bodies)
    parsed.clear()
    _, request = read("responses", json.dumps({"input": LONG}, **layout).encode(), bodies)
    assert len(request.items) == 200
    assert b"".join(parsed).count(b'"role"') == 1


def test_nor_are_those_of_threads_that_open_alike_and_take_turns(parsed):
    bodies = Bodies()
    for steps in range(30, 50):
        for first in 0, 50, 100:
            fields = {"input": [user(TEXTS[3]), *LONG[first : first + steps]]}
            parsed.clear()
            request = read("responses", fields, bodies)[1]
            assert steps == 30 or b"".join(parsed).count(b'"role"') == 1
            assert request == read("responses", fields)[1]


@pytest.mark.parametrize("ending", [b",]}", b'{"role":"user","content":"hi"}]}', b"1]}"])
def test_what_follows_a_known_history_has_to_be_json_too(ending):
    bodies, data = Bodies(), json.dumps({"input": LONG}).encode()
    read("responses", data, bodies)
    with pytest.raises(Unreadable):
        read("responses", data.removesuffix(b"]}") + ending, bodies)


def test_a_thread_that_grew_step_by_step_reads_the_same_after_any_step_is_taken_back():
    bodies = Bodies()
    for length in [*range(1, 80), 70, 79, 30, 12, 79]:
        fields = {"input": LONG[:length]}
        body, request = read("responses", fields, bodies)
        assert request == read("responses", fields)[1]
        assert body.element(length - 1) == LONG[length - 1]


def test_an_edit_of_one_letter_in_the_middle_is_noticed():
    bodies, text = Bodies(), LONG[100]["content"]
    before = read("responses", {"input": LONG}, bodies)[1].items
    edited = [*LONG[:100], user(f"{text[:2001]}#{text[2002:]}"), *LONG[101:]]
    after = read("responses", {"input": edited}, bodies)[1].items
    assert [at for at in range(200) if before[at].key != after[at].key] == [100]


def test_another_family_sizes_a_known_history_anew():
    bodies = Bodies()
    plain, claude = (
        read("chat", {"model": model, "messages": LONG}, bodies)[1].items[0].tokens
        for model in ("m", "anthropic/claude-haiku-4.5")
    )
    assert claude / plain == pytest.approx(1.13, abs=0.01)


@EVERY_API
def test_a_cache_mark_changes_no_key(api):
    marked = user([{"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}])
    first, second, other = (
        read(api, {HISTORY[api]: [message]})[1].items[0].key
        for message in (user("hi"), marked, user("ho"))
    )
    assert first == second != other


@pytest.mark.parametrize("history", [[user("hi")], []])
def test_a_list_of_the_same_name_elsewhere_is_not_the_history(history):
    bodies = Bodies()
    read("responses", {"input": LONG}, bodies)
    _, request = read("responses", {"metadata": {"input": LONG}, "input": history}, bodies)
    assert len(request.items) == len(history)


def test_a_request_cut_short_is_unreadable_although_its_elements_are_known():
    bodies, data = Bodies(), json.dumps({"input": LONG}).encode()
    read("responses", data, bodies)
    with pytest.raises(Unreadable):
        read("responses", data[:-5000], bodies)


@pytest.mark.parametrize("element", [{}, user("")])
def test_the_limit_on_elements(element):
    with pytest.raises(Unreadable, match="over 100,000 elements"):
        read("responses", {"model": "m", "input": [element] * (MOST_ELEMENTS + 1)})


@pytest.mark.parametrize("fault", [(b"}, {", b"} {"), (b"}, {", b"},, {"), (b"[{", b"[,{")])
def test_malformed_json_is_unreadable_although_each_element_is_known(fault):
    bodies, data = Bodies(), json.dumps({"input": LONG}).encode()
    read("responses", data, bodies)
    with pytest.raises(Unreadable):
        read("responses", data.replace(*fault, 1), bodies)


def test_brackets_count_towards_the_limit_only_outside_strings():
    assert read("responses", {"input": [user('[{\\"' * 1_500_000)]})[1].items
    with pytest.raises(Unreadable, match="over a million arrays"):
        read("responses", {"input": "hi", "metadata": [[]] * 1_500_001})


def test_half_a_surrogate_pair_spoils_no_emoji_beside_it():
    odd = "😀 \ud83d \\ud83d "
    history = [user(odd), *tool_step(odd + TEXTS[3] + odd)]
    body, request = read("responses", {"input": history, "instructions": odd})
    changed = shortened(body, request, Limit(Unit.STRING, 2000))
    assert all(json.dumps(element).encode() in changed for element in history[:2])
    assert changed.endswith(json.dumps(odd).encode() + b"}")
    output = json.loads(changed)["input"][2]["output"]
    assert output.startswith(odd) and output.endswith(odd) and "[ctxguard cut" in output
