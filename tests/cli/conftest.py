import subprocess

import pytest

from rig import tls
from rig.backend import Backend
from rig.caller import Caller
from rig.proxy import BIN, bare_environment


@pytest.fixture
def command(tmp_path):
    """The installed command, on the same folder as the `guard` fixture."""
    return [BIN / "ctxguard", "--confdir", tmp_path / "guard"]


@pytest.fixture
def ctxguard(command, tmp_path):
    def run(*arguments, **environ):
        environment = bare_environment(tmp_path, COLUMNS="400", **environ)
        return subprocess.run(
            [*command, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=120,
            cwd=tmp_path,
        )

    return run


@pytest.fixture
def hostile():
    return "<img src=x onerror=alert(1)>[red]\x1b[2J:smile:"


@pytest.fixture
def history(guard, hostile):
    """A thread that gained 10,000 tokens a turn up to 50%, and one with hostile names."""
    proxy = guard(windows="gpt*=100k")
    caller = Caller(proxy.url)
    for _ in range(5):
        caller.say("say 10000")
    Caller(proxy.url, model=hostile).say("hi")
    proxy.stop()
    return caller


@pytest.fixture
def secure(start, tmp_path):
    """A backend behind TLS, and the variable by which its user trusts it."""
    context, ca = tls.server_context(tmp_path)
    return start(Backend(tls=context)), {"SSL_CERT_FILE": str(ca)}
