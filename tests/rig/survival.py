"""Long tasks for the real `codex exec`, against a backend that enforces its window."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from subprocess import TimeoutExpired

from rig.agents import Codex
from rig.backend import Backend
from rig.models import FINISHED, PROMPT, Task
from rig.proxy import Proxy


@dataclass
class Scenario:
    name: str
    most_rejections: int
    task: dict
    backend: dict
    codex: dict = field(default_factory=dict)
    wedged_first: bool = False


_DOZEN = [19_000] * 12
SCENARIOS = {
    "steady": Scenario(
        "Steady growth past a 272k window", 0, {"batches": [[15_000]] * 22}, {"window": 272_000}
    ),
    "jump": Scenario(
        "One step returns a dozen large logs and jumps past the window",
        0,
        {"batches": [[15_000]] * 4 + [_DOZEN, [5000]]},
        {"window": 272_000},
    ),
    "hidden reasoning": Scenario(
        "Usage leaves out earlier reasoning, but full resends are judged with it",
        0,
        {"batches": [[2000]] * 30, "reasoning": 10_000},
        {"window": 272_000, "hides_reasoning": True},
    ),
    "low wall": Scenario(
        "The backend's wall is 120k while the catalog says 272k",
        1,
        {"batches": [[15_000]] * 20},
        {"window": 120_000},
    ),
    "wedged": Scenario(
        "A thread wedged before the guard was started, then resumed",
        2,
        {"batches": [[15_000]] * 4 + [_DOZEN, [5000]]},
        {"window": 272_000},
        wedged_first=True,
    ),
    "local": Scenario(
        "An unknown local model with a 64k window and llama.cpp's error",
        1,
        {"batches": [[8000]] * 16},
        {"window": 65_536, "overflow": "llama.cpp"},
        {"model": "local-coder", "provider": "custom"},
    ),
    "far wall": Scenario(
        "The wall is so far below the guard's belief that the compaction is rejected too",
        4,
        {"batches": [[15_000]] * 2 + [[19_000] * 6, [5000], [5000]]},
        {"window": 64_000},
    ),
}


@dataclass
class Result:
    survived: bool
    exit_code: int | None
    """None if Codex hung, and had to be stopped."""
    output: str = field(repr=False)
    backend: Backend = field(repr=False)
    ledger: list = field(repr=False)


def attempt(scenario, directory, *, websocket, guarded=True, prompt=PROMPT, **settings):
    task, codex = Task(**scenario.task), Codex(directory)
    task.prepare(codex.work)
    with ExitStack() as stack:
        backend = stack.enter_context(Backend(task, websocket=websocket, **scenario.backend))
        options = {"websocket": websocket, "home_url": backend.url, **scenario.codex}
        arguments = ["-"]
        if scenario.wedged_first:
            first = codex.connect(backend.url, **options).exec("-", stdin=prompt)
            assert first.returncode and backend.rejections, "the thread did not wedge"
            backend.calls.clear()
            arguments, prompt = ["resume", "--last", "-"], "Carry on."
        proxy = guarded and stack.enter_context(Proxy(directory / "guard", backend.url, **settings))
        try:
            run = codex.connect((proxy or backend).url, **options).exec(*arguments, stdin=prompt)
        except TimeoutExpired as timeout:
            return Result(False, None, str(timeout), backend, [])
        survived = run.returncode == 0 and FINISHED in run.stdout and task.done
        ledger = proxy.ledger() if proxy else []
    return Result(survived, run.returncode, run.stdout + run.stderr, backend, ledger)
