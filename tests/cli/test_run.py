import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from context_guard.cli.run.hosts import Host, exempts, parse_host
from context_guard.cli.run.processes import Dependants, servers
from context_guard.cli.run.tally import Tally
from context_guard.cli.run.way_out import WayOut
from context_guard.clients import PROGRAMS
from rig import ROOT
from rig.agents import ClaudeCode, Codex, OpenCode
from rig.commands import POST, RUN
from rig.ledger import entry
from rig.models import FINISHED, PROMPT, Task
from rig.proxy import BIN, Proxy, bare_environment, free_port, wait_for
from rig.terminal import Terminal


def guarded_task(agent, prefix, backend, trust, ask):
    backend.model = task = Task([[8000]] * 9)
    task.prepare(agent.work)
    agent.environment |= trust | {"CTXGUARD_WINDOWS": "*=100k", "NO_PROXY": "127.0.0.1"}
    run = ask(PROMPT, prefix=[*prefix, *RUN, "--"])
    assert (run.returncode, task.done, FINISHED in run.stdout) == (0, True, True), run.stderr[-999:]
    assert run.stderr.splitlines()[-1].endswith("; had the agent compact once")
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
    assert named.stderr == "ctxguard: peak 7 tokens (0% of 922,000) in 1 request; did not step in\n"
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
        (["sh", "-c", "exit 7", b"not UTF-8: \xff"], 7, "no model traffic"),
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


def test_a_dead_server_does_not_look_alive(ctxguard):
    ask = f"import urllib.request; urllib.request.urlopen('http://localhost:{free_port()}/')"
    assert "RemoteDisconnected" in ctxguard(*RUN, sys.executable, "-c", ask).stderr


def test_any_command_keeps_the_documented_variables_and_its_base_url_is_guarded(ctxguard, secure):
    backend, trust = secure
    environ = trust | {"OPENAI_BASE_URL": backend.url, "NO_PROXY": "127.0.0.1,example.com"}
    assert ctxguard(*RUN, sys.executable, "-c", POST, backend.url, **environ).stdout == "ok\n"
    seen = dict(
        line.split("=", 1) for line in ctxguard("run", "env", **environ).stdout.splitlines()
    )
    bundles = "CODEX_CA_CERTIFICATE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"
    assert {Path(seen[name]).name for name in bundles} == {"bundle.pem"}
    assert seen["HTTPS_PROXY"] == seen["HTTP_PROXY"] == seen["https_proxy"] == seen["http_proxy"]
    assert seen["NO_PROXY"] == "example.com"


def test_the_guard_stays_for_a_job_that_outlives_the_command(ctxguard, secure, tmp_path):
    backend, trust = secure
    os.mkfifo(tmp_path / "go")
    job = 'read word < go; exec "$@" > answer'
    start = f'nohup sh -c {shlex.quote(job)} job "$@" >/dev/null 2>&1 & echo $SSL_CERT_FILE'
    post = sys.executable, "-c", POST, backend.url
    run = ctxguard(*RUN, "--host", backend.url, "sh", "-c", start, "sh", *post, **trust)
    try:
        port = re.search(r"ctxguard: the guard stays on port (\d+) .* sh \(pid", run.stderr)[1]
        assert f"is on port {port}, used by sh" in ctxguard("doctor").stdout
    finally:
        (tmp_path / "go").write_text("go\n")
    wait_for(lambda: not [*servers(tmp_path / "guard")])
    assert (tmp_path / "answer").read_text() == "ok\n"
    assert not Path(run.stdout.strip()).parent.exists()


@pytest.mark.parametrize("by", ["the system", "the guard"])
def test_the_command_dies_with_run_and_its_background_job_keeps_the_guard(
    ctxguard, backend, tmp_path, by
):
    untied = ["setpriv", "--pdeathsig", "clear"] * (by == "the guard")  # As on macOS.
    job = '{ while kill -0 $$ && ! grep -q zombie /proc/$$/status; do sleep 0.1; done; "$@"; } &'
    # The guard learns the command's id just after its start, so the command first makes a request.
    begin = 'echo $SSL_CERT_FILE; "$@" >/dev/null'
    script = f"{begin}; {job} kill -9 $PPID; sleep 20 >&- 2>&-; echo It went on."
    run = ctxguard(*RUN, *untied, "sh", "-c", script, "sh", sys.executable, "-c", POST, backend.url)
    bundle, level = run.stdout.split()
    assert level == "ok"
    wait_for(lambda: not Path(bundle).exists() and not [*servers(tmp_path / "guard")], 60)


