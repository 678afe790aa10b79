"""HTTP/2 on both sides. A second mitmdump in front of the backend is the HTTP/2 server."""

import ssl

import httpx
import pytest

from rig import ROOT, samples
from rig.caller import TOOLS, Caller, events_of, user
from rig.histories import History
from rig.proxy import Proxy

PREFER_H2 = "def tls_clienthello(data): data.context.client.alpn = b'h2'"


@pytest.mark.parametrize("client_speaks_h2", [True, False])
def test_stream_pause_overflow_and_rescue(start, backend, tmp_path, client_speaks_h2):
    (tmp_path / "prefer_h2.py").write_text(PREFER_H2)
    streaming = [ROOT / "tests/rig/stream_only.py", tmp_path / "prefer_h2.py"]
    server = start(Proxy(tmp_path / "server", backend.url, scripts=streaming))
    trust = "--set", f"ssl_verify_upstream_trusted_ca={server.ca}"
    proxy = start(Proxy(tmp_path / "guard", None, *trust, "--flow-detail", "1", windows="*=10k"))
    context = ssl.create_default_context(cafile=proxy.ca)
    client = start(httpx.Client(proxy=proxy.url, verify=context, http2=client_speaks_h2))
    caller = Caller(f"https://127.0.0.1:{server.port}")

    def say(text):
        caller.history.append(user(text))
        reply = client.post(caller.url, json=caller.body())
        assert reply.http_version == ("HTTP/2" if client_speaks_h2 else "HTTP/1.1")
        response = events_of(reply.content)[-1]["response"]
        caller.history += response["output"]
        return response

    assert say("say 7500")["usage"]["output_tokens"] > 7000
    assert "Paused" in say("next")["output"][0]["content"][0]["text"]
    backend.window = 1
    for backend.overflow in ("status", "event"):
        assert say("next")["end_turn"] is False
        caller = Caller(f"https://127.0.0.1:{server.port}")
    assert "cut short" not in proxy.log and "Traceback" not in proxy.log
    assert ("HTTP/2.0 200" in proxy.log) == client_speaks_h2

    backend.window, backend.overflow = 15_000, "status"
    history = History("messages").step([samples.logs(9000)] * 2).elements
    reply = client.post(
        caller.url.replace("responses", "messages"),
        json={"messages": history, "tools": TOOLS},
        headers={"x-claude-code-session-id": "s", "x-api-key": "dummy"},
        follow_redirects=True,
    )
    assert [r.status_code for r in (*reply.history, reply)] == [307, 200]
    assert backend.calls[-1].credential == "dummy"
