"""The relay parses few events. These are the ones that it must not pass over."""

import json

import pytest

from context_guard.apis.replies import streamed_text
from context_guard.apis.transcript import Transcript
from context_guard.exchange.stream import EventRelay
from rig.caller import user
from rig.formats import sse
from rig.offline import Offline

BODIES = {"chat": {"messages": [user("hi")]}, "gemini": {"contents": [{"parts": [{"text": "hi"}]}]}}


def chat(reason=None, **more):
    return {"choices": [{"delta": {"content": "ok"}, "finish_reason": reason}], **more}


def gemini(reason=None, **more):
    ending = {"finishReason": reason} if reason else {}
    return {"candidates": [{"content": {"parts": [{"text": "ok"}]}, **ending}], **more}


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (" , ", " : ")])
@pytest.mark.parametrize("size", [1, 7, 10_000])
@pytest.mark.parametrize(
    ("api", "events", "outcome", "tokens"),
    [
        ("chat", [chat(), chat("stop", usage={"prompt_tokens": 9})], "ok", 9),
        ("chat", [chat(), chat("stop", timings={"cache_n": 4, "prompt_n": 5})], "ok", 9),
        ("chat", [chat(), chat("model_context_window_exceeded")], "overflow", None),
        ("chat", [chat(), {"error": {"message": "no"}}], "failed", None),
        ("gemini", [gemini(), gemini("STOP", usageMetadata={"promptTokenCount": 9})], "ok", 9),
    ],
)
def test_a_reply_is_settled_by_its_last_event(api, events, outcome, tokens, size, separators):
    exchange = Offline().ask(api, BODIES[api])
    relay, sent = EventRelay(exchange), b""
    for event in events:
        assert not exchange.done
        data = b"data: %b\n\n" % json.dumps(event, separators=separators).encode()
        for at in range(0, len(data), size):
            relay.feed(data[at : at + size])
        sent += data
    assert (exchange.entry.outcome, exchange.entry.input_tokens) == (outcome, tokens)
    assert exchange.reader.transcript.whole == sent


def test_a_transcript_keeps_the_beginning_of_what_is_too_long():
    transcript = Transcript(most=4)
    assert [transcript.add(b"ab"), transcript.whole] == [b"ab", b"ab"]
    assert [transcript.add(b"cd"), transcript.whole] == [b"cd", b"abcd"]
    assert [transcript.add(b"e"), transcript.whole, transcript.kept] == [b"e", None, b"abcd"]


DELTAS = {
    "responses": {"type": "response.output_text.delta", "delta": "error"},
    "messages": {"type": "content_block_delta", "delta": {"text": "error"}},
    "chat": chat(),
}


@pytest.mark.parametrize("api", DELTAS)
def test_an_error_is_seen_in_any_chunk_that_it_shares_with_deltas(api):
    delta = sse(DELTAS[api])
    error = sse({"type": "error", "error": {"message": "no"}})
    stream = delta + error + delta
    for cut in range(1, len(stream) + 1):
        exchange = Offline().ask(api, {"input": "hi", "messages": [user("hi")]})
        relay, chunks = EventRelay(exchange), filter(None, (delta, stream[:cut], stream[cut:]))
        assert b"".join(relay.feed(chunk) or b"" for chunk in chunks) == delta + stream
        assert exchange.entry.outcome == "failed"


def test_streamed_text_is_that_of_the_exact_key():
    deltas = {"content": 'a "content": "b'}, {"reasoning_content": "no"}, {"content": "é\\"}
    transcript = b"".join(sse({"delta": delta}) for delta in deltas)
    assert streamed_text(transcript, "content") == 'a "content": "bé\\'
    assert streamed_text(transcript, "arguments") == ""