@pytest.mark.parametrize("source", ["file", "variable", "option"])
def test_the_hosts_setting_names_more_hosts_to_decrypt(ctxguard, secure, source):
    (backend, environ), options = secure, []
    named = f"llm.lan, {backend.url}"
    if source == "file":
        assert f"hosts is now {named}" in ctxguard("config", "set", "hosts", named).stdout
    environ |= {"CTXGUARD_HOSTS": named} if source == "variable" else {}
    options += ["--set", f"ctxguard_hosts={backend.url}"] * (source == "option")
    run = ctxguard(*RUN, *options, sys.executable, "-c", POST, backend.url, **environ)
    assert run.stdout == "ok\n", run.stderr


def test_eight_first_runs_share_one_ca(ctxguard, secure):
    backend, trust = secure
    arguments = *RUN, "--host", backend.url, sys.executable, "-c", POST, backend.url
    with ThreadPoolExecutor(8) as pool:
        runs = pool.map(lambda _: ctxguard(*arguments, **trust), range(8))
    assert [run.stdout for run in runs] == ["ok\n"] * 8


def test_it_guards_where_home_cannot_be_written(secure):
    backend, trust = secure
    arguments = *RUN, "--host", backend.url, sys.executable, "-c", POST + "exit(7)", backend.url
    environment = bare_environment("/proc/self", **trust)  # Read-only even for root.
    run = subprocess.run([BIN / "ctxguard", *arguments], env=environment, capture_output=True)
    assert (run.returncode, run.stdout) == (7, b"ok\n")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- >&- 2>&-"])
def test_the_exit_code_survives_a_broken_stderr(command, tmp_path, redirection):
    run = ["sh", "-c", f'exec "$@" {redirection}', "sh", *command, "run", "sh", "-c", "exit 7"]
    assert subprocess.run(run, env=bare_environment(tmp_path)).returncode == 7


def test_the_command_runs_unguarded_if_the_guard_cannot_start(ctxguard, tmp_path):
    (tmp_path / "guard").mkdir()
    (tmp_path / "guard/mitmproxy-ca.pem").write_text("Not a key.")
    run = ctxguard("run", "sh", "-c", 'echo "[$HTTPS_PROXY]"; exit 7')
    assert (run.returncode, run.stdout) == (7, "[]\n") and "running unguarded" in run.stderr


@pytest.mark.parametrize("harm", ["a typo", "no confdir"])
def test_a_guard_that_is_killed_comes_back_with_its_settings_and_its_ca(
    command, ctxguard, secure, tmp_path, harm
):
    (backend, trust), confdir = secure, tmp_path / "guard"
    confdir.mkdir()
    (confdir / "ctxguard.yaml").write_text("windows: {gpt*: 50k}")
    twice, post = 'for n in 1 2; do read word; "$@"; done', POST.replace("level", "window")
    arguments = *command, *RUN, "sh", "-c", twice, "sh", sys.executable, "-c", post, backend.url
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = bare_environment(tmp_path, OPENAI_BASE_URL=backend.url, **trust)
    with subprocess.Popen(arguments, env=environment, text=True, **pipes) as run:
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "50000\n"
        # A reply's headers arrive before the guard has counted its request.
        wait_for(lambda: json.loads(ctxguard("status", "--json").stdout or "[]"))
        if harm == "a typo":
            (confdir / "ctxguard.yaml").write_text("hard_percent: [")
        else:
            shutil.rmtree(confdir)
        ((pid, port),) = servers(confdir)
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: [*servers(confdir)] not in ([], [(pid, port)]))
        printed, said = run.communicate("\n", 60)
    assert (printed, run.returncode) == ("50000\n", 0) and "in 2 requests" in said
    assert ("The last good settings stayed" in said) == (harm == "a typo")


