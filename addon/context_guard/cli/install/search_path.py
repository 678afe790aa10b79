"""Putting the wrappers' folder first on the user's PATH, and taking it off again."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from context_guard.cli import system

_MARK = "# added by ctxguard install"
_WITH_A_BREAK = b", with the line break before it"
_LOGIN_FILES = ".bash_profile", ".bash_login", ".profile"
_SHELLS = "bash", "zsh", "fish"


def add(folder: Path) -> Iterator[str]:
    """Yields what it changed, or what the user has to do instead."""
    if system.WINDOWS:
        if str(folder) not in (folders := system.users_path()):
            system.set_users_path([str(folder), *folders])
            yield f"Put {folder} first in your account's Path."
        return
    shell = Path(os.environ.get("SHELL", "bash")).name
    line = _line(shell, folder)
    if shell not in _SHELLS:
        yield f"Put {folder} first on PATH in the start-up file of {shell}, as by:\n  {line}"
        return
    for path in _files_to_edit(shell):
        try:
            if _append(path, os.fsencode(line)):
                yield f"Added a line to {path}."
        except OSError as error:
            yield f"Cannot write {path} ({error.strerror}). Add this line to it:\n  {line}"


def remove(folder: Path) -> Iterator[str]:
    if system.WINDOWS:
        if str(folder) in (folders := system.users_path()):
            system.set_users_path([other for other in folders if other != str(folder)])
            yield f"Took {folder} out of your account's Path."
        return
    for shell in _SHELLS:  # The user may have changed shells since.
        line = _line(shell, folder)
        for path in filter(Path.is_file, _startup_files(shell)):
            try:
                if _take_out(path, os.fsencode(line)):
                    yield f"Removed a line from {path}."
            except OSError as error:
                yield f"Cannot write {path} ({error.strerror}). Remove this line from it:\n  {line}"


def _line(shell: str, folder: Path) -> str:
    quoted = shlex.quote(str(folder))
    return (
        f"set -gx PATH {quoted} $PATH {_MARK}"
        if shell == "fish"
        else f'export PATH={quoted}:"$PATH" {_MARK}'
    )


def _startup_files(shell: str) -> list[Path]:
    home = Path.home()
    return {
        "bash": [home / name for name in (".bashrc", *_LOGIN_FILES)],
        "zsh": [Path(os.environ.get("ZDOTDIR") or home, ".zshrc")],
        "fish": [Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "fish/config.fish")],
    }[shell]


def _files_to_edit(shell: str) -> list[Path]:
    """A login bash reads only the first of its own files, which often puts ~/.local/bin first."""
    main, *for_login = _startup_files(shell)
    found = [path for path in for_login if path.exists()]
    return [main, *(found or for_login * system.TERMINALS_LOG_IN)[:1]]


def _append(path: Path, line: bytes) -> bool:
    """Files are written in place, so that a link stays a link."""
    before = path.read_bytes() if path.exists() else b""
    if re.search(rb"(?m)^" + re.escape(line), before):
        return False
    is_open_line = before and not before.endswith(b"\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(b"\n" + line + _WITH_A_BREAK + b"\n" if is_open_line else line + b"\n")
    return True


def _take_out(path: Path, line: bytes) -> bool:
    before = path.read_bytes()
    after = before.removesuffix(b"\n" + line + _WITH_A_BREAK + b"\n")
    after = re.sub(rb"(?m)^%b(?:%b)?(?:\r?\n|\Z)" % (re.escape(line), _WITH_A_BREAK), b"", after)
    if after != before:
        path.write_bytes(after)
    return after != before
