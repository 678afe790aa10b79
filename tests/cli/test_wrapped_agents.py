"""Behind its wrapper, a real agent behaves as it does alone."""

import json
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from aiohttp import web

from context_guard.cli.run.processes import servers
from rig import samples
from rig.agents import ClaudeCode, Codex, Pi, write_json
from rig.formats import Step
from rig.models import FINISHED, PROMPT, Task, runs_once, shell, talker
from rig.more_agents import Aider
from rig.proxy import wait_for
from rig.terminal import Terminal

BOTH_WAYS = pytest.mark.parametrize("wrapped", [False, True], ids=["alone", "wrapped"])


@pytest.fixture
def installed(need, ctxguard, start, tmp_path):
    """Makes an agent start by its name: through its wrapper, or else alone."""

    def install(agent, wrapped=True):
        folders = [Path(need(agent.name)).parent, agent.environment["PATH"]]
        if wrapped:
            ctxguard("install", agent.name, PATH=str(folders[0]))
            folders.insert(0, tmp_path / "guard/bin")
        agent.executable = agent.name
        agent.environment["PATH"] = os.pathsep.join(map(str, folders))
        start(ExitStack()).callback(agent.stop_daemons)
        return agent

    return install


def clients_metered(ctxguard):
    return [gauge["client"] for gauge in json.loads(ctxguard("status", "--json").stdout)]


def keeps_editing(call):
    return Step(calls=[shell(call, "echo edit >> edits; sleep 0.3")]) if call.tools else Step("A")


def edits_after(agent, ending):
    """How many more edits it makes in the three seconds after that."""
    edits = agent.work / "edits"
    wait_for(edits.exists, 60)
    ending()
    time.sleep(1)
    before = edits.stat().st_size
    time.sleep(3)
    return edits.stat().st_size - before


@BOTH_WAYS
def test_a_scripts_timeout_stops_the_agent(installed, backend, tmp_path, wrapped):
    backend.model = keeps_editing
    claude = installed(ClaudeCode(tmp_path).connect(backend.url), wrapped)
    words = "claude", "-p", "Edit.", "--allowedTools", "Bash"
    process = subprocess.Popen(
        words, env=claude.environment, cwd=claude.work, stdin=subprocess.DEVNULL
    )
    assert edits_after(claude, process.kill) == 0
    wait_for(lambda: not [*servers(tmp_path / "guard")])


@BOTH_WAYS
def test_codex_connects_to_a_remote_server(installed, need, backend, tmp_path, wrapped):
    need("tmux")
    codex = installed(Codex(tmp_path).connect(backend.url), wrapped)
    socket = tmp_path / "s"
    with Terminal(codex, need("codex"), "app-server", "--listen", f"unix://{socket}"):
        wait_for(socket.exists)
        with Terminal(codex, "codex", "--remote", f"unix://{socket}", "Hello.") as tui:
            tui.wait_for("Carrying on.")


@pytest.mark.parametrize("way", ["alone", "wrapped", "switched off"])
def test_codexs_task_outlives_its_terminal_only_in_its_daemon(
    installed, need, backend, tmp_path, way
):
    need("tmux")
    backend.model = keeps_editing
    codex = installed(Codex(tmp_path).connect(backend.url), way != "alone")
    codex.environment |= {"CTXGUARD_ENABLED": "false"} if way == "switched off" else {}
    with ExitStack() as terminal:
        terminal.enter_context(Terminal(codex, "codex", "Edit."))
        assert bool(edits_after(codex, terminal.close)) == (way != "wrapped")
    wait_for(lambda: not [*servers(tmp_path / "guard")])  # So no daemon is tied to a guard.


@BOTH_WAYS
def test_a_session_that_codex_agents_opens_is_guarded(
    installed, need, ctxguard, backend, tmp_path, wrapped
):
    need("tmux")
    codex = installed(Codex(tmp_path).connect(backend.url), wrapped)
    with Terminal(codex, "codex", "agents") as tui:
        tui.press("n", after="GPT-5.5")
        tui.wait_until_still()
        tui.type("Hello there.")
        tui.wait_for("Carrying on.")
        wait_for(lambda: clients_metered(ctxguard) == ["codex"] * wrapped)


