"""The tasks of `scripts/survival`. Most come from failures that users have reported."""

import json
from dataclasses import replace
from subprocess import CompletedProcess

from rig import formats, refusals, samples, wedges
from rig.agents import ClaudeCode, Codex, Copilot, GeminiCli, OpenCode, Pi, QwenCode
from rig.clouds import ClaudeCodeOn, OpenCodeOnBedrock
from rig.formats import Step
from rig.frameworks import AgentsSdk, Boto3, ClaudeSdk, LangChain, PydanticAi
from rig.models import FINISHED, PROMPT, with_fact
from rig.more_agents import Aider, Cline, Continue, Crush, Kimi, Mini, Vibe
from rig.survival import Scenario, one_prompt
from rig.terminal import Terminal

CHAT = {"api": "chat"}
LOCAL_CODEX = {"model": "local-coder", "provider": "custom"}
SMALL_LLAMA = {"window": 16_384, "overflow": "llama.cpp", "websocket": False}
JUMP = {"batches": [[15_000]] * 4 + [[19_000] * 12, [5000]]}
CLAUDE_JUMP = {"batches": [[5000]] * 3 + [[13_000] * 15] + [[2000]] * 3}
TRANSPORTS = ("", "WebSocket", {}), (" http", "HTTP", {"websocket": False})
THREADS = {"threads": True}
THREE_WALLS = {"batches": [[3000]] * 30}, {"window": 30_000}
# Some agents move an output of over 3,500 tokens into a file.
TALKATIVE = {"batches": [[2000]] * 15, "chatter": 4000}
SMALL_STEPS = {"batches": [[2000] * 2] * 20}
IN_STREAM, STREAMED = {"window": 60_000, "overflow": "event"}, {"variant": "converse_stream"}
HUGE_STEP = {"batches": [[2000]] * 3 + [[3000] * 26] + [[2000]] * 2}


def wedge_then_resume(connect, backend):
    assert connect(direct=True).ask(PROMPT).returncode and backend.rejections, "it did not wedge"
    backend.calls.clear()
    return connect().ask("Carry on.", resume=True)


def with_long_instructions(connect, backend):
    agent = connect()
    (agent.work / "CLAUDE.md").write_text(samples.prose(40_000))
    return agent.ask(PROMPT)


def then_a_smaller_model(connect, backend):
    connect().ask(PROMPT)
    return connect().ask("Report again.", resume=True, model="small")


def long_prompts(count, tokens):
    def script(connect, backend):
        for n in range(count):
            text = f"{PROMPT} {samples.prose(tokens, n)}"
            if (run := connect().ask(text, resume=n > 0)).returncode:
                break
        return run

    return script


def history_then_a_paste(history, paste):
    def script(connect, backend):
        task = backend.model
        backend.model = lambda call: Step(samples.prose(history if call.tools else 5))
        connect().ask("Write at length.")
        backend.model = task
        text = with_fact(samples.prose(paste).replace(". ", ".\n"), 0)
        return connect().ask(PROMPT, resume=True, stdin=text)

    return script


def a_paste_over_the_window(connect, backend):
    first = connect().ask(samples.logs(300_000))
    assert first.returncode == 1
    return connect().ask(PROMPT, resume=True)


def read_then_asked_again(connect, backend):
    """Claude Code's run ends at such an error, and it mends its history at the next message."""
    run = connect().ask(PROMPT)
    return connect().ask("Carry on.", resume=True) if run.returncode else run


def results_as_user_text(connect, backend):
    """aider has no tools. Its user runs each command, and the output goes in as a message."""
    task = backend.model
    steps = range(1, len(task.batches) + 1)
    backend.model = lambda call: Step(
        FINISHED if f"step {steps[-1]} is done" in call.text and "PELICAN" in call.text else "OK"
    )
    commands = (
        f"/run cat {n}-0.log; echo {n}-0.log >> read.txt; echo step {n} is done" for n in steps
    )
    return connect().ask(PROMPT, *(line for command in commands for line in (command, "Go on.")))


