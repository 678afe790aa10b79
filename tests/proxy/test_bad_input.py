"""What the guard cannot read passes unchanged (headroomlabs-ai/headroom#1054)."""

import gzip
import json
import sys

import pytest
import zstandard

from rig.caller import Caller
from rig.canned import completed
from rig.proxy import memory_mib

MIB = 2**20


def zeros(compress):
    return lambda: compress(b'{"input": "' + b"0" * 200 * MIB + b'"}')


def field(**fields):
    return lambda: json.dumps({"model": "m", "input": []} | fields).encode()


REQUESTS = {
    "broken JSON": (lambda: b'{"model": "m", "input": [', ""),
    "not UTF-8": (lambda: b'{"input": "\xff\xfe"}', ""),
    "not an object": (lambda: b"[]", ""),
    "input is a number": (field(input=5), ""),
    "an item is text": (field(input=["hello"]), ""),
    "content is a number": (field(input=[{"role": "user", "content": 5}]), ""),
    "model is a list": (field(model=["m"]), ""),
    "broken turn metadata": (field(client_metadata={"x-codex-turn-metadata": "{"}), ""),
    "deep nesting": (lambda: b'{"input":' + b"[" * 100_000 + b"]" * 100_000 + b"}", ""),
    "millions of lists": (lambda: b'{"input":[' + b"[]," * 7 * MIB + b"[]]}", ""),
    "over 64 MiB": (lambda: b'{"input": "' + b"0" * 65 * MIB + b'"}', ""),
    "zstd bomb": (zeros(zstandard.compress), "zstd"),
    "gzip bomb": (zeros(lambda data: gzip.compress(data, 6)), "gzip"),
    "not zstd": (lambda: b"plain", "zstd"),
    "unknown coding": (lambda: b"plain", "lzma"),
}
REPLIES = {
    "broken JSON": lambda: b'data: {"response": \n\n',
    "usage is text": lambda: completed("many"),
    "an item is a number": lambda: completed(9, [5]),
    "cut in an event": lambda: completed(9)[:40],
    "a line that never ends": lambda: b"data: " + b"x" * 70 * MIB,
}


@pytest.fixture
def proxy(guard):
    return guard()


@pytest.fixture
def caller(proxy, canned):
    """A thread that stands at 5,001 tokens, and must still do so afterwards."""
    caller = Caller(proxy.url)
    canned.then(completed(5000))
    caller.send()
    yield caller
    canned.then(completed(1))
    assert caller.send().tokens == 5001
    assert len(proxy.warnings) == 1 and "Traceback" not in proxy.log
    assert sys.platform != "linux" or memory_mib(proxy, peak=True) < 400


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request(caller, canned, name):
    make, coding = REQUESTS[name]
    body = make()
    canned.then(completed(9))
    assert caller.post(body, **{"content-encoding": coding} if coding else {}).raw == completed(9)
    assert canned.received[-1][1] == body


@pytest.mark.parametrize("name", REPLIES)
def test_a_reply(caller, canned, name, monkeypatch):
    monkeypatch.setattr("rig.caller.events_of", lambda raw: [])
    sent = REPLIES[name]()
    canned.then(sent[:10], sent[10:])
    assert caller.send().raw == sent


def test_a_frame(guard, backend):
    proxy = guard()
    caller = Caller(proxy.url, websocket=True)
    caller.say("say 5000")
    caller.socket.send("not JSON")
    caller.say("next")
    assert len(proxy.warnings) == 1
    assert proxy.ledger()[-1].tokens == pytest.approx(backend.calls[-1].tokens, rel=0.01)


def test_half_a_surrogate_pair_is_read(guard, canned):
    canned.then(completed(9))
    body = b'{"model": "m\\ud83d", "input": "cut short \\ud83d"}'
    assert Caller(guard().url).post(body).tokens < 20
    assert canned.received[0][1] == body
