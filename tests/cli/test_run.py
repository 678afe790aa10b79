import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from context_guard.cli.hosts import Host, exempts, parse_host
from rig import ROOT, tls
from rig.agents import ClaudeCode, Codex, OpenCode
from rig.backend import Backend
from rig.models import FINISHED, PROMPT, Task
from rig.proxy import LOOPBACK_ONLY, Proxy, bare_environment, wait_for
from rig.terminal import Terminal

RUN = "run", "--set", f"scripts={LOOPBACK_ONLY}"
POST = """
import sys, urllib.request
body = b'{"model": "gpt-5.5", "input": "hello"}'
reply = urllib.request.urlopen(sys.argv[1] + "/v1/responses", body)
print(reply.headers["x-ctxguard-level"])
"""


@pytest.fixture
def secure(start, tmp_path):
    """A backend behind TLS, and the variable by which its user trusts it."""
    context, ca = tls.server_context(tmp_path)
    return start(Backend(tls=context)), {"SSL_CERT_FILE": str(ca)}


def guarded_task(agent, prefix, backend, trust, ask):
    backend.model = task = Task([[8000]] * 9)
    task.prepare(agent.work)
    agent.environment |= trust | {"CTXGUARD_WINDOWS": "*=100k", "NO_PROXY": "127.0.0.1"}
    run = ask(PROMPT, prefix=[*prefix, *RUN, "--host", backend.url, "--"])
    assert (run.returncode, task.done, FINISHED in run.stdout) == (0, True, True), run.stderr[-999:]
    assert run.stderr.splitlines()[-1].endswith("interventions: 1 compact")
    assert run.stderr.count("ctxguard") == 1, "its log stays off the terminal"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_guards_codex_over_tls(need, secure, tmp_path, source):
    need("codex")
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "addon", copy / "addon", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", copy], check=True)
        (package,) = (copy / "dist").glob("*.whl")
    else:
        git = [need("git"), "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
            subprocess.run([*git, *arguments], check=True)
        package = f"git+{copy.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run(
        [tmp_path / "venv/bin/pip", "install", "-q", "--no-compile", package], check=True
    )
    shutil.rmtree(copy)

    installed, (backend, trust) = tmp_path / "venv/bin/ctxguard", secure
    codex = Codex(tmp_path).connect(backend.url)
    guarded_task(codex, [installed], backend, trust, codex.exec)
    assert {call.transport for call in backend.calls} == {"websocket"}
    for arguments in (["report"], ["proxy", "-nr", os.devnull]):
        subprocess.run([installed, *arguments], env=codex.environment, cwd=codex.work, check=True)


@pytest.mark.parametrize("name", ["claude", "opencode"])
def test_it_guards_the_other_clients_over_tls(need, command, secure, tmp_path, name):
    need(name)
    backend, trust = secure
    if name == "claude":
        agent = ClaudeCode(tmp_path).connect(backend.url)
    else:
        agent = OpenCode(tmp_path).connect(backend.url, api="chat")
    guarded_task(agent, command, backend, trust, agent.ask)


def test_the_codex_tui_runs_without_its_daemon(need, command, backend, tmp_path):
    need("codex"), need("tmux")
    codex = Codex(tmp_path).connect(backend.url)
    with Terminal(
        codex, *map(str, command), *RUN, "--host", backend.url, "--", codex.executable
    ) as tui:
        tui.wait_for("GPT-5.5")
        tui.type("Hello there.")
        tui.wait_for("Carrying on.")
        lines = [
            p.info["cmdline"] or []
            for p in psutil.process_iter(["cmdline", "cwd"])
            if p.info["cwd"] == str(codex.work)
        ]
        assert any("--no-daemon" in line for line in lines)
        status = [*command, "status", "--json"]
        wait_for(lambda: json.loads(subprocess.check_output(status, env=codex.environment)))


