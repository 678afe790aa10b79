"""Running one long task with a real client, alone or behind the guard."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from subprocess import TimeoutExpired
from typing import NamedTuple

from rig import ROOT, tls
from rig.agents import Codex
from rig.backend import Backend
from rig.commands import RUN
from rig.loopback_only import ALIAS
from rig.models import FACT, FINISHED, PROMPT, Task
from rig.proxy import ADDON, BIN, Proxy

MOST_CALLS = 90


def one_prompt(connect, backend):
    return connect().ask(PROMPT)


@dataclass
class Scenario:
    name: str
    agent: type
    task: dict
    backend: dict
    connect: dict = field(default_factory=dict)
    script: Callable = one_prompt
    """Given a way to connect the agent, returns the run that counts."""
    must: str = "finish"
    """Guarded: finish, be no worse, or else stop with this text in its output."""
    most_refusals: int = MOST_CALLS
    exit_codes: tuple = (0,)
    """Those with which it may finish."""
    stranger: bool = False
    """The guard has no module for the agent."""
    under_run: bool = False
    """It is guarded by `ctxguard run`, and not by a reverse proxy."""
    fallback: bool = False
    """The program can turn to a larger model, on a host that the guard does not see."""
    settings: dict = field(default_factory=dict)
    """The guard's, where they are not the defaults."""


class Facts(NamedTuple):
    """Of those in the middle of each tool output, and in the middle of a long paste."""

    reached: int
    """In any request that was accepted."""
    held: int | None
    """In the last one. None after a compaction, whose summary holds none."""

    def fewer_than(self, alone):
        both_whole = self.held is not None and alone.held is not None
        return self.reached < alone.reached or (both_whole and self.held < alone.held)


@dataclass
class Result:
    finished: bool
    exit_code: int | None
    """None if the client hung, and had to be stopped."""
    output: str = field(repr=False)
    backend: Backend = field(repr=False)
    ledger: list = field(repr=False)
    elsewhere: list = field(repr=False, default_factory=list)
    """The calls to the fallback's host."""

    @property
    def facts(self):
        calls = sorted([*self.backend.calls, *self.elsewhere], key=lambda call: call.at)
        accepted = [call for call in calls if not call.error]
        reached = {fact for call in accepted for fact in FACT.findall(call.text)}
        last = next((call.text for call in reversed(accepted) if call.tools), "")
        compacted = any(call.is_compaction for call in accepted)
        return Facts(len(reached), None if compacted else len(set(FACT.findall(last))))

    @property
    def outcome(self):
        if self.finished:
            return "finished"
        if len(self.backend.calls) > self.backend.most_calls:
            return "looped"
        if self.exit_code is None:
            return "hung"
        return "stopped" if "[ctxguard]" in self.output else f"exit {self.exit_code}"

    def shortfall(self, scenario):
        """What a guarded run failed to do, if anything."""
        rejected = (call for call in self.backend.calls if call.status == 400)
        invalid = [c.error for c in rejected if not (c.overflowed or c.failed_on_purpose)]
        if invalid or self.backend.rejections > scenario.most_refusals:
            return f"{self.backend.rejections} refusals, and invalid requests: {invalid}"
        if scenario.must == "finish":
            return None if self.finished else self.output[-1500:]
        stopped = self.outcome == "stopped" and scenario.must in " ".join(self.output.split())
        return None if scenario.must == "be no worse" or stopped else self.output[-1500:]


def attempt(scenario, directory, *, guarded=True, **settings):
    task, agent = Task(**scenario.task), scenario.agent(directory)
    task.prepare(agent.work)
    scripts = [ADDON, *[ROOT / "tests/rig/strangers.py"] * scenario.stranger]
    with ExitStack() as stack:
        backend = Backend(task, most_calls=MOST_CALLS, **scenario.backend)
        if agent.tls_variable:
            backend.tls, ca = tls.server_context(directory)
            agent.environment[agent.tls_variable] = str(ca)
        stack.enter_context(backend)
        if guarded and scenario.under_run:
            agent.prefix = [BIN / "ctxguard", "--confdir", directory / "guard", *RUN, "--"]
            own = scenario.settings | settings
            agent.environment |= {f"CTXGUARD_{name.upper()}": str(own[name]) for name in own}
        proxy = (
            guarded
            and not scenario.under_run
            and stack.enter_context(
                Proxy(
                    directory / "guard",
                    backend.url,
                    scripts=scripts,
                    **scenario.settings | settings,
                )
            )
        )
        own = {"websocket": backend.websocket, "home_url": backend.url}
        options = scenario.connect | (own if scenario.agent is Codex else {})
        larger = stack.enter_context(Backend(task, most_calls=MOST_CALLS))
        options |= {"fallback": larger.url} if scenario.fallback else {}

        def connect(*, direct=False):
            url = (backend if direct or not proxy else proxy).url
            by_alias = agent.prefix and agent.shuns_loopback
            return agent.connect(url.replace("127.0.0.1", ALIAS) if by_alias else url, **options)

        try:
            run = scenario.script(connect, backend)
        except TimeoutExpired as timeout:
            return Result(False, None, str(timeout), backend, [])
        finished = run.returncode in scenario.exit_codes and FINISHED in run.stdout and task.done
        ledger = proxy.ledger() if proxy else []
    return Result(finished, run.returncode, run.stderr + run.stdout, backend, ledger, larger.calls)
