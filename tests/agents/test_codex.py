"""The real Codex, through a real mitmdump."""

import json
import re
from pathlib import Path

import pytest

from context_guard.clients import PROGRAMS
from context_guard.settings.table import bundled_table, table_document
from rig import ROOT, formats, refusals, samples, tls
from rig.agents import NPM_BIN, AppServer, Codex
from rig.backend import Backend
from rig.formats import Step
from rig.models import FINISHED, PROMPT, Task, talker, view
from rig.proxy import Proxy
from rig.terminal import Terminal

TRANSPORTS = pytest.mark.parametrize("transport", ["websocket", "http"])


def thinker(call):
    """Fills the context with reasoning, which takes no room on the screen."""
    verb, _, tokens = call.last_user_text.partition(" ")
    thinks = verb == "think" and not call.is_compaction
    return Step("Noted, é.", reasoning=int(tokens)) if thinks else talker(call)


@pytest.fixture
def codex(need, tmp_path):
    need("codex")
    return Codex(tmp_path)


def fills_pauses_compacts_and_carries_on(codex, backend):
    with AppServer(codex) as person:
        person.say("say 184000")
        sent = len(backend.calls)
        notice = person.say("What next?")
        assert "[ctxguard] Paused: the context of gpt-5.5 is 70." in notice
        assert len(backend.calls) == sent
        assert not person.compact().startswith("ERROR")
        assert [person.say("What next?") for _ in range(2)] == ["Carrying on."] * 2
    assert len(backend.compactions) == 1 and not any(call.error for call in backend.calls)


@TRANSPORTS
@pytest.mark.parametrize("provider", ["api", "chatgpt", "custom"])
def test_pause_and_compact_with_no_configuration(codex, guard, backend, transport, provider):
    backend.window, backend.websocket = 272_000, transport == "websocket"
    codex.connect(guard().url, provider=provider, websocket=backend.websocket, home_url=backend.url)
    fills_pauses_compacts_and_carries_on(codex, backend)
    assert {call.transport for call in backend.calls} == {transport}


def test_through_https_proxy_with_tls(codex, start, tmp_path):
    context, ca = tls.server_context(tmp_path)
    backend = start(Backend(talker, window=272_000, tls=context))
    proxy = start(Proxy(tmp_path / "guard", None, "--set", f"ssl_verify_upstream_trusted_ca={ca}"))
    codex.connect(backend.url)
    codex.environment |= {"HTTPS_PROXY": proxy.url, "CODEX_CA_CERTIFICATE": str(proxy.ca)}
    fills_pauses_compacts_and_carries_on(codex, backend)


@TRANSPORTS
@pytest.mark.parametrize("style", ["status", "event"])
def test_a_person_sees_an_overflow_as_a_notice_and_can_compact(
    codex, guard, backend, transport, style
):
    backend.window, backend.overflow, backend.websocket = 60_000, style, transport == "websocket"
    backend.model = thinker
    with AppServer(codex.connect(guard(action="pause").url, home_url=backend.url)) as person:
        person.say("think 60000")
        assert "[ctxguard] The conversation is too long" in person.say("And now?")
        assert not person.compact().startswith("ERROR")
        assert person.say("And now?") == "Carrying on."


@TRANSPORTS
def test_the_tui_shows_the_soft_line_and_the_pause(codex, need, guard, backend, transport):
    need("tmux")
    backend.websocket = transport == "websocket"
    backend.model = thinker
    codex.connect(guard(windows="*=100k").url, home_url=backend.url)
    with Terminal(codex, codex.executable, "--no-daemon", "--no-alt-screen") as tui:
        tui.wait_for("GPT-5.5")
        tui.type("think 59500")
        tui.wait_for("Noted, é.")
        tui.type("think 4000")
        tui.wait_for("[ctxguard] The context is 66.")
        tui.type("And now?")
        tui.wait_for("[ctxguard] Paused")
        tui.type("/compact")
        tui.wait_for("Context compacted")
        tui.type("Go on.")
        tui.wait_for("Carrying on.")
    assert not any("The context is 66." in call.text or call.error for call in backend.calls)


@TRANSPORTS
def test_the_tui_gets_one_line_for_a_first_shortening_and_one_for_a_mend(
    codex, need, guard, backend, transport
):
    need("tmux")
    backend.websocket, backend.model = transport == "websocket", Task([[6000]] * 9)
    backend.model.prepare(codex.work)
    codex.connect(guard(budget="30k").url, home_url=backend.url)
    with Terminal(codex, codex.executable, "--no-daemon", "--no-alt-screen") as tui:
        tui.wait_for("GPT-5.5")
        tui.type(PROMPT)
        tui.wait_for(FINISHED)
        (codex.work / "a.png").write_bytes(samples.noise(40))
        backend.fails = lambda call: formats.images(call.items) and refusals.invalid("Bad image.")
        backend.model = lambda call: (
            Step("Seen.") if "removed an image" in call.text else Step(calls=[view(call, "a.png")])
        )
        tui.type("Look.")
        tui.wait_for("[ctxguard] The backend rejected this history")
        assert tui.screen.count("[ctxguard] Shortened, since") == 1
    assert not any("[ctxguard] " in call.text for call in backend.calls)


def test_every_model_in_the_catalog_is_in_the_table(codex):
    catalog = json.loads(codex.run("debug", "models", "--bundled").stdout)["models"]
    unestimated = table_document()["profiles"]["codex"]["unestimated"]
    figures = {m["slug"]: (m["context_window"], m["max_context_window"]) for m in catalog}
    wanted = {slug: pair for slug, pair in figures.items() if slug not in unestimated}
    assert wanted and {slug: bundled_table().find(slug, "codex") for slug in wanted} == wanted


def test_the_versions_said_to_be_tested_are_those_pinned():
    pinned = json.loads((NPM_BIN.parents[1] / "package.json").read_text())["dependencies"]
    files = [ROOT / "scripts/environment.sh", *(ROOT / "constraints").glob("*.txt")]
    others = r"\b(?:aider-chat|mini-swe-agent|mistral-vibe|crush)=+([\d.]+)"
    versions = {*pinned.values(), *re.findall(others, "".join(map(Path.read_text, files)))}
    assert versions == {program.tested_version for program in PROGRAMS.values()}
