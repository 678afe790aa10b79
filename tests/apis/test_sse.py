from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from context_guard.apis import sse

PAYLOADS = st.lists(st.text("ab:é {}", min_size=1).map(str.encode), max_size=6)
BOM = b"\xef\xbb\xbf"


def tokenize(chunks):
    tokenizer = sse.SSE.tokenizer()
    events = [event for chunk in chunks for event in sse.SSE.split(tokenizer.feed(chunk))]
    return events, tokenizer.flush()


def cut(stream, points):
    return [stream[a:b] for a, b in pairwise([0, *sorted(points), len(stream)])]


@given(PAYLOADS, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 120)))
def test_every_event_is_found_however_the_stream_is_chunked(payloads, eol, points):
    stream = b"".join(b"event: x" + eol + b"data: " + payload + eol * 2 for payload in payloads)
    events, rest = tokenize(cut(stream, points))
    assert [*map(sse.SSE.data, events)] == payloads
    assert b"".join(events) + rest == stream


@given(st.lists(st.sampled_from([b"\r", b"\n", b"data:", b"x", BOM])).map(b"".join), st.data())
def test_any_stream_gives_the_same_payloads_whole_or_chunked(stream, data):
    points = data.draw(st.lists(st.integers(0, len(stream))))
    (whole, _), (chunked, rest) = tokenize([stream]), tokenize(cut(stream, points))
    assert [*filter(None, map(sse.SSE.data, chunked))] == [*filter(None, map(sse.SSE.data, whole))]
    assert b"".join(chunked) + rest == stream


def test_a_byte_order_mark_is_seen_behind_a_line_end_that_was_cut_in_two():
    events, _ = tokenize([b"data: 1\r\n\r", b"\n" + BOM + b"data: 2\r\n\r\n"])
    assert [*map(sse.SSE.data, events)] == [b"1", b"2"]


def test_only_the_incomplete_event_is_held():
    assert tokenize([b"data: 1\n\ndata: 2\n"]) == ([b"data: 1\n\n"], b"data: 2\n")


@pytest.mark.parametrize(
    ("event", "payload"),
    [
        (b"data:tight\n\n", b"tight"),
        (b"data: one\ndata: two\n\n", b"one\ntwo"),
        (b": a comment\n\n", b""),
        (BOM + b"data: marked\n\n", b"marked"),
    ],
)
def test_data(event, payload):
    assert sse.SSE.data(event) == payload
