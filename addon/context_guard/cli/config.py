"""`ctxguard config`."""

import os
import time
from fnmatch import fnmatchcase
from typing import Any

from rich.table import Column, Table

from context_guard.cli.setup import Problem, Setup, console
from context_guard.cli.yaml_edit import edit
from context_guard.core.model import Request
from context_guard.core.windows import FORGOTTEN, Basis, Fact, Scope, Slot, Source
from context_guard.settings.file import FILE_KEYS
from context_guard.settings.model import as_text, unknown_name
from context_guard.settings.places import IN_MEMORY, config_path
from context_guard.settings.table import bundled_table
from context_guard.store import reading
from context_guard.store.database import Database


def show(setup: Setup) -> None:
    resolved = setup.settings()
    values = dict(resolved.settings) | {
        "state": resolved.state or IN_MEMORY,
        "config": resolved.config,
    }
    table = _table("Setting", "Value", "From")
    for name, value in values.items():
        table.add_row(name, _text(value), resolved.origins[name])
    console.print(table)
    for warning in resolved.warnings:
        console.print(f"warning: {warning}")
    console.print()
    console.print(_windows_table(setup))


def change(setup: Setup, name: str, value: str | None) -> None:
    if name not in FILE_KEYS:
        raise unknown_name(name, FILE_KEYS, "config")
    path = config_path(setup.guard_options(), os.environ, setup.confdir)
    edit(path, name, value)
    resolved = setup.settings()
    console.print(f"{name} is now {_text(getattr(resolved.settings, name))}", soft_wrap=True)
    if resolved.origins[name] not in (str(path), "default"):
        console.print(f"warning: the {resolved.origins[name]} overrides {path}", soft_wrap=True)
    for warning in resolved.warnings:
        console.print(f"warning: {warning}", soft_wrap=True)


def forget(setup: Setup, model: str) -> None:
    with setup.store(read_only=False) as database:
        learned = _learned(database) if database else set()
        learned = {
            (scope, slot)
            for scope, slot in learned
            if fnmatchcase(scope.model.lower(), model.lower())
        }
        if not database or not learned:
            raise Problem(f"nothing has been learned about {model}")
        # A running guard holds each thread's limits in memory, and lifts them when it sees this.
        models, now = {Scope(scope.host, scope.model) for scope, _ in learned}, time.time()
        marks = {(scope, FORGOTTEN): Fact(0, now) for scope in models}
        database.write((), (), {**dict.fromkeys(learned), **marks})
    for scope in sorted(models):
        console.print(f"Forgot {scope.model} on {scope.host}")


def _learned(database: Database) -> set[tuple[Scope, Slot]]:
    """Mends, and limits that are not on tokens, are kept with the threads alone."""
    facts = {key for key in database.windows() if key[1][0] not in (Basis.CATALOG, Basis.FORGOTTEN)}
    return facts | {
        (Scope(thread.host, thread.model), FORGOTTEN)
        for thread in database.threads(0)
        if any(own.limits or own.mends for own in thread.lessons.values())
    }


def _windows_table(setup: Setup) -> Table:
    bundled, now = bundled_table(), time.time()
    windows, facts = setup.windows()
    table = _table("Model", "Window", "Source", "Applies to")

    def add(scope: Scope, profile: str, thread: str, applies_to: str, *sources: Source) -> None:
        request = Request(items=(), profile=profile, **scope._asdict())
        window = windows.resolve(request, thread, now)
        if window and window.source in sources:
            table.add_row(scope.model, f"{window.tokens:,}", window.source, applies_to)

    for pattern, tokens in windows.overrides.items():
        table.add_row(pattern, f"{tokens:,}", Source.OVERRIDE, "every host")
    with setup.store() as database:
        clients = reading.clients(database.connection) if database else {}
    for scope, thread in sorted(
        {(scope, thread) for scope, (basis, thread) in facts if basis is not Basis.FORGOTTEN}
    ):
        host = f"{scope.host} (long context)" if scope.long_context else scope.host
        where = f"{host} {thread[-8:]}".rstrip()
        profile = clients.get((scope.host, scope.model), "")
        add(scope, profile, thread, where, Source.LEARNED, Source.CATALOG)
    lists = {
        **{name: profile.models for name, profile in bundled.profiles.items()},
        "": bundled.models,
    }
    for profile, models in lists.items():
        for model in models:
            where = profile or "the API"
            add(Scope("", model), profile, "", where, Source.ESTIMATE, Source.OVERRIDE)
    return table


def _table(*headings: str) -> Table:
    return Table(*(Column(heading, overflow="fold") for heading in headings), box=None)


def _text(value: Any) -> str:
    return as_text(value) or "the default"
