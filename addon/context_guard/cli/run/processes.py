"""The processes that have a guard's address in their environment."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from context_guard.apis import wire
from context_guard.cli import system
from context_guard.cli.run.channel import SERVER_MODULE, address
from context_guard.clients.program import Program

_INTERPRETER = re.compile(r"(?:node|nodejs|bun|python[\d.]*)(?:\.exe)?", re.IGNORECASE)


class Dependants:
    def __init__(self, port: int) -> None:
        self._port, self._mention = port, re.compile(rf"{re.escape(address(port))}(?!\d)")
        self._command: psutil.Process | None = None
        self._descendants: set[psutil.Process] = set()

    def follow(self, pid: int) -> None:
        with suppress(psutil.Error):
            self._command = psutil.Process(pid)

    def kill_command(self) -> None:
        with suppress(psutil.Error):
            if self._command:
                self._command.kill()

    def note_descendants(self) -> None:
        """Where a process may hide its environment, its descent is all that shows what it has."""
        if system.HIDES_ENVIRONMENTS:
            living = {p for p in (self._command, *self._descendants) if p and p.is_running()}
            for process in [*living]:
                with suppress(psutil.Error):
                    living.update(process.children(recursive=True))
            self._descendants = living

    def names(self) -> list[str]:
        """Of those that the guard has to stay for. On Windows it stays for none."""
        names = []
        for process in () if system.WINDOWS else {*self._found(), *filter(None, [self._command])}:
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    names.append(f"{wire.label(process.name())} (pid {process.pid})")
        return sorted(names)

    def is_tool_at(self, client_port: int, agent: Program) -> bool:
        """Whether a connection to the guard belongs to some other program than the agent."""
        for process in self._found():
            with suppress(psutil.Error, OSError):
                if process != self._command and not any(map(agent.is_at, _paths(process))):
                    ends = ((c.laddr, c.raddr) for c in process.net_connections("tcp") if c.raddr)
                    if any((own.port, far.port) == (client_port, self._port) for own, far in ends):
                        return True
        return False

    def _found(self) -> Iterator[psutil.Process]:
        self.note_descendants()
        for process in psutil.process_iter():
            values: Collection[str] = ()
            with suppress(psutil.Error, OSError):
                values = process.environ().values()
            if any(map(self._mention.search, values)) if values else process in self._descendants:
                yield process


def servers(confdir: Path) -> Iterator[tuple[int, int]]:
    """The process id and the port of each guard that `run` has started on this folder."""
    for process in psutil.process_iter(["cmdline"]):
        match process.info["cmdline"]:
            case [*_, "-m", module, port, folder] if (module, folder) == (
                SERVER_MODULE,
                str(confdir),
            ):
                yield process.pid, int(port)


def _paths(process: psutil.Process) -> list[str]:
    program, *arguments = process.cmdline() or [""]
    scripts = [word for word in arguments if not word.startswith("-")]
    return [program, process.exe(), *scripts[: bool(_INTERPRETER.fullmatch(Path(program).name))]]
