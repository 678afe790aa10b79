"""Coverage-guided fuzzing of the framings, the readers, shortening, mends and recall.

Arguments go to libFuzzer. The guard catches every exception, so a crash here is a broken property.
"""

import json
import logging
import sys
from base64 import b64encode
from contextlib import suppress
from functools import partial

import atheris
from msgspec.structs import replace

from rig import ROOT
from rig.bedrock import frame
from rig.caller import tool_step

with atheris.instrument_imports(include=["context_guard"]):
    from context_guard.apis import APIS, sse, wire
    from context_guard.apis.base import Head
    from context_guard.apis.bedrock.frames import EventStream
    from context_guard.apis.bodies import Bodies
    from context_guard.apis.catalog import read_catalog
    from context_guard.apis.errors import read_error
    from context_guard.apis.purposes import RECALL_PREFIX
    from context_guard.core.limits import Limit
    from context_guard.core.mends import Defect
    from context_guard.core.model import Kind, Refusal, Unit
    from context_guard.core.window_table import WindowTable
    from context_guard.exchange.stream import EventRelay
    from context_guard.shortening import Shortener, handles
    from context_guard.shortening.mending import Mender
    from rig.offline import Offline, read, shortened

WRONG_SHAPE = wire.Unreadable, TypeError, AttributeError, KeyError, RecursionError
"""What a reader may raise at JSON of the wrong shape. Anything else is a bug of ours."""

IMAGE = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAAB"
PARTS = [
    {"type": "text", "text": "a"},
    {"type": "input_image", "image_url": IMAGE},
    {"type": "image_url", "image_url": {"url": "/9j/wAARCAABAAE="}},
    {"type": "tool_result", "content": [{"type": "image", "source": {"data": "R0lGODlhAQABAA=="}}]},
    {"type": "thinking", "thinking": "b", "signature": "c"},
]
ITEMS = [
    {"role": "user", "content": PARTS},
    {"role": "assistant", "content": "d", "tool_calls": [{"function": {"arguments": "{}"}}]},
    {"type": "reasoning", "role": "x", "content": [], "encrypted_content": "e"},
]
CONTENTS = [
    {"role": "model", "parts": [{"text": "f", "thought": True}, {"functionCall": {"name": "g"}}]},
    {"parts": [{"functionResponse": {"name": "g", "response": {"output": "h"}}}]},
]
CALLS = [
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a.b", "name": "g", "input": ""}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}, *PARTS[:2]]},
]
USAGE = {"input_tokens": 5, "prompt_tokens": 5, "output_tokens_details": {"reasoning_tokens": 2}}
SEEDS = [
    {"messages": CALLS, "input": [*tool_step("")[::-1], ITEMS[2]]},
    {"contents": CONTENTS, "request": {"contents": CONTENTS}},
    {"candidates": [{"content": CONTENTS[0], "finishReason": "STOP"}], "usageMetadata": {}},
    {"model": "gpt-5", "input": ITEMS, "messages": ITEMS, "tools": [{}], "metadata": {}},
    {"input": "a", "client_metadata": {"x-codex-turn-metadata": '{"thread_id":"t"}'}},
    {"type": "response.completed", "response": {"id": "r", "output": ITEMS, "usage": USAGE}},
    {"type": "message_start", "message": {"usage": USAGE}},
    {"choices": [{"delta": {"content": "a"}, "finish_reason": "stop"}], "usage": USAGE},
    {"type": "error", "error": {"message": "maximum context length is 8,192 (9 in the completion"}},
    {"command": "echo @.12.300 some words"},
    {"data": [{"id": "m", "max_model_len": 4096, "meta": {"n_ctx": 512}}]},
]


def path(api_index: int) -> str:
    return APIS[api_index].below + next(iter(APIS[api_index].routes))


def tokenizer(data: bytes, cut: int) -> None:
    def payloads(chunks: list[bytes]) -> list[bytes]:
        tokenizer = sse.SSE.tokenizer()
        events = [event for chunk in chunks for event in sse.SSE.split(tokenizer.feed(chunk))]
        assert b"".join(events) + tokenizer.flush() == data
        return [payload for event in events if (payload := sse.SSE.data(event))]

    assert payloads([data]) == payloads([data[:cut], data[cut:]])


