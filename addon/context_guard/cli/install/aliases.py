"""Finding a shell's alias or function that starts a program without its wrapper."""

import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_MARK = "ctxguard-definition-of:"
_PRINTS_DEFINITION = {
    "bash": 'printf "%s\\n" "${BASH_ALIASES[NAME]-}"; declare -f NAME | tail -n +2',
    "zsh": 'print -r -- "${aliases[NAME]-}" "${functions[NAME]-}"',
    "fish": "functions --no-details NAME | tail -n +2",
}
_MOST_SECONDS = 10


def detours(folder: Path, names: Sequence[str]) -> dict[str, str]:
    """A warning for each name that has one. A definition may hold a key, so it is never shown."""
    return {
        name: f"your shell has an alias or function named {name}, which goes round its wrapper. "
        f"Remove it, or have it call {folder / name}"
        for name, definition in _definitions(names).items()
        if not re.search(rf"(?<![\w/@.-]){re.escape(name)}(?![\w./-])", definition)
        and f"{folder.parent.name}/{folder.name}/{name}" not in definition
    }


def _definitions(names: Sequence[str]) -> dict[str, str]:
    """Only the shell itself knows what its start-up files come to."""
    shell = os.environ.get("SHELL", "bash")
    if not (names and (asking := _PRINTS_DEFINITION.get(Path(shell).name))):
        return {}
    lines = [f"echo {_MARK}{name}; {asking.replace('NAME', name)}" for name in names]
    printed = b""
    with suppress(OSError, subprocess.TimeoutExpired):
        printed = subprocess.run(
            [shell, "-ic", "\n".join([*lines, f"echo {_MARK}"])],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,  # Or an interactive shell would take over the terminal.
            timeout=_MOST_SECONDS,
        ).stdout
    found = (part.partition("\n") for part in os.fsdecode(printed).split(_MARK)[1:-1])
    return {name: definition for name, _, definition in found if definition.strip()}
