import os
import shutil
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from rig import ROOT
from rig.agents import NPM_BIN
from rig.backend import Backend
from rig.canned import Canned
from rig.models import talker
from rig.proxy import Proxy

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=200,
    suppress_health_check=[*HealthCheck],
)
settings.load_profile("seeded")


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
        path = shutil.which(name, path=NPM_BIN if name in ("codex", "claude", "opencode") else None)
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
