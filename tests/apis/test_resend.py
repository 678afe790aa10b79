"""Skipping the history that a request repeats gives the same reading as parsing all of it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from context_guard.apis import api_for
from context_guard.apis.base import Head
from context_guard.apis.resend import Resend
from context_guard.apis.wire import Unreadable
from rig import samples
from rig.caller import PATHS, user

TEXTS = [samples.prose(tokens, tokens) for tokens in (20, 900, 2500, 9000)]
ITEMS = [
    *(user(text) for text in TEXTS),
    *({"role": "assistant", "content": [{"type": "text", "text": text}] * 2} for text in TEXTS),
    user('A quoted boundary: },{"role":"user"} ' * 600),
    {"role": "user", "content": TEXTS[2], "nested": [{"role": "a"}, {"role": "b"}]},
    user([{"type": "file", "data": "QUJD" * 200}]),
    {"role": "assistant", "content": [{"type": "compaction", "content": "A summary."}]},
]


def read_both_ways(name, body, **options):
    api, head = api_for(PATHS[name]), Head("h", PATHS[name], {})
    resend = Resend(api, json.dumps(body, **options).encode())
    return resend, resend.read(head), api.read(head, body)


@settings(max_examples=60)
@given(
    st.sampled_from([*PATHS]),
    st.lists(st.sampled_from(ITEMS), min_size=30, max_size=60),
    st.sampled_from([None, (",", ":")]),
)
def test_as_a_conversation_grows(name, items, separators):
    for length in range(len(items) - 3, len(items)):
        body = {"model": "m", api_for(PATHS[name]).history.key: items[:length], "tools": [{}] * 2}
        _, quick, full = read_both_ways(name, body, separators=separators)
        assert quick.content.items == pytest.approx(full.content.items, abs=length)
        assert quick.content._replace(items=None) == full.content._replace(items=None)
        assert quick._replace(content=None, length=0) == full._replace(content=None, length=0)


def test_the_middle_really_is_skipped_and_can_be_had_back():
    body = {"model": "m", "input": [user(samples.prose(1000, n)) for n in range(200)]}
    resend, _, _ = read_both_ways("responses", body)
    assert len(resend.body["input"]) < 30
    assert resend.whole() == body


def test_an_edit_in_the_middle_is_noticed():
    items = [user(samples.prose(1000, n)) for n in range(200)]
    read_both_ways("responses", {"input": items})
    items[100] = user("Pruned.")
    _, quick, full = read_both_ways("responses", {"input": items})
    assert quick.content == full.content


@pytest.mark.parametrize("name", PATHS)
def test_the_opening_that_names_a_thread_is_kept_after_long_instructions(name):
    instructions = [{"role": "system", "content": text} for text in TEXTS]
    items = instructions + [user(samples.prose(1000, n)) for n in range(50)]
    _, quick, full = read_both_ways(name, {api_for(PATHS[name]).history.key: items})
    assert quick.opening == full.opening


def test_a_list_of_the_same_name_elsewhere_is_not_the_history():
    body = {"metadata": {"input": [user(TEXTS[2])] * 50}, "input": [user("hi")]}
    _, quick, full = read_both_ways("responses", body)
    assert quick == full


def test_a_request_cut_short_is_unreadable_although_its_blocks_are_known():
    data = json.dumps({"input": [user(TEXTS[2])] * 50}).encode()
    Resend(api_for("/responses"), data)
    with pytest.raises(Unreadable):
        Resend(api_for("/responses"), data[:-5000])
