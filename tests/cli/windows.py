"""The commands on Windows's Python. `scripts/wine` sets that up, and runs this file."""

import json
import os
import subprocess

import pytest

from rig import samples
from rig.caller import Caller, tool_step

FOLDER = f"Z:{os.environ['WINDOWS_PYTHON']}"
PYTHON = f"{FOLDER}/python.exe"
AGENT = """
import os, sys, urllib.error, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/responses"
for _ in range(5):
    try:
        print(urllib.request.urlopen(url, open("body", "rb").read()).status, *sys.argv[1:], sep="|")
        sys.exit(7)
    except urllib.error.HTTPError as error:
        if error.code != 307:
            raise
"""


@pytest.fixture
def wine(tmp_path, secure):
    backend, trust = secure
    backend.window = 20_000
    body = Caller("", "script").body(input=tool_step(samples.logs(30_000)))
    (tmp_path / "body").write_text(json.dumps(body))
    (tmp_path / "real").mkdir()
    (tmp_path / "real/agent.py").write_text(AGENT)
    (tmp_path / "real/aider.cmd").write_text(f'@"{PYTHON}" "%~dp0agent.py" %*\r\n')
    own = {name: os.environ[name] for name in ("PATH", "WINEPREFIX", "WINEDEBUG")}
    own |= {"HOME": str(tmp_path), "LANG": "C.UTF-8", "OPENAI_BASE_URL": f"{backend.url}/v1"}
    own |= {"SSL_CERT_FILE": f"Z:{trust['SSL_CERT_FILE']}"}
    own["WINEPATH"] = f"{FOLDER};{FOLDER}/Library/bin;Z:{tmp_path}/real".replace("/", "\\")

    def run(*words, stdin=""):
        command, pipes = ["wine", *words], {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, env=own, cwd=tmp_path, input=stdin.encode(), **pipes)
        return done.returncode, done.stdout.decode(errors="replace")

    return run


@pytest.fixture
def ctxguard(wine):
    command = (
        PYTHON,
        "-m",
        "context_guard.cli.main",
        "--confdir",
        "my gu\N{LATIN SMALL LETTER A WITH ACUTE}rd",
    )
    return lambda *words, **options: wine(*command, *words, **options)


def test_a_rescue_under_run_and_the_commands_that_tell_of_it(ctxguard):
    code, said = ctxguard("run", "--", "aider", "a b")
    assert code == 7 and "200|a b" in said and "cut the middle of `read`" in said, said
    code, said = ctxguard("status")
    assert code == 0 and "gpt-5.5" in said, said
    code, said = ctxguard("show")
    assert code == 0 and "cut the middle of `read`" in said, said
    thread = json.loads(ctxguard("status", "--json")[1])[0]["thread"]
    assert "%" in ctxguard("line", stdin=json.dumps({"session_id": thread}))[1]
    assert "no request yet" in ctxguard("line", stdin='{"session_id": "another"}')[1]
    for words in (["report"], ["config", "set", "hard_percent", "75"], ["config"], ["doctor"]):
        code, said = ctxguard(*words)
        assert code == 0, said
    assert ctxguard("proxy", "-nr", "nul")[0] == 0
    assert ctxguard("run", "no-such-agent")[0] == 127


def test_a_wrapper_guards_its_agent_and_uninstall_restores_the_path(ctxguard, wine, tmp_path):
    def stored_path():
        return wine("reg", "query", "HKCU\\Environment", "/v", "Path")[1]

    code, said = ctxguard("install")
    own = f"{tmp_path.parent.name}\\{tmp_path.name}"
    assert code == 0 and own in stored_path(), said
    (wrapper,) = tmp_path.glob("my*/bin/aider.cmd")
    code, said = wine("cmd", "/c", f"Z:{wrapper}".replace("/", "\\"), "hello")
    assert code == 7 and "200|hello" in said and "rescued" in said, said
    assert ctxguard("uninstall")[0] == 0
    assert own not in stored_path() and not wrapper.exists()
