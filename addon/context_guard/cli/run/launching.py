"""Starting a command so that it behaves as it would alone: its signals, and its exit code."""

import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NoReturn

from context_guard.cli import system

AGENT_VARIABLE = "CONTEXT_GUARD_AGENT"
"""The known agent that the enclosing run guards. Empty if it guards all that it starts."""


def become(command: list[str]) -> NoReturn:
    with _as_a_shell_would(command):
        system.become(command, os.environ)


def run_unguarded(command: list[str], cause: Exception) -> NoReturn:
    system.say(f"warning: running unguarded: {cause}")
    become(command)


def wait_for(command: list[str], environ: Mapping[str, str], started: Callable[[int], None]) -> int:
    child, early = None, []

    def pass_on(number: int, _: object = None) -> None:
        if child is None:
            early.append(number)
        # The terminal sends these to the child too, and a second Ctrl-C means "quit" to an agent.
        elif not (number in system.FROM_KEYBOARD and system.in_foreground()):
            child.send_signal(number)

    for number in system.PASSED_ON:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup: let it be inherited.
            signal.signal(number, pass_on)
    with _as_a_shell_would(command):
        child = system.start(command, environ)
    started(child.pid)
    for missed in early:
        child.send_signal(missed)
    code = child.wait()
    return code if code >= 0 else 128 - code


@contextmanager
def _as_a_shell_would(command: list[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        system.say(f"cannot run {command[0]}: {error.strerror}")
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None