def frames(data: bytes, api_index: int, cut: int) -> None:
    """Raw bytes seldom get past a checksum, so they are also tried as a frame's payload."""
    framing = APIS[api_index].framing
    if isinstance(framing, EventStream):
        reply(frame("chunk", {"bytes": b64encode(data).decode()}), api_index, cut)
        with suppress(wire.Unreadable):
            for name in ("metadata", "contentBlockStart", "messageStop"):
                reply(frame(name, wire.parse_object(data)) + data, api_index, cut)


def request(data: bytes, api_index: int) -> None:
    guard = Offline()
    try:
        entry = guard.ask(path(api_index), data).entry
    except WRONG_SHAPE:
        assert not guard.runtime.guard.threads, "an unread request touched a thread"
        return
    assert 0 <= entry.tokens < 2**63 and (entry.thread + entry.model).isprintable()
    body, request = read(path(api_index), data)
    limit = Limit(Unit.BYTES, len(data) // 2, since=0)
    with suppress(*WRONG_SHAPE[1:]):
        wire.parse_object(shortened(body, replace(request, kind=Kind.COMPACTION), limit))


def mends(data: bytes, api_index: int) -> None:
    """Any mend that is proposed changes the request, and is not proposed a second time."""
    with suppress(*WRONG_SHAPE):
        body, _ = read(path(api_index), data)
        again, mender = partial(Bodies().read, body.api, Head("h", "", {})), Mender()
        for defect in Defect:
            if trial := mender.propose(body, again, (), [defect], chained=False):
                mended = mender.mended(body, trial.mends, again, chained=False)
                assert mended.data != data and wire.parse_object(mended.data)
                if defect is not Defect.NEW_IMAGE:
                    assert not mender.propose(body, again, trial.mends, [defect], chained=False)


def recall(data: bytes) -> None:
    """Any arguments are read without a fault, and the output only ever gains text."""
    history = [ITEMS[0], *tool_step("Some words. " * 200)]
    key = handles.short(read("responses", {"input": history})[0].items[-1].key)
    arguments = data.decode(errors="replace").replace("@", f"{RECALL_PREFIX}{key:08x}")
    asked = handles.read_call(arguments)
    assert asked.handle is None or handles.read_call(str(asked.handle)).handle == asked.handle
    call, output = tool_step("Echo.", "call_2")
    body, _ = read("responses", {"input": [*history, call | {"arguments": arguments}, output]})
    again = partial(Bodies().read, body.api, Head("h", "", {}))
    assert Shortener().with_pages(body, again)[0].element(-1)["output"].startswith("Echo.")


def reply(data: bytes, api_index: int, cut: int) -> None:
    body = {"model": "m", "stream": True, "input": [ITEMS[1]], "messages": [ITEMS[1]]}
    body |= {"anthropic_version": "", "messages": [{"role": "user", "content": PARTS[:1]}]}
    body |= {"contents": CONTENTS, "request": {"contents": CONTENTS}}
    exchange = Offline().ask(path(api_index), body)
    relay = EventRelay(exchange)
    chunks = [*filter(None, (data[:cut], data[cut:])), b""]
    sent = b"".join(relay.feed(chunk) or b"" for chunk in chunks)
    assert exchange.done and (sent == data or exchange.entry.outcome == "overflow")
    assert 0 <= exchange.entry.tokens_after < 2**63


def one_input(raw: bytes) -> None:
    api_index, cut, data = sum(raw[:1]) % len(APIS), sum(raw[1:2]), raw[2:]
    tokenizer(data, cut)
    request(data, api_index)
    mends(data, api_index)
    recall(data)
    frames(data, api_index, cut)
    reply(b"data: %b\n\n" % data if cut % 2 else data, api_index, cut)
    with suppress(wire.Unreadable):
        body = wire.parse(data)
        error = read_error(body)
        assert not isinstance(error, Refusal) or error.limit is None or error.limit > 0
        assert all(
            0 < window <= ceiling for window, ceiling in read_catalog(body, WindowTable()).values()
        )


def main() -> None:
    logging.disable()
    corpus = ROOT / ".cache" / "fuzz"
    corpus.mkdir(parents=True, exist_ok=True)
    for n, seed in enumerate(SEEDS * len(APIS)):
        (corpus / f"seed-{n}").write_bytes(bytes([n, 7]) + json.dumps(seed).encode())
    (corpus / "stream").write_bytes(b"\0\2event: a\r\ndata: 1\r\n\r\n\xef\xbb\xbfdata: [DONE]\r\r")
    limits = ["-max_total_time=120", "-timeout=5", f"-artifact_prefix={corpus.parent}/"]
    atheris.Setup([sys.argv[0], *limits, *sys.argv[1:], str(corpus)], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
