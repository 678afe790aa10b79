"""Combining the three sources: an option beats a variable, which beats the file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from context_guard.settings.file import settings_in
from context_guard.settings.model import Settings, unknown_name, validated
from context_guard.settings.places import ENABLED_ALIAS, OPTION_PREFIX, config_path, state_path
from context_guard.settings.yaml_text import read_mapping

OPTIONS = {OPTION_PREFIX + name: name for name in Settings.model_fields}
VARIABLES = {
    # The names used by codex-multi-auth's guard come first, so that ours win.
    ENABLED_ALIAS: "enabled",
    "CODEX_AUTH_CONTEXT_BUDGET_SOFT_PCT": "soft_percent",
    "CODEX_AUTH_CONTEXT_BUDGET_HARD_PCT": "hard_percent",
    **{option.upper(): name for option, name in OPTIONS.items()},
}

Found = dict[str, tuple[Any, str]]
"""Each setting's value, and where it came from."""


@dataclass(frozen=True)
class Resolved:
    settings: Settings
    origins: Mapping[str, str]
    warnings: list[str]
    config: Path
    state: Path | None


def resolve(options: Mapping[str, Any], environ: Mapping[str, str], confdir: Path) -> Resolved:
    """`options` holds the mitmproxy options that the user has set, under their full names."""
    found = _above_the_file(options, environ)
    config = config_path(options, environ, confdir)
    if "config" in found or config.exists():
        from_file = settings_in(read_mapping(config), config)
        found = {name: (value, str(config)) for name, value in from_file.items()} | found

    given = Settings.model_construct(**{name: value for name, (value, _) in found.items()})
    settings, warnings = given.clamped()
    return Resolved(
        settings,
        {name: found[name][1] if name in found else "default" for name in Settings.model_fields},
        warnings,
        config,
        state_path(options, environ, confdir),
    )


def _above_the_file(options: Mapping[str, Any], environ: Mapping[str, str]) -> Found:
    return _pick(environ, VARIABLES, "variable") | _pick(options, OPTIONS, "option")


def _pick(source: Mapping[str, Any], names: Mapping[str, str], what: str) -> Found:
    prefix = OPTION_PREFIX if what == "option" else OPTION_PREFIX.upper()
    for key in source:
        if key.startswith(prefix) and key not in names:
            raise unknown_name(key, (name for name in names if name.startswith(prefix)), what)
    return {
        name: (validated(name, source[key], f"{what} {key}"), f"{what} {key}")
        for key, name in names.items()
        if source.get(key) not in (None, "")
    }
