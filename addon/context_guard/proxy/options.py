"""The settings as mitmproxy options, kept in step with the environment and the YAML file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mitmproxy import ctx, optmanager
from mitmproxy.addonmanager import Loader

from context_guard.core.rules import Mode
from context_guard.settings.model import Settings
from context_guard.settings.sources import OPTION_PREFIX, OPTIONS, Resolved, config_path, resolve


class Sources:
    """Reads the settings, and notices when their file has changed."""

    def __init__(self) -> None:
        self._at_start: dict[str, Any] = {}
        self._file = Path()
        self._stamp: object = None

    def declare(self, loader: Loader) -> None:
        # Left to mitmproxy, a mistyped name is ignored, and a value of the wrong type silently
        # keeps the whole script from loading. So take them before it does.
        for option in [name for name in ctx.options.deferred if name.startswith(OPTION_PREFIX)]:
            self._at_start[option] = _as_given(option, ctx.options.deferred.pop(option))
        for option, name in OPTIONS.items():
            if option not in ctx.options:  # Declaring it again, on a reload, would reset it.
                value = _as_option(getattr(Settings(), name))
                loader.add_option(
                    option,
                    Sequence[str] if isinstance(value, list) else type(value),
                    value,
                    Settings.model_fields[name].description or "",
                    [mode.value for mode in Mode] if name == "action" else None,
                )

    def read(self) -> Resolved:
        # mitmproxy has no public way to tell an option left alone from one set to its default.
        declared = ctx.options._options
        edited = {
            o: declared[o].value for o in OPTIONS if declared[o].value is not optmanager.unset
        }
        given = self._at_start | edited
        confdir = Path(ctx.options.confdir).expanduser()
        self._file = config_path(given, os.environ, confdir)
        self._stamp = self._file_stamp()

        resolved = resolve(given, os.environ, confdir)
        for option in OPTIONS.keys() - edited:  # So that mitmweb shows the value in force.
            declared[option]._default = _as_option(getattr(resolved.settings, OPTIONS[option]))
        return resolved

    def file_changed(self) -> bool:
        return self._file_stamp() != self._stamp

    def _file_stamp(self) -> object:
        try:
            status = self._file.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino


def _as_option(value: Any) -> Any:
    """mitmproxy's options cannot be floats, mappings or enums."""
    if isinstance(value, dict):
        return [f"{model}={tokens}" for model, tokens in value.items()]
    if isinstance(value, float):
        return round(value)
    return str(value) if isinstance(value, Mode) else value


def _as_given(option: str, deferred: Any) -> Any:
    """A value from config.yaml comes as it is; those from `--set` come as a list of words."""
    words = getattr(deferred, "val", None)
    if words is None:
        return deferred
    return words if OPTIONS.get(option) == "windows" else words[-1] if words else "true"
