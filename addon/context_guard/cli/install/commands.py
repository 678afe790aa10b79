"""`ctxguard install` and `uninstall`. Each yields what it has to say."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from context_guard.cli.install import aliases, search_path, wrappers
from context_guard.cli.setup import Problem
from context_guard.clients import PROGRAMS

_COMMAND = re.compile(r"\w[\w.+-]*", re.ASCII)
_NEEDED_BY_A_WRAPPER = "ctxguard", "env", "sh"
_RESCUE = "To have it shortened at once, run: ctxguard config set action rescue"


def install(confdir: Path, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        if not _COMMAND.fullmatch(name) or name in _NEEDED_BY_A_WRAPPER:
            raise Problem(f"{name!r} is not the name of a command that can be wrapped")
        if name not in PROGRAMS and not wrappers.real_program(name):
            raise Problem(f"{name!r} is not on PATH")
    names = names or [name for name in PROGRAMS if wrappers.real_program(name)]
    if not names:
        raise Problem(f"no known agent is on PATH ({', '.join(PROGRAMS)}). Name your own command")
    folder = wrappers.folder_in(confdir)
    if others := [path for path in folder.glob("[!.]*") if not wrappers.is_wrapper(path)]:
        raise Problem(f"{folder} has to hold wrappers alone. Move {others[0].name} out of it")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / wrappers.SIGN).exists():
        (folder / wrappers.SIGN).touch()
    changes = [f"Wrote {wrappers.path_of(confdir, n)}." for n in names if _write(confdir, n)]
    changes += search_path.add(folder)
    yield from changes or ["Nothing needed changing."]
    yield f"In a new terminal, these start behind a guard: {', '.join(names)}."
    for name in names:
        if name not in PROGRAMS:
            yield f"{name} is not a known agent, so it gets its first refusal unchanged. {_RESCUE}"
        elif PROGRAMS[name].cost:
            yield PROGRAMS[name].cost
    yield from (f"Warning: {text}" for text in aliases.detours(folder, names).values())
    yield f"Editors and SDKs have to be given a wrapper's path, in {folder}: see docs/install.md."


def uninstall(confdir: Path) -> Iterator[str]:
    folder, changes = wrappers.folder_in(confdir), []
    for path in wrappers.installed(confdir):
        path.unlink()
        changes.append(f"Removed {path}.")
    with suppress(OSError):
        (folder / wrappers.SIGN).unlink(missing_ok=True)
        folder.rmdir()
    changes += search_path.remove(folder)
    yield from changes or ["Nothing was installed."]
    if changes:
        yield "Open a new terminal, and undo any editor setting that names a wrapper."
        yield "The settings and the store are kept."


def _write(confdir: Path, name: str) -> bool:
    path, text = wrappers.path_of(confdir, name), wrappers.text_for(confdir, name)
    changed = not path.exists() or path.read_bytes() != text
    if changed:
        path.write_bytes(text)
    path.chmod(0o755)
    return changed
