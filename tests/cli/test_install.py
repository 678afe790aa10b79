"""Agents guarded under their own names, in real shells."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from context_guard.clients import PROGRAMS
from rig import ROOT
from rig.agents import NPM_BIN, AppServer, ClaudeCode, Codex, OpenCode
from rig.commands import POST
from rig.models import FINISHED, PROMPT, Task
from rig.proxy import bare_environment, free_port, wait_for

AGENT = '#!/bin/sh\necho "$0|$*|${HTTPS_PROXY:+guarded}"; exit 7\n'


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def real(tmp_path):
    """A `codex` that says how it was started."""
    return script(tmp_path / "real/codex", AGENT)


@pytest.fixture
def wrapper(ctxguard, real, tmp_path):
    ctxguard("install", PATH=f"{real.parent}:/usr/bin:/bin", SHELL="/bin/bash")
    return tmp_path / "guard/bin/codex"


@pytest.fixture
def typed(wrapper, real, tmp_path):
    def run(*words, before=()):
        path = os.pathsep.join(map(str, (wrapper.parent, *before, real.parent, "/usr/bin", "/bin")))
        environment = bare_environment(tmp_path, PATH=path)
        return subprocess.run(words, env=environment, capture_output=True, text=True, timeout=60)

    return run


def test_installed_by_pipx_it_saves_a_task_in_each_shell_and_survives_its_removal(
    need, backend, tmp_path
):
    need("codex"), need("claude")
    codex, claude = Codex(tmp_path).connect(backend.url), ClaudeCode(tmp_path).connect(backend.url)
    environment = codex.environment | claude.environment
    environment["PATH"] = f"{codex.home}/.local/bin:{NPM_BIN}:{environment['PATH']}"
    source = tmp_path / "source"
    shutil.copytree(ROOT / "addon", source / "addon", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    places = {"PIPX_HOME": tmp_path / "pipx", "PIPX_BIN_DIR": codex.home / ".local/bin"}
    places |= {"PIPX_MAN_DIR": tmp_path / "man", "PIPX_DEFAULT_PYTHON": sys.executable}

    def pipx(*arguments):
        subprocess.run([need("pipx"), *arguments], env=os.environ | places, check=True)

    def type_in(shell, line):
        return subprocess.run(
            [need(shell), "-ic", line],
            env=environment | {"SHELL": need(shell)},
            cwd=codex.work,
            input="",
            capture_output=True,
            text=True,
            start_new_session=True,
            timeout=90,
        )

    def finishes(shell, command):
        backend.window, backend.model = 70_000, Task([[2000]] * 3 + [[9000] * 9, [100]])
        backend.most_calls = len(backend.calls) + 30
        backend.model.prepare(codex.work)
        return FINISHED in type_in(shell, f"{command} '{PROMPT}'").stdout and backend.model.done

    pipx("install", "--pip-args=--no-compile", source)
    commands = "codex exec --skip-git-repo-check", "claude --allowedTools=Bash -p"
    assert not any(finishes("bash", command) for command in commands)
    for shell in ("bash", "zsh", "fish"):
        assert "Added a line" in type_in(shell, "ctxguard install").stdout
        assert all(finishes(shell, command) for command in commands), shell

    pipx("uninstall", "mitmproxy-ctxguard")
    alone = type_in("fish", "codex --version")
    assert alone.stdout.startswith("codex-cli") and alone.stderr.count("ctxguard: warning") == 1


@pytest.mark.parametrize("before", [b"", b"a=1\n", b"# caf\xe9\r\nno line break"])
@pytest.mark.parametrize(
    ("shell", "file"),
    [("bash", ".bashrc"), ("zsh", ".zshrc"), ("fish", ".config/fish/config.fish")],
)
def test_uninstall_leaves_every_other_byte(ctxguard, tmp_path, shell, file, before):
    link, target = tmp_path / file, tmp_path / "dotfile"
    target.write_bytes(before)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target)
    assert str(link) in ctxguard("install", "codex", SHELL=shell).stdout
    once = target.read_bytes()
    assert "Nothing needed changing" in ctxguard("install", "codex", SHELL=shell).stdout
    assert target.read_bytes() == once and once.count(b"added by ctxguard") == 1
    (tmp_path / "guard/ctxguard.yaml").touch()
    ctxguard("uninstall", SHELL="/bin/sh")
    assert link.is_symlink() and target.read_bytes() == before
    assert [path.name for path in (tmp_path / "guard").iterdir()] == ["ctxguard.yaml"]


def test_it_prints_the_line_that_it_cannot_write_and_what_a_wrapper_costs(ctxguard, tmp_path):
    (tmp_path / ".zshrc").mkdir()
    said = ctxguard("install", "codex", SHELL="zsh").stdout
    assert f'export PATH={tmp_path}/guard/bin:"$PATH"' in said
    assert "a task ends when its terminal closes" in said and "docs/install.md" in said
    assert "not the name of a command" in ctxguard("install", "../ls").stderr
    assert "'claued' is not on PATH" in ctxguard("install", "claued").stderr


@pytest.mark.quick
def test_install_keeps_a_start_up_file_and_writes_a_wrapper_that_runs(ctxguard, real, tmp_path):
    (tmp_path / ".bashrc").write_text("echo My own line.\n")
    environment = bare_environment(tmp_path, PATH=f"{real.parent}:/usr/bin:/bin")
    ctxguard("install", PATH=environment["PATH"], SHELL="/bin/bash")
    typed = ["bash", "-c", ". ~/.bashrc; codex hi"]
    run = subprocess.run(typed, env=environment, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == (f"My own line.\n{real}|--no-daemon hi|guarded\n", "")


def test_any_command_can_be_installed(ctxguard, typed, real, backend):
    script(real.with_name("my.bot"), f"#!{sys.executable}\n{POST}")
    said = ctxguard("install", "my.bot", PATH=str(real.parent)).stdout
    assert "my.bot is not a known agent, so it gets its first refusal unchanged" in said
    run = typed("my.bot", backend.url)
    assert (run.stdout, run.stderr) == ("ok\n", "")


@pytest.mark.parametrize("source", ["variable", "file"])
def test_a_wrapper_that_is_switched_off_adds_nothing(typed, real, tmp_path, source):
    (tmp_path / "guard/ctxguard.yaml").write_text("enabled: no" if source == "file" else "a: [")
    run = typed("env", *["CTXGUARD_ENABLED=False"] * (source == "variable"), "codex", "hi")
    assert (run.returncode, run.stdout, run.stderr) == (7, f"{real}|hi|\n", "")


@pytest.mark.parametrize(
    ("shell", "definition", "goes_round"),
    [
        ("bash", "alias codex='KEY=secret /opt/codex'", True),
        ("bash", 'codex() { npx @openai/codex "$@"; }', True),
        ("bash", "alias codex='codex --search'", False),
        ("bash", "alias codex=~/guard/bin/codex", False),
        ("zsh", "alias codex=/opt/codex", True),
        ("zsh", 'codex() { command codex --search "$@"; }', False),
        ("fish", "alias codex /opt/codex", True),
        ("fish", "alias codex 'codex --search'", False),
    ],
)
def test_install_and_doctor_name_an_alias_that_goes_round_a_wrapper(
    need, ctxguard, real, tmp_path, shell, definition, goes_round
):
    file = ".config/fish/config.fish" if shell == "fish" else f".{shell}rc"
    script(tmp_path / file, f"echo Welcome.\n{definition}\n")
    own = {"SHELL": need(shell), "PATH": f"{tmp_path}/guard/bin:{real.parent}:/usr/bin:/bin"}
    installed, doctor = ctxguard("install", **own), ctxguard("doctor", **own)
    for said in installed.stdout, doctor.stdout:
        assert ("alias or function named codex" in said) == goes_round and "secret" not in said
    assert doctor.returncode == goes_round


def test_a_login_bash_finds_the_wrapper_first(ctxguard, real, tmp_path):
    (tmp_path / ".profile").write_text(f". ~/.bashrc\nPATH={real.parent}:$PATH\n")
    ctxguard("install", "codex", SHELL="bash")
    found = subprocess.check_output(
        ["bash", "-lc", "type -p codex"], env=bare_environment(tmp_path)
    )
    assert found.decode().strip() == str(tmp_path / "guard/bin/codex")


def test_a_wrapper_finds_the_program_anew_and_adds_nothing_to_stdout(typed, real, tmp_path):
    run = typed("codex", "a  b", "*")
    assert (run.returncode, run.stdout) == (7, f"{real}|--no-daemon a  b *|guarded\n")
    newer = script(tmp_path / "newer/codex", AGENT)
    assert typed("codex", before=[newer.parent]).stdout.startswith(f"{newer}|")
    assert typed("codex", newer, "x").stdout == f"{newer}|--no-daemon x|guarded\n", "as by VS Code"
    real.unlink()
    assert typed("codex").returncode == 127


@pytest.mark.parametrize(
    "shim", ['exec "{wrapper}" "$@"', 'PATH=${{PATH#*shims:}} exec codex "$@"', None]
)
def test_a_wrapper_never_calls_itself(typed, wrapper, real, tmp_path, shim):
    other = tmp_path / "shims/codex"
    if shim:
        script(other, f"#!/bin/sh\n{shim.format(wrapper=wrapper)}\n")
    else:
        other.parent.mkdir()
        other.symlink_to(wrapper)
    run = typed("codex", before=[other.parent])
    assert (run.stdout, run.stderr.count("ctxguard:")) == (f"{real}|--no-daemon|guarded\n", 0)


@pytest.mark.parametrize("words", [["codex"], ["sh", "-c", "codex"]])
def test_run_after_install_starts_one_guard(typed, command, real, backend, words):
    script(real, f"#!{sys.executable}\n{POST.replace('sys.argv[1]', repr(backend.url))}")
    run = typed(*command, "run", "--", *words)
    assert (run.stdout, run.stderr.count("ctxguard:")) == ("ok\n", 1) and "1 request" in run.stderr


@pytest.mark.parametrize("fault", ["settings", "python", "package", "library"])
def test_whatever_is_broken_the_agent_runs_with_one_warning(typed, wrapper, real, tmp_path, fault):
    if fault == "settings":
        (tmp_path / "guard/ctxguard.yaml").write_text("hard_percent: [")
    elif fault == "python":
        wrapper.write_text(wrapper.read_text().replace(sys.executable, "/bin/false"))
    else:
        name = "context_guard" if fault == "package" else "pydantic"
        script(tmp_path / f"broken/{name}.py", "def (")
    run = typed("env", f"PYTHONPATH={tmp_path}/broken", "codex", "hi")
    assert (run.returncode, run.stdout) == (7, f"{real}|hi|\n")
    assert run.stderr.count("\n") == 1 and "running unguarded" in run.stderr


def test_an_errand_gets_no_guard_no_flag_and_no_warning(typed, command, real, tmp_path):
    (tmp_path / "guard/ctxguard.yaml").write_text("hard_percent: [")
    for prefix in ([], [*command, "run", "--"]):
        run = typed(*prefix, "codex", "queue", "hi")
        assert (run.returncode, run.stdout, run.stderr) == (7, f"{real}|queue hi|\n", "")


@pytest.mark.parametrize(
    ("line", "is_errand"),
    [
        ("claude --version", True),
        ("claude mcp list", True),
        ("codex -c a=b login", True),
        ("codex exec --help", True),
        ("codex app-server daemon start", True),
        ("codex --remote=ws://a:1 resume", True),
        ("codex agents", False),
        ("codex app-server", False),
        ("codex exec update", False),
        ("codex exec -- --help", False),
        ("gemini -p mcp", False),
        ("aider -v", False),
        ("claude", False),
    ],
)
def test_what_is_an_errand(line, is_errand):
    name, *arguments = line.split()
    assert PROGRAMS[name].is_errand(arguments) == is_errand


def test_doctor_checks_the_wrappers_place_and_the_agents_own_proxies(
    ctxguard, wrapper, real, tmp_path
):
    def doctor(*folders):
        run = ctxguard("doctor", PATH=os.pathsep.join(map(str, folders)))
        return run.returncode, run.stdout

    code, said = doctor(wrapper.parent, real.parent)
    assert code == 0 and "codex starts behind a guard" in said
    assert "comes before its wrapper" in doctor(real.parent, wrapper.parent)[1]
    assert "is not on PATH, so codex is unguarded" in doctor(real.parent)[1]
    dead = f"127.0.0.1:{free_port()}"
    settings = json.dumps({"env": {"HTTPS_PROXY": f"http://me:secret@{dead}"}})
    script(tmp_path / ".claude/settings.json", settings)
    code, said = doctor(wrapper.parent, real.parent)
    assert code == 1 and f"nothing listens on {dead}" in said and "secret" not in said


@pytest.fixture
def as_an_editor(need, ctxguard, tmp_path):
    """Makes an agent start by its wrapper's path, with neither it nor the wrapper on PATH."""

    def wrap(agent):
        ctxguard("install", agent.name, PATH=str(Path(need(agent.name)).parent))
        agent.executable = str(tmp_path / "guard/bin" / agent.name)
        return agent

    return wrap