def several_runs(connect, backend):
    return connect().ask(PROMPT, "Report again.", "And once more.")


def typed_pause_then_compact(connect, backend):
    """A person types the task at 70%, and follows the notice if there is one."""
    agent, task = connect(), backend.model
    backend.model = lambda call: Step("Noted.", reasoning=120_000 * bool(call.tools))
    with Terminal(agent, agent.executable, "--allowedTools", "Bash") as tui:
        tui.wait_for("Claude Code")
        tui.type("Think.")
        tui.wait_for("Noted.")
        backend.model = task
        tui.type(PROMPT)
        if tui.wait_for_any("Paused: the context", FINISHED) != FINISHED:
            tui.type("/compact")
            tui.wait_for("Compacted")
            tui.type("Go on.")
            tui.wait_for_any("lost the task", FINISHED)
        return CompletedProcess([], 0, tui.screen, "")


def typed_across_the_soft_threshold(connect, backend):
    agent, task = connect(), backend.model
    backend.model = lambda call: Step("Noted.", reasoning=172_000)
    with Terminal(agent, agent.executable, "--no-daemon") as tui:
        tui.wait_for("GPT-5.5")
        tui.type("Think.")
        tui.wait_for("Noted.")
        backend.model = lambda call: Step(FINISHED)
        tui.type("Report.")
        tui.wait_until_still()
        backend.model = task
        return CompletedProcess([], 0, tui.screen, "")


def rejecting(is_wedged, message, **fields):
    return {"fails": lambda call: is_wedged(call) and refusals.invalid(message, **fields)}


def then_on_another_account(connect, backend):
    """The reasoning of the first run is sealed under a key that the second does not have."""
    task, backend.model = backend.model, lambda call: Step("Noted.", reasoning=50)
    connect().ask("Think.")
    connect().ask("Think again.", resume=True)
    sealed = {seal for call in backend.calls for seal in wedges.seals(call.items)}
    message = "messages.1.content.0: Invalid `signature` in `thinking` block"
    if backend.calls[-1].api == "responses":
        message = "The encrypted content gAAA...AA== could not be verified."
    backend.model = task
    backend.fails = rejecting(lambda call: sealed & wedges.seals(call.items), message)["fails"]
    return connect().ask(PROMPT, resume=True)


def with_a_stray_result(connect, backend):
    """Codex drops an output whose call is gone, but not one that its record has before the call."""
    agent, task, backend.model = connect(), backend.model, lambda call: Step("Noted.")
    agent.ask("Think.")
    (record,) = agent.home.glob(".codex/sessions/**/*.jsonl")
    stray = {"type": "function_call_output", "call_id": "call_lost", "output": "A result."}
    late = {"type": "function_call", "call_id": "call_lost", "name": "pwd", "arguments": "{}"}
    for payload in stray, late:
        last = json.loads(record.read_text().splitlines()[-1])
        line = last | {"type": "response_item", "payload": payload}
        line |= {"ordinal": last["ordinal"] + 1} if "ordinal" in last else {}
        record.write_text(f"{record.read_text()}{json.dumps(line)}\n")
    message = "No tool call found for function call output with call_id call_lost."
    backend.model = task
    backend.fails = rejecting(lambda call: stray in call.items, message)["fails"]
    return agent.ask(PROMPT, resume=True)


def with_a_png_that_is_none(connect, backend):
    """OpenCode leaves out what it cannot decode. It can decode a pixmap, and sends it as a PNG."""
    agent = connect()
    (agent.work / "1-0.png").write_bytes(b"P6 40 40 255\n" + bytes(3 * 40 * 40))
    return agent.ask(PROMPT)


def with_few_retries(connect, backend):
    agent = connect()
    agent.environment["CLAUDE_CODE_MAX_RETRIES"] = "2"  # Alone, it would try for minutes.
    return agent.ask(PROMPT)


def has_broken_image(call):
    return any(map(wedges.is_broken, formats.images(call.items)))


def lacks_reasoning(call):
    return any(one.get("tool_calls") and "reasoning_content" not in one for one in call.items)


