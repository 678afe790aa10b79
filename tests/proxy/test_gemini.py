"""The Gemini API and Claude on Vertex, with Google's SDK where it speaks them."""

import json

import pytest

from rig import samples
from rig.caller import events_of, post, user
from rig.histories import History


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def generate(request):
    genai = pytest.importorskip("google.genai", reason="it cannot be installed beside mitmproxy 11")

    def generate(url, contents):
        options = {"base_url": url, "headers": {"thread-id": "t"}}
        with genai.Client(api_key="dummy", http_options=options) as client:
            if not request.param:
                return client.models.generate_content(model="m", contents=contents).text
            chunks = client.models.generate_content_stream(model="m", contents=contents)
            return "".join(chunk.text or "" for chunk in chunks)

    return generate


def test_the_sdk_parses_the_pause(guard, generate):
    url, history = guard(windows="m=10k").url, History("gemini", "say 7500")
    history.answer(generate(url, history.elements)).typed("next")
    assert generate(url, history.elements).startswith("[ctxguard] Paused")


def test_the_sdk_parses_the_overflow_notice(guard, backend, generate):
    backend.window = 1
    assert "too long" in generate(guard().url, "hello")


def test_the_sdk_is_rescued(guard, backend, generate):
    backend.window = 15_000
    history = History("gemini").step([samples.logs(9000)] * 2)
    assert generate(guard(action="rescue").url, history.elements) == "Carrying on."
    assert [call.credential for call in backend.calls] == ["dummy"] * 2


@pytest.mark.parametrize(
    "method", ["generateContent", "streamGenerateContent", "streamGenerateContent?alt=sse"]
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_advice_and_pause_in_each_form(guard, backend, method, wrapped):
    url = guard(windows="m=10k").url + ("/v1internal:" if wrapped else "/v1beta/models/m:") + method
    history = History("gemini", "say 6600")

    def send():
        body = {"contents": history.elements}
        return post(
            url,
            json.dumps({"model": "m", "request": body} if wrapped else body),
            {"thread-id": "t"},
        )

    send()
    history.answer(backend.model(backend.calls[-1]).text).typed("say 500")
    advised = send()
    assert advised.headers["x-ctxguard-level"] == "soft"
    assert int(advised.headers["x-ctxguard-tokens"]) == pytest.approx(
        backend.calls[-1].tokens, rel=0.01
    )
    history.answer(backend.model(backend.calls[-1]).text).typed("next")
    paused = send()
    chunks = events_of(paused.content) if "sse" in method else paused.json()
    (chunk,) = chunks if "stream" in method else [chunks]
    candidate = (chunk["response"] if wrapped else chunk)["candidates"][0]
    assert "Paused" in candidate["content"]["parts"][0]["text"] and len(backend.calls) == 2


@pytest.mark.parametrize("method", ["rawPredict", "streamRawPredict"])
def test_claude_on_vertex(guard, method):
    path = (
        f"/v1/projects/p/locations/l/publishers/anthropic/models/claude-opus-4-5@20251101:{method}"
    )
    body = {"messages": [user("hi")], "stream": "stream" in method}
    proxy = guard()
    assert post(proxy.url + path, json.dumps(body)).headers["x-ctxguard-window"] == "200000"
    assert proxy.ledger()[0].outcome == "ok"
