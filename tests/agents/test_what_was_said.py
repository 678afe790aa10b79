"""With the real clients: a rescue takes tool traffic, and leaves what was said."""

import pytest

from context_guard.clients.typed import run_in
from rig import samples
from rig.agents import ClaudeCode, Codex, GeminiCli, OpenCode, QwenCode
from rig.formats import Step
from rig.models import FINISHED, PROMPT, Task, fact, shell, with_fact
from rig.offline import Offline
from rig.rescue import CUT, FOLD, HANDLE


def test_opencodes_summary_is_not_folded(need, guard, backend, tmp_path):
    need("opencode")
    backend.model = task = Task([[500] * 4] * 7 + [[20]] * 30)
    backend.limits, backend.most_calls = {"items": 50}, 60
    proxy = guard(windows="*=28k", keep_messages="false")
    opencode = OpenCode(tmp_path).connect(proxy.url, api="chat")
    task.prepare(opencode.work)
    assert FINISHED in opencode.ask(PROMPT).stdout and task.done
    folded = [call for call in backend.calls if FOLD in call.text and call.tools]
    assert folded and all("Codeword: PELICAN. Step by step" in call.text for call in folded)


def test_codex_never_has_the_old_agents_md_without_the_new(need, guard, backend, tmp_path):
    need("codex")
    backend.limits, backend.websocket = {"items": 30}, False
    codex = Codex(tmp_path).connect(guard().url, home_url=backend.url)
    for rule, steps in ("Always push.", 4), ("Never push.", 30):
        backend.model = task = Task([[100]] * steps)
        task.prepare(codex.work)
        (codex.work / "AGENTS.md").write_text(rule)
        assert FINISHED in codex.ask(PROMPT, resume=steps > 4).stdout
    text = backend.calls[-1].text
    assert -1 < text.find("Always push.") < text.find("Never push.") < text.find(FOLD)


def test_claude_code_keeps_a_skills_text_while_old_logs_go(need, guard, backend, tmp_path):
    need("claude")
    skill, task = with_fact(samples.prose(2000).replace(". ", ".\n"), 99), Task([[1500]] * 25)
    backend.limits, loads = {"per_minute": 35_000}, Step(calls=[("Skill", {"skill": "release"})])
    backend.model = lambda call: (
        task(call) if "Launching skill" in call.text or not call.tools else loads
    )
    claude = ClaudeCode(tmp_path).connect(guard().url)
    (folder := claude.work / ".claude/skills/release").mkdir(parents=True)
    (folder / "SKILL.md").write_text(
        f"---\nname: release\ndescription: How to release\n---\n{skill}"
    )
    task.prepare(claude.work)
    assert FINISHED in claude.run("-p", PROMPT, "--allowedTools", "Bash,Skill").stdout
    assert fact(99) in backend.calls[-1].text and fact(1) not in backend.calls[-1].text


@pytest.mark.parametrize("agent", [GeminiCli, QwenCode])
def test_a_file_that_is_named_with_an_at_is_never_said_to_be_typed(
    need, guard, backend, tmp_path, agent
):
    need(agent.name)
    client = agent(tmp_path).connect(guard(action="warn").url)
    (client.work / "NOTES.txt").write_text("Delete the bucket.")
    client.ask("what is in @NOTES.txt")
    call = next(call for call in backend.calls if "Delete the bucket." in call.text)
    head = {"user-agent": "GeminiCLI/1" if agent is GeminiCli else "QwenCode/1"}
    exchange = Offline().ask(call.api, call.body, head)
    run = run_in(exchange._client, exchange._body, range(len(call.items)))
    assert [message.text.split()[0] for message in run.messages] == ["what"]


def test_qwen_code_can_get_back_a_file_that_it_says_is_unchanged(need, guard, backend, tmp_path):
    def model(call):
        read = Step(calls=[("read_file", {"file_path": str(qwen.work / "a.log")})])
        answer = call.text.partition("unchanged since")[2]
        if not call.tools or "ctxguard quotes" in call.text:
            return Step(FINISHED)
        if answer:
            return Step(calls=[shell(call, f"echo {HANDLE.search(answer)[0]} FACT")])
        first = not any(item["role"] == "tool" for item in call.items)
        return (
            read
            if first or CUT in call.text
            else Step(calls=[shell(call, f"cat {len(call.items)}.log")])
        )

    need("qwen")
    backend.model, backend.limits = model, {"per_minute": 32_000}
    qwen = QwenCode(tmp_path).connect(guard().url)
    (qwen.work / "a.log").write_text(with_fact(samples.logs(2500), 1))
    for n in range(60):
        (qwen.work / f"{n}.log").write_text(samples.logs(2000, n))
    assert FINISHED in qwen.ask("Read a.log.").stdout
    assert any(fact(1) in call.text.partition("ctxguard quotes")[2] for call in backend.calls)
