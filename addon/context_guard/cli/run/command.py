"""Running the command: its environment, its signals, its exit code and the last line."""

import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from context_guard.cli.run import environment, trust
from context_guard.cli.run.hosts import MODEL_HOSTS, configured_hosts, parse_host
from context_guard.cli.run.plan import Plan, address
from context_guard.cli.run.supervisor import Supervisor
from context_guard.cli.setup import Problem, Setup
from context_guard.clients import agent_named
from context_guard.clients.program import Additions, Launch
from context_guard.settings.places import state_path
from context_guard.store.lookup import RUN_VARIABLE

_FROM_KEYBOARD = signal.SIGINT, signal.SIGQUIT
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_STDERR = 2
_MOST_NAMED = 3


def run(setup: Setup, command: list[str], hosts: list[str], specs: list[str], label: str) -> int:
    _occupy_closed_streams()
    try:
        guarded = _Run(setup, command, hosts, specs, label)
    except OSError as error:
        _say(f"warning: running unguarded: {error}")
        return _execute(command, os.environ, lambda _: None)
    try:
        code = _execute(guarded.command, guarded.environ, guarded.supervisor.watch_over)
    finally:
        lines = guarded.finish()
    for line in lines:
        _say(line)
    return code


class _Run:
    def __init__(
        self, setup: Setup, command: list[str], hosts: list[str], specs: list[str], label: str
    ) -> None:
        self._setup, self._launch = setup, Launch(command[1:], os.environ, Path.cwd())
        self._agent = agent_named(command[0])
        found = configured_hosts(self._launch, self._agent)
        self._hosts = [*MODEL_HOSTS, *found, *map(parse_host, hosts)]
        self.command = command
        self._scratch = Path(tempfile.mkdtemp(prefix="ctxguard-"))
        try:
            self._start(specs, label)
        except BaseException:
            shutil.rmtree(self._scratch)
            raise

    def finish(self) -> list[str]:
        supervisor = self.supervisor
        leaving = supervisor.finish()
        lines = [f"warning: {text}" for text in dict.fromkeys(supervisor.warnings)]
        if leaving and leaving.stays_for:
            users = _listed(leaving.stays_for)
            lines.append(f"the guard stays on port {supervisor.port} while it is used by {users}")
        else:
            shutil.rmtree(self._scratch, ignore_errors=True)
        lines += supervisor.tally.explanations()
        disabled = leaving and not leaving.enabled
        return [*lines, "disabled, so nothing was guarded" if disabled else str(supervisor.tally)]

    def _start(self, specs: list[str], label: str) -> None:
        setup, agent, launch, scratch = self._setup, self._agent, self._launch, self._scratch
        config = setup.settings().config  # A bad setting is reported here, on the terminal.
        confdir = setup.confdir
        if not _is_writable(confdir):
            confdir, specs = scratch, [f"ctxguard_config={config}"] * config.exists() + specs
        if agent and (obstacle := agent.obstacle(launch)):
            raise OSError(obstacle)
        options = setup.guard_options() | dict(spec.partition("=")[::2] for spec in specs)
        theirs = agent.variables(launch) if agent else os.environ
        (scratch / trust.ROOTS_FILE).write_bytes(trust.already_trusted(theirs))
        label, *words = (os.fsencode(w).decode(errors="replace") for w in (label, *self.command))
        plan = Plan(words, self._hosts, specs, str(confdir), str(scratch), label)
        self.supervisor = Supervisor(plan, _port_in(options), setup.confdir)

        route = theirs, address(self.supervisor.port), self._hosts, scratch / trust.BUNDLE_FILE
        ours = (
            environment.for_agent(*route, agent) if agent else environment.for_any_command(*route)
        )
        self.environ = os.environ | ours | {RUN_VARIABLE: scratch.name}
        if agent:
            status = _status_command(state_path(options, os.environ, confdir))
            extra = agent.extra_arguments(launch, Additions(ours, status))
            self.command = [self.command[0], *extra, *launch.arguments]


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    return False


def _status_command(state: Path | None) -> str | None:
    line = shlex.join([sys.executable, "-Pm", "context_guard.cli.main", "line"])
    return f"CTXGUARD_STATE={shlex.quote(str(state.absolute()))} {line}" if state else None


def _port_in(options: Mapping[str, str]) -> int:
    port = options.get("listen_port") or "0"
    if not port.isdecimal() or int(port) >= 2**16:
        raise Problem(f"listen_port {port!r} is not a port")
    return int(port)


def _execute(command: list[str], environ: Mapping[str, str], started: Callable[[int], None]) -> int:
    child, early = None, []

    def pass_on(number: int, _: object = None) -> None:
        if child is None:
            early.append(number)
        # The terminal sends these to the child too, and a second Ctrl-C means "quit" to an agent.
        elif not (number in _FROM_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    for number in _PASSED_ON:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup: let it be inherited.
            signal.signal(number, pass_on)
    try:
        child = subprocess.Popen(command, env=environ, close_fds=False)
    except OSError as error:
        _say(f"cannot run {command[0]}: {error.strerror}")
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None
    started(child.pid)
    for missed in early:
        child.send_signal(missed)
    code = child.wait()
    return code if code >= 0 else 128 - code


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open() as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _occupy_closed_streams() -> None:
    """Or a socket would get such a number. The command still finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        pass
    os.close(descriptor)


def _say(text: str) -> None:
    """Neither fails nor hangs, whatever has become of stderr."""
    with suppress(OSError):
        if select.select([], [_STDERR], [], 1)[1]:
            os.write(_STDERR, f"ctxguard: {text}\n".encode(errors="replace"))
