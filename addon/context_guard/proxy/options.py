"""The settings as mitmproxy options, kept in step with the environment and the YAML file."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mitmproxy import ctx, optmanager
from mitmproxy.addonmanager import Loader

from context_guard.core.thresholds import Mode
from context_guard.proxy.edits import LiveOptions
from context_guard.settings.errors import SettingsError
from context_guard.settings.model import IN_TOKENS, Settings, as_words
from context_guard.settings.places import OPTION_PREFIX, config_path
from context_guard.settings.sources import OPTIONS, Resolved, resolve

_REPEATABLE = "windows", "models", "hosts"


class Sources:
    """Reads the settings, and notices when their file has changed."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._at_start: dict[str, Any] = {}
        self._edits = LiveOptions(on_change)
        self._refused: set[str] = set()
        self._file = Path()
        self._stamp: object = None

    def declare(self, loader: Loader) -> None:
        # Left to mitmproxy, a mistyped name is ignored, and a value of the wrong type silently
        # keeps the whole script from loading. So take them before it does.
        for option in [name for name in ctx.options.deferred if name.startswith(OPTION_PREFIX)]:
            self._at_start[option] = _as_given(option, ctx.options.deferred.pop(option))
        for option, name in OPTIONS.items():
            if option not in ctx.options:  # Declaring it again, on a reload, would reset it.
                value = _as_option(name, Settings())
                loader.add_option(
                    option,
                    _option_type(name, value),
                    value,
                    Settings.model_fields[name].description or "",
                    [mode.value for mode in Mode] if name == "action" else None,
                )

    def take_edits(self, options: set[str], live: Settings | None) -> None:
        """`live` is what is in force, if the guard is running. Raises to refuse an edit."""
        # mitmproxy has no public way to tell an option left alone from one set to its default.
        declared, in_force = ctx.options._options, self._edits.in_force
        for option in options & self._refused:
            # This is mitmproxy going back to the last keystroke, which may never have applied.
            self._edits.undo(option)
            declared[option].value = in_force.get(option, optmanager.unset)
        options, self._refused = options - self._refused, set()
        edited = {
            o: declared[o].value for o in options if declared[o].value is not optmanager.unset
        }
        for option in options:
            self._edits.withdraw(option)
        self._refused = options
        if unreadable := [OPTIONS[option] for option, value in edited.items() if value is None]:
            raise SettingsError(f"{unreadable[0]} must be a number above 0")
        resolve(self._at_start | in_force | edited, os.environ, _confdir())
        if live:
            self._edits.offer(edited, live)
        else:
            in_force |= edited
        self._refused = set()
        for option in options - edited.keys():
            in_force.pop(option, None)

    def read(self) -> Resolved:
        given = self._at_start | self._edits.in_force
        self._file = config_path(given, os.environ, _confdir())
        self._stamp = self._file_stamp()

        resolved = resolve(given, os.environ, _confdir())
        for option in OPTIONS.keys() - self._edits.in_force:  # So that mitmweb shows it.
            ctx.options._options[option]._default = _as_option(OPTIONS[option], resolved.settings)
        return resolved

    def file_changed(self) -> bool:
        return self._file_stamp() != self._stamp

    def _file_stamp(self) -> object:
        try:
            status = self._file.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino


def _confdir() -> Path:
    return Path(ctx.options.confdir).expanduser()


def _option_type(name: str, value: Any) -> Any:
    """mitmweb sends null for what is no number, and only an optional type lets the guard see that
    and say so. But it then sends null for 0 too, which `repeat_percent` has a use for."""
    if type(value) is int and name != "repeat_percent":
        return int | None
    return Sequence[str] if isinstance(value, list) else type(value)


def _as_option(name: str, settings: Settings) -> Any:
    """mitmproxy's options cannot be floats, mappings or enums."""
    value = getattr(settings, name)
    if isinstance(value, dict):
        return as_words(value)
    if isinstance(value, float):
        return round(value)
    return str(value or "") if isinstance(value, Mode) or name in IN_TOKENS else value


def _as_given(option: str, deferred: Any) -> Any:
    """A value from config.yaml comes as it is; those from `--set` come as a list of words."""
    words = getattr(deferred, "val", None)
    if words is None:
        return deferred
    return words if OPTIONS.get(option) in _REPEATABLE else words[-1] if words else "true"
