"""Under `ctxguard run`, all that a real agent starts works as it does alone."""

import json
import os
import re
import shlex
import signal
import sys

import pytest

from context_guard.cli.run.processes import servers
from rig import tls
from rig.agents import ClaudeCode, Codex, Copilot, GeminiCli, OpenCode, Pi, QwenCode
from rig.backend import Backend
from rig.commands import POST, RUN
from rig.models import FINISHED, PROMPT, Task, runs_once, talker
from rig.proxy import free_port, wait_for
from rig.terminal import Terminal

CHORES = """
curl -s http://localhost:{dead}/; echo "stopped server: $?"
curl -s https://127.0.0.1:{dead}/; echo "stopped TLS server: $?"
{python} private.py; echo "private CA: $?"
SSL_CERT_FILE={model_ca} {python} post.py {model}
env | grep -ci '^https*_proxy='
await='for n in $(seq 600); do [ -e go ] || sleep 0.2; done'
nohup sh -c "$await; {python} private.py && echo worked > job" >/dev/null 2>&1 &
"""
PRIVATE = """
import requests
session = requests.Session()
session.verify = {ca!r}
session.get({url!r})
"""


def connected(kind, directory, backend, trust):
    agent = kind(directory).connect(backend.url, **({"api": "chat"} if kind is OpenCode else {}))
    agent.environment.pop("GEMINI_CLI_NO_RELAUNCH", None)
    variable = "CODEX_CA_CERTIFICATE" if kind is Codex else "NODE_EXTRA_CA_CERTS"
    agent.environment[variable] = trust["SSL_CERT_FILE"]
    return agent


@pytest.mark.parametrize(
    ("kind", "login_shell"),
    [
        *(
            (kind, "bash")
            for kind in (Codex, ClaudeCode, OpenCode, GeminiCli, QwenCode, Copilot, Pi)
        ),
        (ClaudeCode, "zsh"),
    ],
)
def test_the_agent_is_guarded_and_its_tools_are_left_alone(
    need, command, secure, start, tmp_path, kind, login_shell
):
    need(kind.name), need("curl"), need("zsh")
    backend, trust = secure
    agent = connected(kind, tmp_path, backend, trust)
    agent.environment["SHELL"] = f"/bin/{login_shell}"
    context, ca = tls.server_context(agent.work)
    private = start(Backend(tls=context))
    names = {"python": sys.executable, "model": backend.url, "model_ca": trust["SSL_CERT_FILE"]}
    (agent.work / "chores.sh").write_text(CHORES.format(dead=free_port(), **names))
    (agent.work / "private.py").write_text(PRIVATE.format(ca=str(ca), url=private.url))
    (agent.work / "post.py").write_text(POST)
    (agent.home / ".zshenv").write_text("export FROM_ZSHENV=kept")
    backend.model = runs_once("setsid -w sh chores.sh > found 2>&1; echo $FROM_ZSHENV >> found")

    run = agent.ask("Do the chores.", prefix=[*command, *RUN, "--"])
    (agent.work / "go").touch()

    assert (run.returncode, FINISHED in run.stdout) == (0, True), run.stderr[-999:]
    found = ["stopped server: 7", "stopped TLS server: 7", "private CA: 0", "None", "0"]
    assert (agent.work / "found").read_text().splitlines() == [
        *found,
        "kept" * (login_shell == "zsh"),
    ]
    assert re.search(r"\nctxguard: peak .*; did not step in\n\Z", f"\n{run.stderr}")
    assert wait_for((agent.work / "job").exists), "the job outlives the agent, and works"
    wait_for(lambda: not [*servers(tmp_path / "guard")])


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_a_program_that_the_agent_starts_without_a_shell_is_not_metered(
    need, command, secure, backend, tmp_path, scheme
):
    need("claude")
    backend, trust = secure if scheme == "https" else (backend, secure[1])
    claude = connected(ClaudeCode, tmp_path, backend, trust)
    # An MCP server that calls a model, by the proxy that it inherits, as it starts.
    script = (
        f"import os, sys; sys.stdout = open('found', 'w'); print('HTTP_PROXY' in os.environ){POST}"
    )
    server = {"command": sys.executable, "args": ["-c", script, backend.url], "env": trust}
    backend.model = runs_once("until grep -q '[Nk]' found; do sleep 0.1; done")
    config = json.dumps({"mcpServers": {"helper": server}})
    arguments = "-p", "Go.", "--allowedTools", "Bash", "--mcp-config", config
    run = claude.run(*arguments, prefix=[*command, *RUN, "--"])
    assert (claude.work / "found").read_text().split() == ["True", "None"]
    assert "ctxguard: peak" in run.stderr


