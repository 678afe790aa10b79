"""The wrappers' files, and finding the real programs behind them.

A wrapper is a script of the system's own, since it has to work after ctxguard is gone.
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from context_guard.cli import system

SIGN = ".ctxguard"
"""A folder that holds a file of this name holds wrappers. They look for it too."""
STARTED_VARIABLE = "AGENTS_STARTED_BY_CTXGUARD"
"""The programs that wrappers have started. One that leads back to a wrapper is skipped."""
_MARK = b"Written by `ctxguard install`"
_SUFFIX = ".cmd" if system.WINDOWS else ""


def folder_in(confdir: Path) -> Path:
    return confdir / "bin"


def path_of(confdir: Path, name: str) -> Path:
    return folder_in(confdir) / f"{name}{_SUFFIX}"


def name_of(path: Path) -> str:
    return path.stem if system.WINDOWS else path.name


def installed(confdir: Path) -> list[Path]:
    return sorted(filter(is_wrapper, folder_in(confdir).glob("*")))


def is_wrapper(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.read(200)


def stands_for(command: str) -> bool:
    """Whether typing `command` would start a wrapper."""
    found = shutil.which(command)
    return bool(found and (Path(found).parent / SIGN).exists())


def real_program(command: str) -> str | None:
    folders = (folder for folder in os.get_exec_path() if not Path(folder, SIGN).exists())
    return shutil.which(name_of(Path(command)), path=os.pathsep.join(folders))


def text_for(confdir: Path, name: str) -> bytes:
    real = real_program(name)
    values = {
        "NAME": name,
        "PYTHON": sys.executable,
        "CONFDIR": str(confdir),
        "FOLDER": str(folder_in(confdir)),
        "FOUND_IN": str(Path(real).absolute().parent) if real else "",
    }
    template = Path(__file__).with_name(f"wrapper{_SUFFIX or '.sh'}").read_text("utf-8")
    quote = (lambda value: value.replace("%", "%%")) if system.WINDOWS else shlex.quote
    text = re.sub("@([A-Z_]+)@", lambda field: quote(values[field[1]]), template)
    return text.replace("\n", "\r\n").encode("oem") if system.WINDOWS else os.fsencode(text)
