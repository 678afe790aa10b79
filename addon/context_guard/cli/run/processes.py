"""The processes that have a guard's address in their environment."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from context_guard.apis import wire
from context_guard.cli.run.plan import SERVER_MODULE, address
from context_guard.clients.program import Program

_INTERPRETER = re.compile(r"node|nodejs|bun|python[\d.]*", re.IGNORECASE)


def dependants(port: int) -> Iterator[psutil.Process]:
    mention = re.compile(rf"{re.escape(address(port))}(?!\d)")
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if any(map(mention.search, process.environ().values())):
                yield process


def names_of_dependants(port: int, command: psutil.Process | None = None) -> list[str]:
    """The command counts even if it hides its environment, as hardened programs do."""
    names = []
    for process in {*dependants(port), *filter(None, [command])}:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                names.append(f"{wire.label(process.name())} (pid {process.pid})")
    return sorted(names)


def is_from_a_tool(port: int, client_port: int, agent: Program, agent_pid: int | None) -> bool:
    """Whether a connection to the guard belongs to some other program than the agent."""
    for process in dependants(port):
        with suppress(psutil.Error):
            if process.pid != agent_pid and not any(map(agent.is_at, _paths(process))):
                ends = ((c.laddr, c.raddr) for c in process.net_connections("tcp") if c.raddr)
                if any((own.port, other.port) == (client_port, port) for own, other in ends):
                    return True
    return False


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