@BOTH_WAYS
@pytest.mark.parametrize("call", ["claude -p Inner.", "bash -ic 'claude -p Inner.'"])
def test_an_agent_that_an_agent_starts_is_guarded_and_is_the_right_one(
    installed, ctxguard, backend, tmp_path, wrapped, call
):
    claude = installed(ClaudeCode(tmp_path).connect(backend.url), wrapped)
    (stale := tmp_path / "old/claude").parent.mkdir()
    stale.write_text("#!/bin/sh\necho A stale copy.")
    stale.chmod(0o755)
    claude.environment["PATH"] += f":{stale.parent}"
    outer = runs_once(f"{call} > said </dev/null")
    backend.model = lambda call: outer(call) if "Outer." in call.text else talker(call)
    run = claude.ask("Outer.")
    assert (FINISHED in run.stdout, run.stderr) == (True, "")
    assert (claude.work / "said").read_text() == "Carrying on.\n"
    assert clients_metered(ctxguard) == ["claude-code"] * 2 * wrapped


@BOTH_WAYS
@pytest.mark.parametrize("recognised", [True, False])
def test_pi_is_rescued_whether_or_not_its_requests_are_recognised(
    installed, ctxguard, backend, tmp_path, wrapped, recognised
):
    pi = installed(Pi(tmp_path).connect(backend.url), wrapped)
    if not recognised:  # As after an update.
        settings = json.loads((file := pi.home / ".pi/agent/models.json").read_text())
        settings["providers"]["local"]["headers"] = {"User-Agent": "renamed/2"}
        write_json(file, settings)
    backend.window, backend.model = 20_000, Task([[2000]] * 3 + [[4000] * 8] * 2)
    backend.model.prepare(pi.work)
    run = pi.ask(PROMPT)
    assert (FINISHED in run.stdout, "ctxguard: peak" in run.stderr) == (wrapped, wrapped)
    noted = "pi's latest requests were not recognised" in ctxguard("doctor").stdout
    assert noted == (wrapped and not recognised)


@BOTH_WAYS
def test_aider_stays_guarded_on_a_host_that_it_also_calls_with_requests(
    installed, ctxguard, secure, tmp_path, wrapped
):
    """On OpenRouter it fetches the list of models so. Here its start-up file does the same."""
    backend, trust = secure
    aider = installed(Aider(tmp_path).connect(backend.url), wrapped)
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nif '.cache/aider' in sys.prefix:\n"
        f"    import requests; print('Got', requests.get('{backend.url}/models').status_code)"
    )
    aider.environment |= trust | {"REQUESTS_CA_BUNDLE": trust["SSL_CERT_FILE"]}
    aider.environment["PYTHONPATH"] = str(tmp_path)
    run = aider.ask("Hello.")
    assert "Got 404" in run.stdout and "ctxguard" not in run.stderr
    assert clients_metered(ctxguard) == ["other"] * wrapped


@BOTH_WAYS
def test_a_headless_run_is_given_advice_that_it_can_follow(installed, backend, tmp_path, wrapped):
    backend.window = 272_000
    codex = installed(Codex(tmp_path).connect(backend.url), wrapped)
    run = codex.ask(samples.logs(300_000))
    said = run.stderr[-3000:]
    assert run.returncode == 1 and "/clear" not in said and "/compact" not in said
    assert ("put the text in a file" in said) == wrapped


@BOTH_WAYS
@pytest.mark.parametrize("kind", [ClaudeCode, Codex])
def test_a_host_that_checks_for_bots_is_left_to_the_agent(
    installed, secure, tmp_path, wrapped, kind
):
    backend, trust = secure
    agent = installed(kind(tmp_path).connect(backend.url), wrapped)
    agent.environment["CODEX_CA_CERTIFICATE" if kind is Codex else "NODE_EXTRA_CA_CERTS"] = trust[
        "SSL_CERT_FILE"
    ]
    page = {"text": "<html>Just a moment...</html>", "headers": {"cf-mitigated": "challenge"}}
    challenged = []

    def check_for_bots(request):
        """The first connection stands in for one whose handshake is not the agent's own."""
        challenged[:] = challenged or [request.transport]
        return web.Response(status=403, **page) if request.transport in challenged else None

    backend.gate = check_for_bots if wrapped else backend.gate
    run = agent.ask("Hello.")
    assert run.returncode == 0 and "OK" in run.stdout, run.stderr
    assert ("answered the guard with a bot check" in run.stderr) == wrapped
