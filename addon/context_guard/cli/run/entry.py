"""Whether a command gets a guard at all. `ctxguard run` and the wrappers both come in here."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from context_guard.cli.install import wrappers
from context_guard.cli.run import launching
from context_guard.cli.run.launching import AGENT_VARIABLE
from context_guard.clients import agent_named
from context_guard.clients.program import Program
from context_guard.settings import places
from context_guard.settings.errors import SettingsError
from context_guard.store.lookup import RUN_VARIABLE


def run(
    confdir: Path, command: list[str], hosts: Sequence[str], specs: Sequence[str], label: str
) -> int:
    agent = agent_named(command[0])
    if wrappers.stands_for(command[0]):
        command = [wrappers.real_program(command[0]) or command[0], *command[1:]]
    if agent and agent.is_errand(command[1:]):
        launching.become(command)
    from context_guard.cli.run.command import run
    from context_guard.cli.setup import Setup

    return run(Setup(confdir), command, hosts, specs, label)


def wrapped(whole_path: str = "") -> int:
    """What a wrapper calls, with the confdir and the command. Nothing may keep the agent back."""
    confdir, command = Path(sys.argv[1]), sys.argv[2:]
    agent = agent_named(command[0])
    if (agent and agent.is_errand(command[1:])) or _is_switched_off(confdir):
        launching.become(command)
    if _is_guarded_already(agent):
        needed = agent.needed_arguments(command[1:]) if agent else ()
        launching.become([command[0], *needed, *command[1:]])
    try:
        from context_guard.cli.run.command import run
        from context_guard.cli.setup import Setup
    except Exception as error:
        launching.run_unguarded(command, error)
    if whole_path:  # So that an agent which this one calls by name is guarded too.
        os.environ["PATH"] = whole_path
    return run(Setup(confdir), command, wrapped=True)


def _is_switched_off(confdir: Path) -> bool:
    try:
        return places.is_switched_off(os.environ, confdir)
    except (SettingsError, OSError):
        return False  # The run names the cause.


def _is_guarded_already(agent: Program | None) -> bool:
    """A run for one agent takes any other for a tool, and leaves it alone."""
    run, run_for = os.environ.get(RUN_VARIABLE), os.environ.get(AGENT_VARIABLE)
    bundle = Path(os.environ.get(agent.ca_variables[0] if agent else "SSL_CERT_FILE", ""))
    covered = not run_for or (agent is not None and agent.command == run_for)
    return covered and bundle.parent.name == run and bundle.is_file()
