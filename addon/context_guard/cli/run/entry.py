"""Whether a command gets a guard at all. `ctxguard run` and the wrappers both come in here."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from context_guard.cli.install import wrappers
from context_guard.cli.run import launching
from context_guard.clients import agent_named
from context_guard.store.lookup import RUN_VARIABLE


def run(
    confdir: Path, command: list[str], hosts: Sequence[str], specs: Sequence[str], label: str
) -> int:
    agent = agent_named(command[0])
    if agent and wrappers.stands_for(command[0]):
        command = [wrappers.real_program(command[0]) or command[0], *command[1:]]
    if agent and agent.is_errand(command[1:]):
        launching.become(command)
    from context_guard.cli.run.command import run
    from context_guard.cli.setup import Setup

    return run(Setup(confdir), command, hosts, specs, label)


def wrapped() -> int:
    """What a wrapper calls, with the confdir and the command. Nothing may keep the agent back."""
    confdir, *command = sys.argv[1:]
    agent = agent_named(command[0])
    bundle = Path(os.environ.get(agent.ca_variable, "") if agent else "")
    is_guarded = bundle.parent.name == os.environ.get(RUN_VARIABLE) and bundle.is_file()
    if agent and agent.is_errand(command[1:]):
        launching.become(command)
    if agent and is_guarded:
        launching.become([command[0], *agent.needed_arguments(command[1:]), *command[1:]])
    try:
        from context_guard.cli.run.command import run
        from context_guard.cli.setup import Setup
    except Exception as error:
        launching.run_unguarded(command, error)
    return run(Setup(Path(confdir)), command, forgiven=Exception)
