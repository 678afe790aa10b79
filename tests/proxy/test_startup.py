import os
import shutil
import subprocess
import sys

import pytest

from rig.caller import Caller
from rig.proxy import ADDON, Proxy, wait_for


def failed_start(confdir, **settings):
    run = subprocess.run(
        Proxy(confdir, **settings).command, capture_output=True, text=True, timeout=60
    )
    assert run.returncode == 1 and "Traceback" not in run.stdout + run.stderr
    return run.stdout + run.stderr


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"hard_pct": 70}, "ctxguard_hard_pct"),
        ({"hard_percent": "high"}, "ctxguard_hard_percent"),
        ({"action": "stop"}, "ctxguard_action"),
        ({"windows": "plenty"}, "ctxguard_windows"),
    ],
)
def test_a_bad_option_stops_start_up(tmp_path, setting, named):
    assert named in failed_start(tmp_path, **setting)


def test_a_bad_file_stops_start_up(tmp_path):
    (tmp_path / "ctxguard.yaml").write_text("hard_precent: 70")
    assert "ctxguard.yaml: unknown setting 'hard_precent'" in failed_start(tmp_path)


def test_options_take_the_forms_that_the_file_does(guard, tmp_path):
    (tmp_path / "guard").mkdir()
    (tmp_path / "guard/config.yaml").write_text("ctxguard_windows: {gpt-5.5: 1k}")
    headers = Caller(guard(soft_percent="2.5%", notice="off").url).say("hi").headers
    assert (headers["x-ctxguard-window"], headers["x-ctxguard-level"]) == ("1000", "soft")


def test_an_option_that_bypasses_the_guard_is_pointed_out(guard):
    proxy = guard("--set", "stream_large_bodies=1k")
    assert Caller(proxy.url).say("say 12 " * 500).status == 200
    assert wait_for(lambda: len(proxy.warnings) == 2)
    assert all("stream_large_bodies" in line for line in proxy.warnings)


def test_a_missing_library_is_named_with_its_remedy():
    code = f"import sys, runpy; sys.modules['zstandard'] = None; runpy.run_path({str(ADDON)!r})"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ctxguard needs zstandard" in error and "pipx inject" in error


def test_a_restart_keeps_threads_and_windows(guard, backend):
    backend.window, backend.overflow = 50_000, "llama.cpp"
    with_memory = guard()
    Caller(with_memory.url).say("word " * 60_000)
    caller = Caller(with_memory.url)
    caller.say("say 36000")
    with_memory.stop()

    caller.url = guard().url + "/v1/responses"
    heard = caller.say("next")
    assert (heard.action, heard.headers["x-ctxguard-window"]) == ("pause", "50000")


def test_reloading_the_script_keeps_threads_sockets_and_options(guard, tmp_path):
    script = shutil.copy(ADDON, tmp_path / "entry.py")
    proxy = guard(scripts=[script], windows="*=10k")
    caller = Caller(proxy.url, websocket=True)
    caller.say("say 7500")
    os.utime(script)
    wait_for(lambda: proxy.log.count(f"Loading script {script}") == 2)
    assert "Paused" in caller.say("next").text
    assert [entry.action for entry in proxy.ledger()] == ["forward", "pause"]