@pytest.mark.parametrize("source", ["variable", ".claude.json", ".claude/settings.json"])
def test_claude_code_with_auto_compact_off_is_not_cued(need, command, backend, tmp_path, source):
    need("claude")
    claude = ClaudeCode(tmp_path).connect(backend.url)
    if source == "variable":
        claude.environment["DISABLE_AUTO_COMPACT"] = "1"
        backend.window = 60_000  # It is still rescued from a refusal.
    else:
        (file := claude.home / source).parent.mkdir(exist_ok=True)
        before = json.loads(file.read_text()) if file.exists() else {}
        file.write_text(json.dumps(before | {"autoCompactEnabled": False}))
    backend.model = task = Task([[8000]] * 6)
    task.prepare(claude.work)
    run = claude.ask(PROMPT, prefix=[*command, *RUN, "--set", "ctxguard_windows=*=60k", "--"])
    assert (run.returncode, task.done, backend.compactions) == (0, True, []), run.stdout
    assert int(re.search(r"\((\d+)% of", run.stderr)[1]) > 75
    assert ("rescued" in run.stderr) == (source == "variable")


def test_claude_codes_own_settings_may_name_the_model_and_its_ca(need, command, secure, tmp_path):
    need("claude")
    backend, trust = secure
    claude = connected(ClaudeCode, tmp_path, backend, trust)
    moved = {
        name: claude.environment.pop(name) for name in ("ANTHROPIC_BASE_URL", "NODE_EXTRA_CA_CERTS")
    }
    (file := claude.home / ".claude/settings.json").parent.mkdir()
    file.write_text(json.dumps({"env": moved}))
    run = claude.ask("Hello.", prefix=[*command, *RUN, "--"])
    assert (run.returncode, run.stderr[:14]) == (0, "ctxguard: peak"), run.stdout + run.stderr
    assert json.loads(file.read_text()) == {"env": moved}

    file.unlink()
    run = claude.run("-p", "Hi.", "--settings", json.dumps({"env": moved}), prefix=[*command, *RUN])
    assert run.returncode == 0 and "running unguarded: Claude Code's settings" in run.stderr


@pytest.mark.parametrize("kind", [Codex, ClaudeCode])
def test_the_session_goes_on_when_the_guard_is_killed(need, command, secure, tmp_path, kind):
    need(kind.name)
    backend, trust = secure
    agent = connected(kind, tmp_path, backend, trust)
    task, killed = Task([[100]] * 4), []
    task.prepare(agent.work)

    def model(call):
        if "step 2 is done" in call.text and not killed:
            killed.extend(servers(tmp_path / "guard"))
            os.kill(killed[0][0], signal.SIGKILL)
        return task(call)

    backend.model = model
    run = agent.ask(PROMPT, prefix=[*command, *RUN, "--"])
    assert (run.returncode, task.done, len(killed)) == (0, True, 1), run.stderr[-999:]
    assert int(re.search(r"in (\d+) requests", run.stderr)[1]) >= 5, "those before it count too"


def test_claude_codes_background_session_carries_on(need, command, secure, tmp_path):
    need("claude"), need("tmux")
    backend, trust = secure
    backend.model, claude = talker, connected(ClaudeCode, tmp_path, backend, trust)
    guarded = shlex.join(map(str, [*command, *RUN, "--", claude.executable]))
    try:
        with Terminal(claude, "sh", "-c", f"{guarded}; echo back in the shell; sleep 99") as tui:
            tui.wait_for("Claude Code")
            tui.type("Hello there.")
            tui.wait_for("Carrying on.")
            tui.type("/background")
            tui.wait_for("back in the shell")
            assert "the guard stays on port" in tui.screen
            session = re.search(r"claude attach (\w+)", tui.screen)[1]
        with Terminal(claude, claude.executable, "attach", session) as tui:
            tui.wait_for("Carrying on.")
            tui.type("Now say 5")
            tui.wait_for("THE END")
        claude.run("--bg", "A later session, with the codeword OSPREY.")
        wait_for(lambda: any("OSPREY" in call.text for call in backend.calls))
    finally:
        claude.stop_daemons()
    wait_for(lambda: not [*servers(tmp_path / "guard")])