def test_only_named_hosts_are_decrypted(ctxguard, secure):
    backend, trust = secure
    named = ctxguard(
        *RUN, "--host", backend.url, "--", sys.executable, "-c", POST, backend.url, **trust
    )
    assert named.stdout == "ok\n"
    assert (
        named.stderr
        == "ctxguard: peak 5 tokens (0% of 922,000) in 1 request; interventions: none\n"
    )
    other = ctxguard(
        *RUN, "--host", "127.0.0.1:1", sys.executable, "-c", POST, backend.url, **trust
    )
    assert other.stdout == "None\n" and "no model traffic passed" in other.stderr


@pytest.mark.parametrize(("no_proxy", "chained"), [("", True), ("127.0.0.0/8", False)])
def test_it_chains_to_the_users_proxy(ctxguard, secure, start, tmp_path, no_proxy, chained):
    backend, trust = secure
    options = "--proxyauth", "me:p@ss", "--ignore-hosts", ".*"
    company = start(Proxy(tmp_path / "company", None, *options, scripts=[]))
    theirs = {"HTTPS_PROXY": company.url.replace("//", "//me:p%40ss@"), "NO_PROXY": no_proxy}
    run = ctxguard(
        *RUN, "--host", "127.0.0.1", sys.executable, "-c", POST, backend.url, **trust, **theirs
    )
    assert run.stdout == "ok\n", run.stderr
    assert (f"server connect 127.0.0.1:{backend.port}" in company.log) == chained


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["sh", "-c", "exit 7"], 7, "no model traffic"),
        (["sh", "-c", "kill -9 $$"], 137, "no model traffic"),
        (["no-such-agent"], 127, "cannot run no-such-agent"),
        (["--set", "ctxguard_action=stop", "true"], 1, "ctxguard_action"),
        (["--set", "no_such=1", "true"], 1, "unknown option: no_such"),
        (["--host", "a:b", "true"], 1, "--host 'a:b'"),
    ],
)
def test_exit_codes(ctxguard, arguments, code, said):
    run = ctxguard("run", *arguments)
    assert (run.returncode, run.stdout) == (code, "")
    assert said in run.stderr and len(run.stderr.splitlines()) == 1


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_signals_reach_the_child_and_nothing_is_left(command, tmp_path, name):
    script = f"trap 'exit 42' {name}; echo $SSL_CERT_FILE; for i in $(seq 400); do sleep 0.05; done"
    number = signal.Signals[f"SIG{name}"]
    options = {
        "env": bare_environment(tmp_path),
        "stdout": subprocess.PIPE,
        "start_new_session": True,
        # Tests started in the background, or under nohup, have some of these ignored.
        "preexec_fn": lambda: signal.signal(number, signal.SIG_DFL),
    }
    with subprocess.Popen([*command, "run", "sh", "-c", script], text=True, **options) as process:
        bundle = Path(process.stdout.readline().strip())
        assert bundle.exists()
        process.send_signal(number)
        assert process.wait(30) == 42
    assert not bundle.exists()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_under_nohup_the_child_ignores_a_hang_up_too(command, tmp_path):
    arguments = ["nohup", *command, "run", "sh", "-c", "kill -HUP $PPID $$; exit 7"]
    run = subprocess.run(arguments, env=bare_environment(tmp_path), capture_output=True)
    assert run.returncode == 7


@pytest.mark.parametrize(
    ("entry", "covered"),
    [
        ("*", True),
        (".openai.com", True),
        ("API.openai.com:443", True),
        ("penai.com", False),
        ("::1", False),
    ],
)
def test_no_proxy_entries(entry, covered):
    assert exempts(entry, [Host("api.openai.com")]) == covered


@pytest.mark.parametrize("form", ["llm.lan:8000", "http://llm.lan:8000/v1", "https://LLM.lan:8000"])
def test_host_forms(form):
    assert parse_host(form) == Host("llm.lan", 8000)
