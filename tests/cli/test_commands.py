import json
import re
import subprocess
import sys

import psutil
import pytest

from context_guard import __version__
from rig import ROOT, samples
from rig.caller import Caller, tool_step, user
from rig.proxy import bare_environment, wait_for


@pytest.fixture
def yaml_file(tmp_path):
    (tmp_path / "guard").mkdir(exist_ok=True)
    return tmp_path / "guard/ctxguard.yaml"


def test_version_and_help(ctxguard):
    assert ctxguard("--version").stdout == f"ctxguard {__version__}\n"
    help = ctxguard("--help").stdout
    assert all(
        name in help
        for name in ("run", "proxy", "status", "line", "show", "report", "config", "doctor")
    )


def test_proxy_listens_on_loopback_with_the_addon(command, backend, start, tmp_path):
    arguments = "proxy", "-p", "0", "--mode", f"reverse:{backend.url}"
    process = start(subprocess.Popen([*command, *arguments], env=bare_environment(tmp_path)))
    try:
        (listener,) = wait_for(psutil.Process(process.pid).net_connections)
        assert listener.laddr.ip == "127.0.0.1"
        assert Caller(f"http://127.0.0.1:{listener.laddr.port}").say("hi").tokens
    finally:
        process.terminate()


def test_status(ctxguard, history):
    unknown, gauge = json.loads(ctxguard("status", "--json").stdout)
    assert gauge == {
        "thread": history.thread,
        "host": gauge["host"],
        "client": "codex",
        "model": "gpt-5.5",
        "tokens": pytest.approx(50_000, rel=0.01),
        "window": 100_000,
        "window_source": "override",
        "percent": pytest.approx(50, abs=0.5),
        "level": "ok",
        "turns_left": 1,
        "hidden": 0,
        "last_seen": gauge["last_seen"],
        **dict.fromkeys(("folder", "label", "parent")),
    }
    assert (unknown["window"], unknown["percent"], unknown["turns_left"]) == (None, None, None)
    screen = ctxguard("status").stdout
    assert re.search(r"gpt-5.5 +█{7}░{7} 50% +100,000 +1", screen)
    assert "[red]?[2J:smile:" in screen and "\x1b" not in screen


def test_status_watch_follows_a_running_guard(command, guard, tmp_path):
    proxy = guard()
    watch = [*command, "status", "--watch", "--json"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, env=bare_environment(tmp_path)) as process:
        try:
            assert json.loads(process.stdout.readline()) == []
            Caller(proxy.url).say("hi")
            assert wait_for(lambda: json.loads(process.stdout.readline()))[0]["client"] == "codex"
        finally:
            process.terminate()


def test_commands_work_before_anything_is_stored(ctxguard, tmp_path):
    assert "No thread" in ctxguard("status").stdout
    assert ctxguard("report").returncode == ctxguard("config").returncode == 0
    assert not (tmp_path / "guard").exists()


def test_config_shows_where_each_value_came_from(ctxguard, yaml_file):
    yaml_file.write_text("soft_percent: 50%\nwindows: {gpt-5.5: 100k}")
    shown = ctxguard("config", CTXGUARD_ACTION="warn").stdout
    rows = (
        rf"soft_percent +50 +{yaml_file}",
        "hard_percent +69 +default",
        "action +warn +variable CTXGUARD_ACTION",
        "gpt-5.5 +100,000 +override",
        "gpt-6-sol +272,000 +estimate +codex",
    )
    assert [row for row in rows if not re.search(row, shown)] == []


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("", ["set", "hard_percent", "75%"], "hard_percent: 75\n"),
        ("# Mine.\n", ["set", "notice", "off"], "# Mine.\nnotice: false\n"),
        (
            "# Top\r\naction: warn  # why\r\n# End\r\n",
            ["set", "action", "auto"],
            "# Top\r\naction: auto  # why\r\n# End\r\n",
        ),
        ("\ufeffnotice: no\n", ["set", "state", ":memory:"], "notice: no\nstate: ':memory:'\n"),
        (
            "windows:\n  A: 1k  # a\n",
            ["set", "windows", "*b=2k"],
            "windows:\n  A: 1k  # a\n  '*b': 2000\n",
        ),
        (
            "action: warn\n# Kept\nnotice: no\n",
            ["unset", "action"],
            "action:\n# Kept\nnotice: no\n",
        ),
        (
            "models:\n  A*:\n    action: warn  # a\n",
            ["set", "models", "a*:hard_tokens=3k,b:action=auto"],
            "models:\n  A*:\n    action: warn  # a\n    hard_tokens: 3000\n"
            "  b:\n    action: auto\n",
        ),
        ("", ["set", "hard_tokens", "300k"], "hard_tokens: 300000\n"),
        ("hard_percent: high\n", ["set", "hard_percent", "70"], "hard_percent: 70\n"),
        ("action:\xa0warn\n", ["set", "action", "pause"], "action: pause\n"),
    ],
)
def test_config_set_changes_only_what_it_is_asked_to(ctxguard, yaml_file, before, change, after):
    yaml_file.write_bytes(before.encode())
    assert ctxguard("config", *change).returncode == 0
    assert yaml_file.read_bytes().decode().replace("':memory:'", ":memory:") == after.replace(
        "':memory:'", ":memory:"
    )


