"""The real llama-server and the real Ollama, through a real mitmdump."""

import json
import subprocess

import pytest

from rig import samples, wedges
from rig.agents import Codex
from rig.caller import PATHS, Caller, get, post, user
from rig.histories import History
from rig.proxy import BIN, Proxy, bare_environment, free_port
from rig.servers import STRICT_TEMPLATE, llama_server, ollama, write_model

EVERY_API = pytest.mark.parametrize("api", PATHS)


@pytest.fixture
def model(need, tmp_path):
    need("llama-server"), need("ollama")
    return write_model(tmp_path / "toy.gguf")


@pytest.fixture
def before(start, tmp_path):
    return lambda url, **settings: start(Proxy(tmp_path / "guard", url, **settings))


def ask(caller, text, **fields):
    return caller.say(text, tools=[], max_tokens=4000, **fields)


def window(proxy, model="any"):
    headers = ask(Caller(proxy.url, "other", "chat", model=model), "hi").headers
    return int(headers.get("x-ctxguard-window", 0))


def doctor(proxy, url):
    proxy.stop()
    command = [BIN / "ctxguard", "--confdir", proxy.confdir, "doctor", url]
    environment = bare_environment(proxy.confdir, COLUMNS="300")
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@EVERY_API
def test_ollamas_silent_truncation_is_noticed_within_three_requests(
    start, before, model, tmp_path, api
):
    url = start(ollama(model, 4096, tmp_path))
    proxy = before(url, action="warn")
    caller = Caller(proxy.url, "other", api, model="toy")
    replies = [ask(caller, samples.prose(700, n)) for n in range(11)]
    assert doctor(proxy, url).returncode == 0
    usage = [entry.input_tokens for entry in proxy.ledger()]
    plateau = next(n for n in range(11) if usage[n + 1] - usage[n] < 100)
    knows = ["x-ctxguard-window" in reply.headers for reply in replies]
    assert plateau < knows.index(True) <= plateau + 3
    assert int(replies[-1].headers["x-ctxguard-window"]) == pytest.approx(max(usage), abs=30)
    assert replies[-1].tokens == pytest.approx(7700, rel=0.1)
    assert sum("OLLAMA_CONTEXT_LENGTH" in line for line in proxy.warnings) == 1


def test_on_ollama_a_task_is_then_shortened_and_keeps_its_start(start, before, model, tmp_path):
    proxy = before(start(ollama(model, 4096, tmp_path)))
    caller, history = Caller(proxy.url, "other", "chat", model="toy"), History("chat")
    for n in range(10):
        caller.history = history.step([samples.prose(700, n)]).elements
        heard = caller.post(caller.body(tools=[]))
    last = proxy.ledger()[-1]
    assert int(heard.headers["x-ctxguard-shortened"]) > 3000
    assert last.input_tokens == pytest.approx(last.by_kind.total, rel=0.2)


def test_a_strict_chat_template_accepts_a_folded_history(start, before, model):
    url = start(llama_server(model, 4096, template=STRICT_TEMPLATE))
    caller, history = Caller(before(url, action="rescue").url, "other", "chat"), History("chat")
    assert Caller(url, "other", "chat").send([user("a"), user("b")], tools=[]).status >= 400
    for n in range(24):
        history.step([samples.prose(300, n)])
        caller.history = (history if n % 5 else history.answer().typed(f"Order {n}.")).elements
        # After a stream the server hangs up unannounced, which a quick next request can run into.
        heard = caller.post(caller.body(tools=[], max_tokens=5, stream=False, stream_options=None))
        assert heard.status == 200, heard.raw
    assert int(heard.headers["x-ctxguard-shortened"]) > 2500


def test_codex_on_ollamas_default_window_is_told_at_its_first_request(
    need, start, before, model, tmp_path
):
    need("codex")
    proxy = before(start(ollama(model, 4096, tmp_path)))
    codex = Codex(tmp_path).connect(proxy.url, model="toy", provider="custom", websocket=False)
    assert codex.ask("Hello.").returncode == 0
    assert sum("OLLAMA_CONTEXT_LENGTH" in line for line in proxy.warnings) == 1, proxy.ledger()


def test_llamas_catalog_applies_to_any_name_and_a_restart_is_followed(before, model):
    port = free_port()
    proxy = before(f"http://127.0.0.1:{port}")
    with llama_server(model, 4096, port):
        get(f"{proxy.url}/v1/models")
        ask(Caller(proxy.url, "other", "chat", model="any"), samples.prose(3000))
        assert window(proxy) == window(proxy, "gpt-4o") == 4096
    with llama_server(model, 2048, port):
        ask(Caller(proxy.url, "other", "chat", model="any"), samples.prose(3000))
        assert window(proxy) == 2048
    with llama_server(model, 8192, port) as url:
        get(f"{proxy.url}/v1/models")
        assert window(proxy) == 8192 and doctor(proxy, url).returncode == 0
    with llama_server(model, 1024, port) as url:
        report = doctor(proxy, url)
    assert (
        report.returncode == 1
        and "loaded with 1,024 tokens, and the guard believes 8,192" in report.stdout
    )


def test_llamas_timings_stand_in_for_usage(start, before, model):
    caller = Caller(before(start(llama_server(model, 4096)), windows="*=4k").url, "other", "chat")
    ask(caller, samples.logs(2200).replace("summary", "other"), stream_options={})
    assert ask(caller, "next", stream_options={}).action == "pause"


@EVERY_API
def test_a_reply_that_ends_at_llamas_wall_gives_the_window(need, start, before, tmp_path, api):
    need("llama-server")
    proxy = before(start(llama_server(write_model(tmp_path / "endless.gguf", endless=True), 512)))
    ask(Caller(proxy.url, "other", api, model="any"), samples.prose(400))
    assert window(proxy) == 512


def test_tools_that_llama_skips_do_not_inflate_codexs_meter(need, start, before, model, tmp_path):
    need("codex")
    proxy = before(start(llama_server(model, 16_384)))
    codex = Codex(tmp_path).connect(proxy.url, model="toy", provider="custom", websocket=False)
    assert [codex.ask("Hello.", resume=again).returncode for again in (False, True)] == [0, 0]
    first, second = proxy.ledger()
    assert first.tokens > first.input_tokens + 1000
    assert second.tokens == pytest.approx(second.input_tokens, rel=0.03)


def test_llama_server_is_unwedged_from_arguments_that_are_not_json(start, before, model):
    url = start(llama_server(model, 4096, template=STRICT_TEMPLATE))
    history, proxy = wedges.wedged("chat", wedges.broken_arguments), before(url, action="rescue")

    def send(url):
        body = {"model": "m", "messages": history.elements}
        return post(url + PATHS["chat"], json.dumps(body), follow=True)

    assert "Failed to parse tool call arguments as JSON" in send(url).text
    assert '"content":"Fine"' in send(proxy.url).text
    history.answer("Fine").typed("And now?")
    assert send(proxy.url).is_success
    assert [entry.action for entry in proxy.ledger()] == ["retry", "mend", "forward"]
