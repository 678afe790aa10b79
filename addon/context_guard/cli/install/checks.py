"""What `ctxguard doctor` checks of the wrappers, and of the agents' own settings."""

import json
import os
import re
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from context_guard.cli import system
from context_guard.cli.install import aliases, wrappers
from context_guard.cli.setup import Finding
from context_guard.clients import PROGRAMS
from context_guard.clients.program import Launch

_PROXY = re.compile(
    r"""(?im)^(?![ \t]*(?:#|//)).*?\b(?:https?_|all_)?proxy["']?\s*[:=]\s*["']?(https?://[^\s"',]+)"""
)


def of_wrappers(confdir: Path) -> Iterator[Finding]:
    found = {wrappers.name_of(path): path for path in wrappers.installed(confdir)}
    detours = aliases.detours(wrappers.folder_in(confdir), [*found])
    for name, path in found.items():
        first = shutil.which(name)
        if name in detours:
            yield Finding("fail", detours[name])
        elif not any(Path(folder) == path.parent for folder in os.get_exec_path()):
            advice = "Open a new terminal, or run `ctxguard install` again."
            yield Finding("fail", f"{path.parent} is not on PATH, so {name} is unguarded. {advice}")
        elif first and not path.samefile(first):
            advice = "Move ctxguard's line to the end of your shell's start-up file."
            yield Finding("fail", f"{first} comes before its wrapper on PATH. {advice}")
        elif not wrappers.real_program(name):
            yield Finding("note", f"{name} has a wrapper, but is not on PATH itself")
        elif not first or path.read_bytes() != wrappers.text_for(confdir, name):
            yield Finding("note", f"{path} is out of date. Run: ctxguard install {name}")
        else:
            yield Finding("ok", f"{name} starts behind a guard")
    if bare := [name for name in PROGRAMS if name not in found and wrappers.real_program(name)]:
        yield Finding("note", f"no wrapper guards {', '.join(bare)}. Run: ctxguard install")


def of_proxies() -> Iterator[Finding]:
    """One that was set for a guard started by hand cuts the agent off once that guard stops."""
    launch = Launch((), system.environment(), Path.cwd())
    for name, program in PROGRAMS.items():
        own = dict(program.variables(launch).items() - launch.environ.items())
        texts = "\n".join([json.dumps(own, indent=0), *program.configuration(launch)])
        addresses = {urlsplit(url).netloc.rpartition("@")[2] for url in _PROXY.findall(texts)}
        for address in sorted(addresses):
            if not _is_listening(address):
                advice = "Start it, or take it out of them."
                yield Finding(
                    "fail",
                    f"nothing listens on {address}, the proxy in {name}'s own settings. {advice}",
                )


def _is_listening(address: str) -> bool:
    try:
        url = urlsplit(f"//{address}")
        socket.create_connection((url.hostname, url.port or 80), timeout=2).close()
    except (OSError, ValueError):
        return False
    return True