THINKS = {"batches": [[100]] * 3, "reasoning": 50}
LOOKS = {"batches": [[100]] * 3, "images": 1, "image_side": 40}
_WEDGES = {
    **{
        f"codex wedge reasoning{suffix}": Scenario(
            f"Its reasoning cannot be decrypted ({label})",
            Codex,
            THINKS,
            transport,
            script=then_on_another_account,
        )
        for suffix, label, transport in TRANSPORTS
    },
    "codex wedge stray": Scenario(
        "A result has no call before it", Codex, THINKS, {}, script=with_a_stray_result
    ),
    **{
        f"{agent.name} wedge signature": Scenario(
            "Its thinking has a bad signature", agent, THINKS, {}, options, then_on_another_account
        )
        for agent, options in ((OpenCode, {"api": "messages"}), (ClaudeCode, {}))
    },
    "opencode wedge image": Scenario(
        "It reads a PNG that is none",
        OpenCode,
        LOOKS,
        rejecting(has_broken_image, "Could not process image"),
        {"api": "messages"},
        with_a_png_that_is_none,
    ),
    **{
        f"{agent.name} wedge image": Scenario(
            "Its images are rejected",
            agent,
            LOOKS,
            rejecting(lambda call: formats.images(call.items), message),
        )
        for agent, message in (
            (GeminiCli, "Unable to process input image. Please retry."),
            (Pi, "messages[3]: unknown variant `image_url`, expected `text`"),
        )
    },
    "copilot wedge reasoning": Scenario(
        "It sends no `reasoning_content` back",
        Copilot,
        {"batches": [[100]] * 3},
        rejecting(
            lacks_reasoning,
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        ),
    ),
    **{
        f"claude wedge {status}": Scenario(
            f"The overflow arrives as a {status}, in words of its own",
            ClaudeCode,
            {"batches": [[12_000]] * steps},
            {"window": wall, "overflow": status},
            {"model": "claude-sonnet-4-6[1m]"},
            with_few_retries,
        )
        for status, wall, steps in (("401", 128_000, 14), ("429", 200_000, 20))
    },
}
_AS_A_STRANGER = {
    "steady": Scenario(
        "Steady growth to 80% of 128k", None, TALKATIVE, {"window": 128_000}, stranger=True
    ),
    "low wall": Scenario(
        "The wall is 60k", None, SMALL_STEPS, {"window": 60_000}, must="be no worse", stranger=True
    ),
}
_CODEX = {
    "steady": Scenario(
        "Steady growth past a 272k window",
        Codex,
        {"batches": [[15_000]] * 22},
        {"window": 272_000},
        most_refusals=0,
    ),
    "jump": Scenario(
        "One step jumps past the window", Codex, JUMP, {"window": 272_000}, most_refusals=2
    ),
    "hidden reasoning": Scenario(
        "Usage leaves out earlier reasoning",
        Codex,
        {"batches": [[2000]] * 30, "reasoning": 10_000},
        {"window": 272_000, "hides_reasoning": True},
        most_refusals=0,
    ),
    "low wall": Scenario(
        "The wall is 120k, and the catalog says 272k",
        Codex,
        {"batches": [[15_000]] * 20},
        {"window": 120_000},
        most_refusals=1,
    ),
    "wedged": Scenario(
        "Wedged without the guard, then resumed",
        Codex,
        JUMP,
        {"window": 272_000},
        script=wedge_then_resume,
        most_refusals=2,
    ),
    "local": Scenario(
        "An unknown local model with a 64k window",
        Codex,
        {"batches": [[8000]] * 16},
        {"window": 65_536, "overflow": "llama.cpp"},
        LOCAL_CODEX,
        most_refusals=1,
    ),
    "far wall": Scenario(
        "The compaction is refused too",
        Codex,
        {"batches": [[15_000]] * 2 + [[19_000] * 6, [5000], [5000]]},
        {"window": 64_000},
        most_refusals=4,
    ),
    "dropped compaction": Scenario(
        "Every compaction over 150k is dropped",
        Codex,
        {"batches": [[15_000]] * 14},
        {"window": 272_000, "drops_compactions_over": 150_000},
        most_refusals=2,
    ),
}

