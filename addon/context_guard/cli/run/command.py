"""One run: its guard, the command's environment, and the last line."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from context_guard.cli import system
from context_guard.cli.run import environment, launching, trust
from context_guard.cli.run.channel import Briefing, address
from context_guard.cli.run.hosts import MODEL_HOSTS, configured_hosts, parse_host
from context_guard.cli.run.supervisor import Supervisor
from context_guard.cli.run.way_out import WayOut
from context_guard.cli.setup import Problem, Setup
from context_guard.clients import agent_named
from context_guard.clients.program import Additions, Launch
from context_guard.settings.model import Settings, validated
from context_guard.settings.places import state_path
from context_guard.store.lookup import RUN_VARIABLE

_STDERR = 2
_MOST_NAMED = 3


def run(
    setup: Setup,
    command: list[str],
    hosts: Sequence[str] = (),
    specs: Sequence[str] = (),
    label: str = "",
    *,
    wrapped: bool = False,
) -> int:
    """Behind a wrapper no error keeps the command from running, and only news is told."""
    _occupy_closed_streams()
    forgiven = Exception if wrapped else OSError
    try:
        guarded = _Run(setup, command, hosts, [*specs], label)
    except forgiven as error:
        launching.run_unguarded(command, error)
    try:
        code = launching.wait_for(guarded.command, guarded.environ, guarded.supervisor.watch_over)
    finally:
        lines = guarded.finish(only_news=wrapped)
    for line in lines:
        system.say(line)
    return code


class _Run:
    def __init__(
        self, setup: Setup, command: list[str], hosts: Sequence[str], specs: list[str], label: str
    ) -> None:
        self._setup, self._launch = setup, Launch(command[1:], system.environment(), Path.cwd())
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

    def finish(self, *, only_news: bool) -> list[str]:
        supervisor = self.supervisor
        leaving, tally = supervisor.finish(), supervisor.tally
        lines = [f"warning: {text}" for text in dict.fromkeys(supervisor.warnings)]
        if not (leaving and leaving.stays_for):
            shutil.rmtree(self._scratch, ignore_errors=True)
        elif not only_news:
            users = _listed(leaving.stays_for)
            lines.append(f"the guard stays on port {supervisor.port} while it is used by {users}")
        if supervisor.briefing.tunnels:
            return [*lines, "traffic passed unguarded from then on"]
        if only_news and not tally.is_news:
            return lines
        if not tally.has_traffic and not (leaving.enabled if leaving else self._enabled):
            return [*lines, "disabled, so nothing was guarded"]
        return [*lines, *tally.explanations(), str(tally)]

    def _start(self, specs: list[str], label: str) -> None:
        setup, agent, launch, scratch = self._setup, self._agent, self._launch, self._scratch
        theirs = agent.variables(launch) if agent else launch.environ
        # What the user has to mend is reported here, before the command has the terminal.
        resolved, given = setup.settings(), [spec.partition("=")[::2] for spec in specs]
        options, self._enabled = setup.guard_options(), resolved.settings.enabled
        self._hosts += map(parse_host, _named_hosts(resolved.settings, given))
        WayOut(theirs)
        if agent and (obstacle := agent.obstacle(launch)):
            raise OSError(obstacle)
        confdir, config = setup.confdir, resolved.config
        if not _is_writable(confdir):
            confdir, specs = (
                scratch,
                [f"ctxguard_config={config}", *specs] if config.exists() else specs,
            )
        roots = trust.already_trusted(theirs)
        (scratch / trust.ROOTS_FILE).write_bytes(roots)
        label, *words = (os.fsencode(w).decode(errors="replace") for w in (label, *self.command))
        briefing = Briefing(words, self._hosts, options, specs, str(confdir), str(scratch), label)
        options = options | dict(given)
        has_ca = all((confdir / name).exists() for name in (trust.CA_FILE, trust.KEY_FILE))
        self.supervisor = Supervisor(briefing, _port_in(options), setup.confdir)
        if given or not has_ca:  # Only mitmproxy can check an option, or make a CA.
            self.supervisor.wait_until_ready()
        (scratch / trust.BUNDLE_FILE).write_bytes((confdir / trust.CA_FILE).read_bytes() + roots)

        route = theirs, address(self.supervisor.port), self._hosts, scratch / trust.BUNDLE_FILE
        ours = (
            environment.for_agent(*route, agent) if agent else environment.for_any_command(*route)
        )
        run = {RUN_VARIABLE: scratch.name, launching.AGENT_VARIABLE: agent.command if agent else ""}
        self.environ = os.environ | ours | run
        if agent:
            status = _status_command(state_path(options, os.environ, confdir))
            extra = agent.extra_arguments(launch, Additions(ours, status))
            self.command = [self.command[0], *extra, *launch.arguments]


def _named_hosts(settings: Settings, given: list[tuple[str, str]]) -> Sequence[str]:
    """A `--set` reaches the settings only once the guard is running, which is too late."""
    words = [value for option, value in given if option == "ctxguard_hosts"]
    return validated("hosts", words, "option ctxguard_hosts") or settings.hosts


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
    if system.WINDOWS or not state:
        return None
    line = shlex.join([sys.executable, "-Pm", "context_guard.cli.main", "line"])
    return f"CTXGUARD_STATE={shlex.quote(str(state.absolute()))} {line}"


def _port_in(options: Mapping[str, str]) -> int:
    port = options.get("listen_port") or "0"
    if not port.isdecimal() or int(port) >= 2**16:
        raise Problem(f"listen_port {port!r} is not a port")
    return int(port)


def _occupy_closed_streams() -> None:
    """Or a socket would get such a number. The command still finds them closed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        pass
    os.close(descriptor)
