"""`line`, `show`, and which thread `status` says is which."""

import json
import re
import sqlite3
import subprocess
import sys

import pytest

from rig import ROOT, samples
from rig.agents import Agent, ClaudeCode, Codex, Copilot, GeminiCli, OpenCode, Pi, QwenCode
from rig.caller import Caller, user
from rig.commands import POST, RUN
from rig.formats import Step
from rig.models import delegator, shell
from rig.proxy import BIN, bare_environment, wait_for
from rig.terminal import Terminal

MCP_SERVER = str(ROOT / "tests/rig/mcp_server.py")


def in_folder(proxy, folder, message):
    caller = Caller(proxy.url)
    caller.send([user(f"<environment_context><cwd>{folder}</cwd>"), user(message)])
    return caller


@pytest.fixture
def line(command, tmp_path):
    def line(*arguments, stdin="", cwd=tmp_path, **environ):
        options = {"input": stdin, "cwd": cwd, "env": bare_environment(tmp_path, **environ)}
        run = subprocess.run(
            [*command, "line", *arguments], capture_output=True, text=True, **options
        )
        return (run.stdout + run.stderr).strip()

    return line


@pytest.mark.quick
def test_line_finds_its_thread(line, guard, tmp_path):
    assert line() == "ctx no request yet"
    (tmp_path / "shop/src").mkdir(parents=True)
    proxy = guard(windows="*=100k")
    shop = in_folder(proxy, tmp_path / "shop", "say 70000")
    shop.say("paused")
    other = in_folder(proxy, "/srv/blog", "say 20000")
    proxy.stop()

    held, calm = "ctx 70% | 70k of 100k | hard | paused just now", "ctx 20% | 20k of 100k | ok"
    assert line(cwd=tmp_path / "shop/src") == line(shop.thread[-8:]) == line("shop") == held
    assert line(stdin=json.dumps({"session_id": other.thread}), cwd=tmp_path / "shop") == calm
    assert line(stdin="not JSON", cwd=tmp_path / "shop") == held
    assert line() == line(stdin='{"session_id": "new"}') == "ctx no request yet"
    assert line("nothing") == "ctxguard: no thread matches 'nothing'"


def test_line_follows_the_settings_and_reads_the_first_format(line, command, tmp_path):
    (tmp_path / "guard").mkdir()
    (tmp_path / "guard/ctxguard.yaml").write_text("state: old.db")
    sqlite3.connect(tmp_path / "guard/old.db").executescript(
        (ROOT / "tests/fixtures/store-1.sql").read_text()
    )
    assert re.fullmatch(r"ctx 100% \| .* \| hard \| cued to compact .*", line())

    loaded = subprocess.run(
        [sys.executable, "-X", "importtime", *command, "line"],
        stdin=subprocess.DEVNULL, capture_output=True, text=True, env=bare_environment(tmp_path),
    )  # fmt: skip
    assert "sqlite3" in loaded.stderr
    assert not re.findall("mitmproxy|pydantic|typer|rich|msgspec", loaded.stderr)


def test_a_run_has_a_label_and_a_line_of_its_own(ctxguard, command, backend, guard):
    in_folder(guard(), "/", "say 20000")
    script = '"$@" >/dev/null; sleep 1.2; "$0" --confdir guard line'
    post = sys.executable, "-c", POST, backend.url
    run = ctxguard(*RUN, "--label", "nightly", "sh", "-c", script, command[0], *post)
    assert re.fullmatch(r"ctx 0% \| \d+ of 922k \| ok\n", run.stdout)
    assert json.loads(ctxguard("status", "--json").stdout)[0]["label"] == "nightly"
    assert "nightly" in ctxguard("status").stdout


@pytest.mark.parametrize("websocket", [False, True])
def test_show_tells_what_fills_a_thread_and_what_was_done(
    ctxguard, guard, backend, hostile, websocket
):
    names = "mcp__github__get_issue", "mcp__github__search", "read", hostile
    tools = [{"type": "function", "name": n, "description": samples.prose(500, n)} for n in names]
    proxy = guard(windows="*=100k")
    caller = Caller(proxy.url, websocket=websocket)
    talk = backend.model
    caller.say("Begin.", tools=tools)
    for name, tokens in ((names[0], 30_000), ("read", 9000), (names[0], 1000)):
        backend.model = lambda call, name=name: Step("", [(name, {"path": "SECRET"})])
        call = caller.say("Go on.", tools=tools).response["output"][-1]
        backend.model = talk
        output = {"type": "function_call_output", "call_id": call["call_id"]}
        caller.send([output | {"output": "SECRET" + samples.logs(tokens, tokens)}], tools=tools)
    caller.say("say 30000", tools=tools)
    caller.say("paused", tools=tools)
    proxy.stop()

    shown = json.loads(ctxguard("show", "--json").stdout)
    sizes = {tool["name"]: (tool["definitions"], tool["output"]) for tool in shown["tools"]}
    assert sizes[names[0]] == pytest.approx((550, 31_000), rel=0.2)
    assert sizes[names[1]][1] == 0 and sizes["read"][1] == pytest.approx(9000, rel=0.1)
    (server,) = shown["mcp_servers"]
    its_tools = [tool for tool in shown["tools"] if tool["name"] in names[:2]]
    columns = "definitions", "arguments", "output", "sent"
    assert server == {"name": "github"} | {key: sum(t[key] for t in its_tools) for key in columns}
    assert [output["tool"] for output in shown["largest_outputs"]] == [names[0], "read", names[0]]
    assert [(e["what"], e["why"]) for e in shown["events"]] == [
        ("paused", "a person has just typed a message")
    ]
    assert shown["peak"] >= shown["tokens"] > 69_000

    text = ctxguard("show", caller.thread).stdout
    assert re.search(r"MCP servers.*\n  github( +[\d,]+){3} +[23]\d,\d+", text)
    assert "[red]?[2J:smile:" in text and "\x1b" not in text
    assert b"SECRET" not in (proxy.confdir / "ctxguard.db").read_bytes()


