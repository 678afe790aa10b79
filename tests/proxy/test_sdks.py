"""The official SDKs parse every synthetic reply that can reach them."""

import anthropic
import openai
import pytest

from rig import samples, tls
from rig.backend import Backend
from rig.caller import TOOLS, user
from rig.histories import History
from rig.proxy import Proxy

OPTIONS = {"api_key": "dummy", "max_retries": 0, "default_headers": {"thread-id": "t"}}


def responses(url, stream, history, **options):
    client = openai.OpenAI(base_url=f"{url}/v1", **OPTIONS).responses
    if not stream:
        reply = client.create(model="m", input=history, **options)
        return (
            type(reply).model_validate(reply.to_dict()).output_text
            if reply.metadata
            else reply.output_text
        )
    with client.stream(model="m", input=history, **options) as events:
        return events.get_final_response().output_text


def chat(url, stream, history, **options):
    client = openai.OpenAI(base_url=f"{url}/v1", **OPTIONS).chat.completions
    if not stream:
        reply = client.create(model="m", messages=history, **options)
        return type(reply).model_validate(reply.to_dict()).choices[0].message.content
    with client.stream(model="m", messages=history, **options) as events:
        return events.get_final_completion().choices[0].message.content


def messages(url, stream, history, **options):
    client = anthropic.Anthropic(base_url=url, **OPTIONS).messages
    if not stream:
        reply = client.create(model="m", max_tokens=9, messages=history, **options)
        return "".join(block.text for block in type(reply).model_validate(reply.to_dict()).content)
    with client.stream(model="m", max_tokens=9, messages=history, **options) as events:
        return "".join(block.text for block in events.get_final_message().content)


SDKS = pytest.mark.parametrize("sdk", [responses, chat, messages])
STREAMED_OR_NOT = pytest.mark.parametrize("stream", [True, False])


def full_history(sdk, url, **options):
    history = [user("say 7500")]
    return [
        *history,
        {"role": "assistant", "content": sdk(url, False, history, **options)},
        user("next"),
    ]


@SDKS
@STREAMED_OR_NOT
def test_the_pause(guard, sdk, stream):
    url = guard(windows="m=10k").url
    assert sdk(url, stream, full_history(sdk, url)).startswith("[ctxguard] Paused")


@SDKS
@STREAMED_OR_NOT
def test_the_overflow_notice(guard, backend, sdk, stream):
    backend.window = 1
    assert "too long" in sdk(guard().url, stream, [user("hello")])


def test_the_overflow_notice_in_a_stream_that_has_begun(guard, backend):
    backend.window, backend.overflow = 1, "event"
    assert "too long" in responses(guard().url, True, [user("hello")])


@SDKS
@STREAMED_OR_NOT
def test_opencodes_cue(guard, backend, sdk, stream):
    url = guard(windows="m=10k").url
    options = {"extra_headers": {"x-opencode-session-id": "s"}, "extra_body": {"tools": TOOLS}}
    history = full_history(sdk, url, **options)
    if sdk is responses and not stream:  # Its reason for being unfinished is none the SDK lists.
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy")
        assert (
            client.responses.create(model="m", input=history, **options).usage.input_tokens > 10**6
        )
    else:
        assert not sdk(url, stream, history, **options)
    assert len(backend.calls) == 1


def test_claude_codes_cue(guard):
    url = guard(windows="m=10k", action="compact").url
    options = {"extra_headers": {"x-claude-code-session-id": "s"}, "extra_body": {"tools": TOOLS}}
    history = [
        *full_history(messages, url, **options),
        {"role": "assistant", "content": "OK"},
        user("next"),
    ]
    with pytest.raises(anthropic.BadRequestError, match=r"too long: 7\d+ tokens > 6900 maximum"):
        messages(url, True, history, **options)


@SDKS
@STREAMED_OR_NOT
@pytest.mark.parametrize("mode", ["reverse", "https_proxy"])
def test_the_307_is_followed_with_the_credentials(start, tmp_path, monkeypatch, sdk, stream, mode):
    context, ca = tls.server_context(tmp_path)
    backend = start(Backend(window=15_000, tls=context))
    trust = "--set", f"ssl_verify_upstream_trusted_ca={ca}"
    upstream = backend.url if mode == "reverse" else None
    proxy = start(Proxy(tmp_path / "guard", upstream, *trust, action="rescue"))
    for name in ("NO_PROXY", "no_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy.ca))

    history = History(sdk.__name__).step([samples.logs(9000)] * 2).elements
    assert sdk(proxy.url if upstream else backend.url, stream, history) == "OK"
    assert backend.rejections and {call.credential for call in backend.calls} == {"dummy"}