def test_the_command_starts_before_its_guard_is_ready_and_no_row_is_lost(ctxguard, backend):
    ctxguard("run", "true")  # The first run makes the CA.
    run = ctxguard("run", sys.executable, "-c", POST, backend.url)
    assert run.stdout == "ok\n" and json.loads(ctxguard("show", "--json").stdout)["requests"] == 1


@pytest.mark.parametrize("route", ["plain", "tls", "tls by a proxy"])
def test_a_tunnel_serves_the_port_of_a_guard_that_fails_after_the_command_started(
    ctxguard, backend, secure, start, tmp_path, route
):
    ctxguard("run", "true")
    (tmp_path / "guard/mitmproxy-ca.pem").write_text("Not a key.")
    url, environ = (backend.url, {}) if route == "plain" else (secure[0].url, secure[1])
    if "proxy" in route:
        options = "--proxyauth", "me:pass", "--ignore-hosts", ".*"
        company = start(Proxy(tmp_path / "company", None, *options, scripts=[]))
        environ |= {"HTTPS_PROXY": company.url.replace("//", "//me:pass@")}
    run = ctxguard("run", "--host", url, sys.executable, "-c", POST, url, **environ)
    assert (run.returncode, run.stdout) == (0, "None\n")
    assert "could not start" in run.stderr and "passed unguarded" in run.stderr
    assert "proxy" not in route or "server connect" in company.log


def test_the_systems_proxy_is_the_way_out_unless_a_variable_names_one(monkeypatch):
    monkeypatch.setattr("urllib.request.getproxies", lambda: {"https": "http://system.test:1"})
    monkeypatch.setattr("urllib.request.proxy_bypass", "inside.test".__eq__)
    way, hosts = WayOut({}), ("api.test", "inside.test", "127.0.0.1")
    assert (way.url.hostname, *map(way.is_direct, hosts)) == ("system.test", False, True, True)
    assert WayOut({"HTTPS_PROXY": "own.test:1"}).url.hostname == "own.test"


def test_a_job_that_hides_its_environment_is_a_tool_and_keeps_the_guard(monkeypatch, start):
    monkeypatch.setattr("context_guard.cli.system.HIDES_ENVIRONMENTS", True)
    listener = start(socket.create_server(("127.0.0.1", 0)))
    port = listener.getsockname()[1]
    job = f"import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)"
    script = 'env -i "$@" & read word'
    shell = subprocess.Popen(
        ["sh", "-c", script, "sh", sys.executable, "-c", job], stdin=subprocess.PIPE
    )
    dependants = Dependants(port)
    dependants.follow(shell.pid)
    connection, (_, its_port) = listener.accept()
    with connection:
        assert dependants.is_tool_at(its_port, PROGRAMS["claude"])
        shell.communicate(b"\n")
        assert [name[:6] for name in dependants.names()] == ["python"]
    wait_for(lambda: not dependants.names())


def test_a_server_that_the_guard_cannot_verify_is_left_to_the_command(ctxguard, secure):
    backend, trust = secure
    fetch = "curl", "-s", "--cacert", trust["SSL_CERT_FILE"], "--capath", "/nowhere", backend.url
    twice = 'curl -s --cacert "$SSL_CERT_FILE" "$0"; "$@"'
    run = ctxguard(*RUN, "--host", backend.url, "sh", "-c", twice, backend.url, *fetch)
    assert run.stdout.count("not found") == 1 and "127.0.0.1 was left unguarded" in run.stderr


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        (["turn compact held", "turn forward ok"], "asked for a compaction that did not come"),
        (
            ["turn compact held", "compaction forward failed"],
            "asked for a compaction that did not come",
        ),
        (["turn reword overflow", *["compaction forward ok"] * 2], "had the agent compact once"),
        (["turn pause held", "compaction forward ok", "turn pause held"], "paused twice"),
        (["turn retry overflow", "turn fit ok"], "rescued a request by shortening it once"),
    ],
)
def test_the_exit_line_counts_what_happened(steps, said):
    tally = Tally()
    for kind, action, outcome in map(str.split, steps):
        tally.count(entry(kind=kind, action=action, outcome=outcome))
    assert str(tally).endswith(f" requests; {said}")
