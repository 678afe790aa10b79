"""`ctxguard install` and `uninstall`. Each yields what it has to say."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from context_guard.cli.install import search_path, wrappers
from context_guard.cli.setup import Problem
from context_guard.clients import PROGRAMS


def install(confdir: Path, names: Sequence[str]) -> Iterator[str]:
    known = ", ".join(PROGRAMS)
    if unknown := [name for name in names if name not in PROGRAMS]:
        raise Problem(f"{unknown[0]!r} is not a known agent ({known}). Try `ctxguard run` for it")
    names = names or [name for name in PROGRAMS if wrappers.real_program(name)]
    if not names:
        raise Problem(f"no known agent is on PATH ({known})")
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
    if settings := [*_editor_settings(confdir, names)]:
        yield "\nEditors and SDKs have to be told of a wrapper:"
        yield from (f"  {where}\n    {setting}" for where, setting in settings)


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


def _editor_settings(confdir: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        wrapper = json.dumps(str(wrappers.path_of(confdir, name)), ensure_ascii=False)
        for where, setting in PROGRAMS[name].embedded_by:
            yield where, setting.format(wrapper)