@pytest.mark.parametrize("kind", [Codex, ClaudeCode, OpenCode, GeminiCli, QwenCode, Copilot, Pi])
def test_each_agent_shows_its_folder_and_its_tools_output(
    need, ctxguard, guard, backend, tmp_path, kind
):
    need(kind.name)
    proxy = guard()
    options = {Codex: {"home_url": backend.url}, OpenCode: {"api": "chat"}}.get(kind, {})
    agent = kind(tmp_path).connect(proxy.url, **options)
    backend.model = lambda call: (
        Step("Done", [shell(call, "seq 500")] * ("499" not in call.text))
        if call.tools
        else Step("A title")
    )
    assert agent.ask("Count.").returncode == 0
    proxy.stop()
    shown = json.loads(ctxguard("show", "work", "--json").stdout)
    tool, _ = shell(next(call for call in backend.calls if call.tools), "")
    assert (shown["folder"], shown["largest_outputs"][0]["tool"]) == (str(agent.work), tool)


@pytest.mark.parametrize("kind", [ClaudeCode, OpenCode])
def test_status_puts_a_subagent_under_its_parent(need, ctxguard, guard, backend, tmp_path, kind):
    need(kind.name)
    backend.model, proxy = delegator, guard()
    kind(tmp_path).connect(proxy.url, **({"api": "chat"} if kind is OpenCode else {})).ask(
        "Delegate."
    )
    in_folder(proxy, "/srv/blog", "hi")

    def all_three():
        found = json.loads(ctxguard("status", "--json").stdout)
        return len(found) == 3 and found

    _, main, subagent = gauges = wait_for(all_three)
    later = Caller(proxy.url)
    later.metadata = {"parent_thread_id": main["thread"], "subagent_kind": "review"}
    later.say("hi")
    proxy.stop()
    assert [gauge["parent"] for gauge in gauges] == [None, None, main["thread"]]
    titles = re.findall(r"^ (work|blog|└ subagent) ", ctxguard("status").stdout, re.MULTILINE)
    assert titles == ["work", "└ subagent", "└ subagent", "blog"] and subagent["folder"]


def test_claude_code_shows_the_line_unless_the_user_has_one(need, command, backend, tmp_path):
    need("claude"), need("tmux")
    claude = ClaudeCode(tmp_path).connect(backend.url)
    claude.environment["ENABLE_TOOL_SEARCH"] = "false"  # Or MCP tools stay out of the context.
    server = {"mcpServers": {"docs": {"command": sys.executable, "args": [MCP_SERVER]}}}
    guarded = *map(str, command), *RUN, claude.executable, "--mcp-config", json.dumps(server)
    with Terminal(claude, *guarded) as tui:
        tui.wait_for("ctx no request yet")
        tui.type("Look around, and say 3000")
        tui.wait_for("k of 200k | ok")
    assert not [*claude.home.glob(".claude/settings*.json")]
    shown = subprocess.check_output([*command, "show", "--json"], env=claude.environment)
    assert [server["name"] for server in json.loads(shown)["mcp_servers"]] == ["docs"]

    own = {"statusLine": {"type": "command", "command": "echo my own line"}}
    (claude.home / ".claude/settings.json").write_text(json.dumps(own))
    with Terminal(claude, *guarded) as tui:
        tui.wait_for("my own line")


def test_the_documented_tmux_line(need, guard, tmp_path):
    need("tmux")
    person = Agent(tmp_path / "a user")
    person.environment["PATH"] += f":{BIN}"
    person.environment["CTXGUARD_STATE"] = str(tmp_path / "guard/ctxguard.db")
    proxy = guard(windows="*=100k")
    in_folder(proxy, person.work, "say 20000")
    in_folder(proxy, "/srv/later", "hi")
    proxy.stop()
    lines = re.findall(r"^set -g .*\n", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)
    (person.home / ".tmux.conf").write_text("".join(lines))
    inner = "tmux", "-S", str(tmp_path / "inner"), "new-session", "sleep 8"
    with Terminal(person, "env", "-u", "TMUX", *inner) as outer:
        outer.wait_for("ctx 20% | 20k of 100k | ok")