def metered(ctxguard):
    return [gauge["client"] for gauge in json.loads(ctxguard("status", "--json").stdout)]


def test_vs_code_starts_claude_code_in_stream_json(as_an_editor, ctxguard, backend, tmp_path):
    claude = as_an_editor(ClaudeCode(tmp_path).connect(backend.url))
    flags = "--output-format", "stream-json", "--verbose", "--input-format", "stream-json"
    message = json.dumps({"type": "user", "message": {"role": "user", "content": "Hello."}})
    run = claude.run(str(NPM_BIN / "claude"), *flags, stdin=f"{message}\n")
    assert [*map(json.loads, run.stdout.splitlines())][-1]["result"] == "Carrying on."
    assert metered(ctxguard) == ["claude-code"]


def test_vs_code_starts_codex_as_an_app_server(as_an_editor, ctxguard, backend, tmp_path):
    with AppServer(as_an_editor(Codex(tmp_path).connect(backend.url))) as editor:
        assert editor.say("Hello.") == "Carrying on."
        wait_for(lambda: metered(ctxguard) == ["codex"])


def test_an_editor_speaks_acp_to_opencode(as_an_editor, ctxguard, backend, tmp_path):
    agent = as_an_editor(OpenCode(tmp_path).connect(backend.url, api="chat"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [agent.executable, "acp"], env=agent.environment, cwd=agent.work, **pipes
    ) as server:

        def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            return next(m for m in map(json.loads, server.stdout) if m.get("id") == method)[
                "result"
            ]

        ask("initialize", protocolVersion=1, clientCapabilities={})
        session = ask("session/new", cwd=str(agent.work), mcpServers=[])["sessionId"]
        prompt = [{"type": "text", "text": "Hello."}]
        assert ask("session/prompt", sessionId=session, prompt=prompt)["stopReason"] == "end_turn"
    assert metered(ctxguard) == ["opencode"]