SCENARIOS = {
    **{
        f"codex {key}{suffix}": replace(
            scenario, name=f"{scenario.name} ({label})", backend=scenario.backend | transport
        )
        for key, scenario in _CODEX.items()
        for suffix, label, transport in TRANSPORTS
    },
    "codex appending gateway": Scenario(
        "A gateway appends each new history to the socket's last",
        Codex,
        {"batches": [[15_000]] * 14},
        {"window": 272_000, "appends_frames": True},
        most_refusals=0,
    ),
    "codex appending gateway custom": Scenario(
        "The same, and it compacts on a second socket",
        Codex,
        {"batches": [[15_000]] * 14},
        {"window": 272_000, "appends_frames": True},
        {"provider": "custom"},
        most_refusals=0,
    ),
    "codex advice": Scenario(
        "In the TUI, an answer with no phase crosses 65%",
        Codex,
        {"batches": []},
        {"window": 272_000},
        script=typed_across_the_soft_threshold,
    ),
    "codex long prompt": Scenario(
        "The prompt alone takes 70% of the window",
        Codex,
        {"batches": [[2000]] * 3},
        {"window": 272_000, "websocket": False},
        script=lambda connect, _: connect().ask(PROMPT.join([samples.prose(95_000)] * 2)),
    ),
    "codex 413": Scenario(
        "A gateway's HTML 413, over screenshots",
        Codex,
        {"batches": [[500]] * 10, "images": 1},
        {"window": 272_000, "most_bytes": 2_000_000, "websocket": False},
    ),
    "codex images as text": Scenario(
        "A gateway bills images as text",
        Codex,
        {"batches": [[500]] * 4, "images": 3, "image_side": 220},
        {"window": 272_000, "bills_images_as_text": True, "websocket": False},
    ),
    "codex tiny window": Scenario(
        "Told to compact very early, it does so after every step",
        Codex,
        {"batches": [[500]] * 8},
        {"window": 272_000},
        {"extra": "model_auto_compact_token_limit = 4000"},
    ),
    "codex loop": Scenario(
        "Told a tiny window, it compacts without end",
        Codex,
        {"batches": [[500]] * 8},
        {"window": 272_000},
        {"extra": "model_context_window = 4000"},
        must="Check model_context_window",
    ),
    "codex small llama": Scenario(
        "Four long prompts on a 16k local server",
        Codex,
        {"batches": []},
        SMALL_LLAMA,
        LOCAL_CODEX,
        long_prompts(4, 3500),
    ),
    "claude steady": Scenario(
        "Steady growth past a 200k window",
        ClaudeCode,
        {"batches": [[12_000]] * 20},
        {"window": 200_000},
    ),
    "claude thrash": Scenario(
        "A CLAUDE.md of 40k, and a dozen steps of 27k",
        ClaudeCode,
        {"batches": [[13_500] * 2] * 12},
        {"window": 200_000},
        script=with_long_instructions,
    ),
    "claude first step": Scenario(
        "The first step takes it to 75%",
        ClaudeCode,
        {"batches": [[13_000] * 10, [500]]},
        {"window": 200_000},
    ),
    "claude pause": Scenario(
        "The task is typed at 70%, and the summary leaves it out",
        ClaudeCode,
        {"batches": [[500]], "summary": "vague"},
        {"window": 200_000},
        script=typed_pause_then_compact,
    ),
    "claude jump": Scenario(
        "One step returns fifteen outputs of 13k",
        ClaudeCode,
        CLAUDE_JUMP,
        {"window": 200_000},
    ),
    "claude images": Scenario(
        "One step reads six images, past a limit on bytes",
        ClaudeCode,
        {"batches": [[500]] * 2, "images": 6},
        {"window": 200_000, "most_bytes": 1_500_000},
    ),
    "claude 502": Scenario(
        "The overflow arrives as a 502",
        ClaudeCode,
        {"batches": [[12_000]] * 12},
        {"window": 100_000, "overflow": "502"},
    ),
    "claude paste": Scenario(
        "30k of history and a paste of 177k",
        ClaudeCode,
        {"batches": []},
        {"window": 200_000},
        script=history_then_a_paste(10_000, 173_000),
    ),
    "claude paste smaller account": Scenario(
        "The same, where the table says 1M and the account has 200k",
        ClaudeCode,
        {"batches": []},
        {"window": 200_000},
        {"model": "claude-opus-5-5"},
        history_then_a_paste(25_000, 177_000),
    ),
    **{
        f"claude threads {key}": Scenario(
            f"With message threads: {name}", ClaudeCode, task, {"window": window}, THREADS
        )
        for key, name, task, window in (
            ("steady", "steady growth past 200k", {"batches": [[12_000]] * 20}, 200_000),
            ("low wall", "the wall is 100k", {"batches": [[12_000]] * 16}, 100_000),
            ("jump", "fifteen outputs of 13k", CLAUDE_JUMP, 200_000),
        )
    },
    "claude threads images": Scenario(
        "With message threads: more images than the backend allows",
        ClaudeCode,
        {"batches": [[500]] * 5, "images": 2, "image_side": 40},
        {"most_images": 5},
        THREADS,
    ),
    "claude sdk": Scenario(
        "Growth to 80%, with auto-compact off",
        ClaudeSdk,
        {"batches": [[12_000]] * 12},
        {"window": 200_000},
    ),
    "opencode paste": Scenario(
        "40k of history and a paste of 172k",
        OpenCode,
        {"batches": []},
        {"window": 200_000},
        CHAT,
        history_then_a_paste(32_000, 172_000),
        exit_codes=(0, 1),
    ),
    "opencode jump": Scenario(
        "At 217k of 272k, one step of 90k",
        OpenCode,
        {"batches": [[15_000]] * 14 + [[15_000] * 6] + [[2000]] * 2},
        {"window": 272_000},
        {"api": "responses"},
    ),
    "opencode steady": Scenario(
        "Steady growth past a 272k window",
        OpenCode,
        {"batches": [[15_000]] * 20},
        {"window": 272_000},
        {"api": "responses"},
    ),
    "opencode blank summary": Scenario(
        "The summary holds reasoning and no text",
        OpenCode,
        {"batches": [[15_000]] * 18, "summary": "blank"},
        {"window": 272_000},
        {"api": "responses"},
    ),
    "opencode smaller model": Scenario(
        "97k of history, then a model with a 50k window",
        OpenCode,
        {"batches": [[500]] * 9, "chatter": 10_000},
        {"windows": {"small": 50_000}},
        CHAT,
        then_a_smaller_model,
    ),
    "opencode images": Scenario(
        "More images than the backend allows",
        OpenCode,
        {"batches": [[500]] * 6, "images": 2, "image_side": 40},
        {"most_images": 5},
        CHAT,
    ),
    "opencode max_tokens": Scenario(
        "Input plus `max_tokens` passes the limit",
        OpenCode,
        {"batches": [[8000]] * 12},
        {"window": 100_000, "counts_output": True},
        CHAT | {"output": 32_000},
    ),
    "opencode small llama": Scenario(
        "Two long prompts on a 16k local server, with no `limit`",
        OpenCode,
        {"batches": []},
        SMALL_LLAMA,
        CHAT | {"limit": None},
        long_prompts(2, 6000),
        must="be no worse",
    ),
    **{
        f"{agent.name} {key}": Scenario(name, agent, task, {"window": window})
        for agent in (GeminiCli, QwenCode, Copilot, Pi)
        for key, name, task, window in (
            ("steady", "Steady growth to 80% of 128k", TALKATIVE, 128_000),
            ("low wall", "The wall is 60k, far below what it expects", SMALL_STEPS, 60_000),
            ("huge step", "One step jumps past a wall at 80k", HUGE_STEP, 80_000),
        )
    },
    **{
        f"{program.name} {key}": Scenario(name, program, *THREE_WALLS, **options)
        for program in (AgentsSdk, PydanticAi, LangChain)
        for key, name, options in (
            ("plain", "Three times a wall of 30k", {"must": "be no worse"}),
            ("fallback", "The same, with a larger model to fall back on", {"fallback": True}),
        )
    },
    **{
        f"{program.name} rescue": Scenario(
            "Three times a wall of 30k, under `rescue`",
            program,
            *THREE_WALLS,
            settings={"action": "rescue"},
        )
        for program in (AgentsSdk, PydanticAi, LangChain)
    },
    "openai-agents rescue streamed": Scenario(
        "The same, streamed, with the window set and the refusal inside a 200",
        AgentsSdk,
        THREE_WALLS[0],
        {"window": 30_000, "overflow": "event"},
        {"variant": "streamed"},
        settings={"action": "rescue", "windows": "gpt-4o=30k"},
    ),
    "openai-agents rescue streamed low wall": Scenario(
        "The same, and the wall is 3% below that window",
        AgentsSdk,
        {"batches": [[1000 + 450 * (n % 7)] for n in range(70)]},
        {"window": 30_000, "overflow": "event"},
        {"variant": "streamed"},
        settings={"action": "rescue", "windows": "gpt-4o=31k"},
    ),
    **{
        f"{agent.name} under run": Scenario(
            "Three times a wall of 30k, under `ctxguard run`",
            agent,
            {"batches": [[2000]] * 45} | task,
            {"window": 30_000},
            script=results_as_user_text if agent is Aider else one_prompt,
            under_run=True,
        )
        for agent, task in (
            (Aider, {}),
            (Mini, {"ending": ("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})}),
            (Cline, {"ending": ("submit_and_exit", {"summary": FINISHED, "verified": True})}),
            (Crush, {}),
            (Continue, {}),
            (Vibe, {}),
            (Kimi, {}),
        )
    },
    **{
        f"{agent.name} recall {key}": Scenario(name, agent, task, {"window": wall})
        for agent, wall in ((GeminiCli, 30_000), (Pi, 20_000))
        for key, name, task in (
            ("cut", "It needs a fact from a cut output", {"batches": [[4000]] * 8, "wants": 1}),
            ("fold", "It needs a fact from a folded step", {"batches": [[450]] * 50, "wants": 2}),
            ("ten walls", "Ten times its wall", {"batches": [[3500] * 2] * (wall // 700 + 1)}),
        )
    },
    **{
        f"codex recall{suffix}": Scenario(
            f"A request is above a minute's tokens, and a cut fact is needed ({label})",
            Codex,
            {"batches": [[8000]] * 9, "wants": 1},
            {"limits": {"per_minute": 60_000}} | transport,
        )
        for suffix, label, transport in TRANSPORTS
    },
    **{
        f"claude recall{suffix}": Scenario(
            f"It needs a fact from an output that was cut{label}",
            ClaudeCode,
            {"batches": [[8000]] * 9, "wants": 1},
            {"limits": {"per_minute": 80_000}},
            options,
        )
        for suffix, label, options in (
            ("", "", {}),
            (" threads", ", with message threads", THREADS),
        )
    },
    "gemini writes": Scenario(
        "It writes nine files of 9k on a wall of 60k",
        GeminiCli,
        {"batches": [[100]] * 9, "writes": samples.prose(9000)},
        {"window": 60_000},
    ),
    "codex paste": Scenario(
        "A paste over the window, and then a short message",
        Codex,
        {"batches": []},
        {"window": 272_000},
        script=a_paste_over_the_window,
    ),
    "codex string": Scenario(
        "One call's arguments pass 1 MB",
        Codex,
        {"batches": [[100]] * 1, "writes": ("-" * 99 + "\n") * 11_000},
        {"limits": {"string": 2**20}},
    ),
    "codex items": Scenario(
        "More items than the API takes", Codex, {"batches": [[100]] * 40}, {"limits": {"items": 50}}
    ),
    "qwen bytes": Scenario(
        "A limit on bytes, as a 400", QwenCode, SMALL_STEPS, {"limits": {"bytes": 220_000}}
    ),
    "opencode pdf": Scenario(
        "A PDF of 120 pages stays in the history",
        OpenCode,
        {"batches": [[100]] * 3, "files": [samples.pdf(120)]},
        {"limits": {"pages": 100}},
        {"api": "messages"},
    ),
    **{
        f"{agent.name} image {limit}": Scenario(
            f"One image has too many {limit.removeprefix('image_')}",
            agent,
            {"batches": [[100]] * 2, "images": 1},
            {"limits": {limit: most}},
            options,
        )
        for agent, options, limit, most in (
            (OpenCode, {"api": "messages"}, "image_bytes", 300_000),
            (ClaudeCode, {}, "pixels", 256),
        )
    },
    "claude pdf": Scenario(
        "A PDF has too many pages",
        ClaudeCode,
        {"batches": [[100]] * 3, "files": [samples.pdf(8)]},
        {"limits": {"pages": 5}},
        script=read_then_asked_again,
    ),
    "claude four pdfs": Scenario(
        "The first step reads four PDFs, and gets a 413",
        ClaudeCode,
        {"batches": [[100]] * 3, "files": [samples.pdf(1, 400_000 + n) for n in range(4)]},
        {"most_bytes": 1_500_000},
    ),
    "claude twelve reads": Scenario(
        "Twelve reads come to 4% over the window",
        ClaudeCode,
        {"batches": [[12_800] * 12, [100]]},
        {"window": 167_000},
    ),
    "opencode whole output": Scenario(
        "`max_tokens` is the whole window",
        OpenCode,
        {"batches": [[2000]] * 3},
        {"window": 32_000, "counts_output": True},
        CHAT | {"output": 32_000},
    ),
    "langchain summarising": Scenario(
        "The same, and it summarises", LangChain, *THREE_WALLS, {"variant": "summarising"}
    ),
    **{
        f"openai-agents {variant}": Scenario(
            f"Three runs in one {variant}, past 69%",
            AgentsSdk,
            {"batches": [[12_000]] * 8},
            {"window": 128_000},
            {"variant": variant},
            several_runs,
        )
        for variant in ("session", "chain")
    },
    **{
        f"{agent.name} bedrock {key} {auth}": Scenario(
            f"On Bedrock, {label}: {name}",
            agent,
            task,
            backend,
            options | {"bearer": auth == "bearer"},
            must="finish"
            if auth == "bearer" or key in ("wall", "stream", "fits")
            else "be no worse",
            under_run=True,
            settings={"action": "rescue"} if agent is Boto3 and key != "fits" else {},
        )
        for auth, label in (("signed", "signed"), ("bearer", "with a bearer token"))
        for agent, key, name, task, backend, options in (
            (ClaudeCodeOn, "wall", "the wall is 60k", SMALL_STEPS, {"window": 60_000}, {}),
            (ClaudeCodeOn, "jump", "one step jumps past it", HUGE_STEP, {"window": 70_000}, {}),
            (
                OpenCodeOnBedrock,
                "stream",
                "the overflow is inside a stream",
                SMALL_STEPS,
                IN_STREAM,
                {},
            ),
            (Boto3, "fits", "steady growth to 80%", SMALL_STEPS, {"window": 100_000}, {}),
            (Boto3, "rescue", "three times the wall, under `rescue`", *THREE_WALLS, STREAMED),
        )
    },
    "gemini code assist": Scenario(
        "The wall is 60k, on Code Assist",
        GeminiCli,
        SMALL_STEPS,
        {"window": 60_000},
        {"code_assist": True},
    ),
    **{
        f"{agent.name} unknown {key}": replace(
            scenario, name=f"{scenario.name}, not recognised", agent=agent
        )
        for agent in (QwenCode, Copilot, Pi)
        for key, scenario in _AS_A_STRANGER.items()
    },
    **_WEDGES,
}
# Of two commands at once, Qwen Code now and then loses the second one's output, with no guard too.
SCENARIOS |= {
    key: replace(SCENARIOS[key], task={"batches": [[2000]] * 40})
    for key in ("qwen low wall", "qwen unknown low wall")
}
