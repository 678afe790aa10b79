import os
import shutil
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from rig import ROOT, frameworks
from rig.agents import NPM_BIN
from rig.backend import Backend
from rig.canned import Canned
from rig.models import talker
from rig.proxy import Proxy
from rig.servers import LLAMA_BIN, OLLAMA_BIN

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=200,
    suppress_health_check=[*HealthCheck],
)
settings.load_profile("seeded")

_OF_THE_SYSTEM = (
    "chromium",
    "bash",
    "curl",
    "fish",
    "git",
    "haproxy",
    "nginx",
    "pipx",
    "tmux",
    "zsh",
)
_NEEDS_MORE = {"need", "shared"}
_STARTS_PROCESSES = {"start", "ctxguard", "command"}


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also the slow tests, and real clients")


def pytest_collection_modifyitems(config, items):
    """Unless tests are named, the default is those in this process and the few marked `quick`."""

    def is_quick(test):
        fixtures = set(test.fixturenames)
        wanted = test.get_closest_marker("quick") or not fixtures & _STARTS_PROCESSES
        return wanted and not fixtures & _NEEDS_MORE

    if not config.option.all and config.args_source is not config.ArgsSource.ARGS:
        config.hook.pytest_deselected(items=[test for test in items if not is_quick(test)])
        items[:] = filter(is_quick, items)


@pytest.fixture
def start():
    """Enters a context manager for the rest of the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def backend(start):
    return start(Backend(talker))


@pytest.fixture
def canned(backend):
    backend.handler = Canned()
    return backend.handler


@pytest.fixture
def guard(start, backend, tmp_path):
    """Starts a real mitmdump in front of `backend`."""
    return lambda *args, **options: start(Proxy(tmp_path / "guard", backend.url, *args, **options))


@pytest.fixture
def need():
    """Finds a program. Without it a test skips on a user's machine, and fails in CI."""

    def find(name):
        if name in frameworks.NAMES and frameworks.PYTHON.exists():
            return frameworks.PYTHON
        folders = (
            (NPM_BIN, LLAMA_BIN, OLLAMA_BIN, ROOT / ".cache" / name / "bin")
            if name not in _OF_THE_SYSTEM
            else (os.environ["PATH"],)
        )
        path = shutil.which(name, path=os.pathsep.join(map(str, folders)))
        if not path:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def shared():
    """Recordings and captures that are kept beside the checkout, not in it."""
    if not (ROOT.parent / "shared" / "recorded").is_dir():
        pytest.skip("the recordings are not beside this checkout")
    return ROOT.parent / "shared"


@pytest.fixture
def browser(need, start):
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    chromium = start(sync_playwright()).chromium.launch(
        executable_path=need("chromium"), args=flags
    )
    yield chromium.new_page(viewport={"width": 1280, "height": 800})
    chromium.close()
