"""What every command starts from: mitmproxy's configuration folder, and what is in it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console

from context_guard.core.windows import Facts, Windows
from context_guard.settings.errors import SettingsError
from context_guard.settings.places import OPTION_PREFIX, mitmproxy_files
from context_guard.settings.sources import Resolved, resolve
from context_guard.settings.table import bundled_table
from context_guard.store.database import Database

# Markup is off because names from traffic are printed.
console = Console(markup=False, emoji=False, highlight=False)


class Problem(Exception):
    """Something for the user to mend. Printed as one line, without a traceback."""


class Finding(NamedTuple):
    grade: str
    text: str


@dataclass(frozen=True)
class Setup:
    confdir: Path

    def mitmproxy_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        for path in mitmproxy_files(self.confdir):
            from mitmproxy import exceptions, optmanager  # Slow to load.

            try:
                options |= optmanager.parse(path.read_text("utf-8"))
            except (exceptions.OptionsError, UnicodeDecodeError) as error:
                raise SettingsError(f"{path}: {error}") from None
        return options

    def guard_options(self) -> dict[str, Any]:
        return {k: v for k, v in self.mitmproxy_options().items() if k.startswith(OPTION_PREFIX)}

    def settings(self) -> Resolved:
        return resolve(self.guard_options(), os.environ, self.confdir)

    @contextmanager
    def store(self, *, read_only: bool = True) -> Iterator[Database | None]:
        """None if nothing has been stored yet."""
        path = self.settings().state
        if path is None or not path.exists() or not path.stat().st_size:
            yield None
            return
        try:
            with Database(path, read_only=read_only) as database:
                yield database
        except sqlite3.Error as error:
            raise Problem(f"cannot use {path}: {error}") from None

    def windows(self) -> tuple[Windows, Facts]:
        """As a guard that started now would believe them, and the stored facts behind that."""
        windows = Windows(bundled_table())
        windows.overrides = self.settings().settings.windows
        with self.store() as database:
            facts = database.windows() if database else {}
        windows.apply(facts)
        return windows, facts