@pytest.mark.parametrize(
    ("content", "name", "value", "said"),
    [
        ("notice: no\n", "hard_percent", "high", "not a percentage"),
        ("notice: no\n", "hard", "70", "unknown setting 'hard'"),
        ("notice: [\n", "action", "warn", "line 2"),
    ],
)
def test_config_set_refuses_and_leaves_the_file(ctxguard, yaml_file, content, name, value, said):
    yaml_file.write_text(content)
    run = ctxguard("config", "set", name, value)
    assert (run.returncode, yaml_file.read_text()) == (1, content)
    assert said in run.stderr and "Traceback" not in run.stderr


def test_a_running_guard_picks_up_set_and_forget(ctxguard, guard, backend):
    backend.window, backend.overflow = 5000, "llama.cpp"
    url = guard().url
    Caller(url).say("word " * 6000)
    ctxguard("config", "set", "soft_percent", "0")
    assert Caller(url).say("hi").headers["x-ctxguard-level"] == "soft"

    wait_for(lambda: re.search("gpt-5.5 +5,000 +learned", ctxguard("config").stdout))
    assert "Forgot gpt-5.5" in ctxguard("config", "forget", "GPT-5*").stdout
    wait_for(lambda: Caller(url).say("hi").headers["x-ctxguard-window"] == "272000")
    assert ctxguard("config", "forget", "other").returncode == 1


def test_doctor_is_content_with_a_working_set_up(ctxguard, guard):
    proxy = guard()
    run = ctxguard("doctor", HTTPS_PROXY=proxy.url, CODEX_CA_CERTIFICATE=str(proxy.ca))
    assert run.returncode == 0 and "CODEX_CA_CERTIFICATE holds the CA" in run.stdout
    assert "export NODE_EXTRA_CA_CERTS=" in run.stdout


@pytest.mark.parametrize(
    ("file", "content", "remedy"),
    [
        ("ctxguard.yaml", "hard_precent: 70", "did you mean hard_percent"),
        ("ctxguard.yaml", "enabled: no", "Set it to true"),
        ("ctxguard.db", "my notes " * 99, "Move it aside"),
        ("mitmproxy-ca-cert.pem", "not a certificate", "Delete mitmproxy-ca*"),
        ("config.yaml", "stream_large_bodies: 1m", "Unset it"),
        ("config.yaml", "ignore_hosts: [openai]", "hides api.openai.com"),
        ("config.yaml", "websocket: false", "Set websocket=true"),
        (
            "config.yaml",
            "{mode: ['reverse:http://127.0.0.1:1'], allow_hosts: [openai]}",
            "Add your model's host",
        ),
    ],
)
def test_doctor_says_how_to_mend(ctxguard, yaml_file, file, content, remedy):
    yaml_file.with_name(file).write_text(content)
    run = ctxguard("doctor")
    assert run.returncode == 1 and remedy in " ".join(run.stdout.split())


def test_the_demo_climbs_through_every_stage():
    environment = bare_environment("", PYTHONPATH=f"{ROOT / 'scripts'}:{ROOT / 'tests'}")
    output = subprocess.check_output([sys.executable, "-m", "lab.demo"], env=environment, text=True)
    stages = re.findall(r"\d  (ok|soft|hard) +(\w+)", output)
    assert [" ".join(stage) for stage in stages[2:]] == [
        "ok forwarded",
        "soft forwarded",
        "hard pause",
        "hard forwarded",
        "ok forwarded",
        "hard compact",
        "hard forwarded",
        "ok forwarded",
        "ok forwarded",
    ]
    assert "rescued" in output and "rejected 2" in output


def test_forget_brings_back_the_history_of_a_thread_on_a_running_guard(ctxguard, guard, backend):
    backend.window, caller = 20_000, Caller(guard(action="rescue").url, "script")
    caller.send([user("Go."), *tool_step(samples.logs(30_000)), *tool_step("a", "call_2")])
    backend.window = 10**6
    assert "x-ctxguard-shortened" in caller.say("And?").headers
    wait_for(lambda: ctxguard("config", "forget", "*").returncode == 0)
    wait_for(lambda: "x-ctxguard-shortened" not in caller.say("And now?").headers)
    assert "[ctxguard cut" not in backend.calls[-1].text


def test_forget_drops_the_mends_of_a_thread_that_has_met_no_limit(ctxguard, guard, backend):
    caller, (call, _) = Caller(guard(action="rescue").url, "script"), tool_step("never sent")
    caller.send([user("Go."), call, user("Well?")])
    caller.say("And?")
    assert [bool(one.error) for one in backend.calls] == [True, False, False]
    wait_for(lambda: ctxguard("config", "forget", "*").returncode == 0)
    wait_for(lambda: caller.say("And now?") and backend.calls[-2].error)
