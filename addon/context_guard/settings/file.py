"""The YAML settings file."""

from pathlib import Path
from typing import Any

from context_guard.settings.model import Settings, unknown_name, validated
from context_guard.settings.yaml_text import NOTHING

FILE_KEYS = [name for name in Settings.model_fields if name != "config"]


def settings_in(document: dict[str, Any], path: Path) -> dict[str, Any]:
    for name in document:
        if name not in FILE_KEYS:
            raise unknown_name(name, FILE_KEYS, str(path))
    return {
        name: validated(name, value, f"{path}: {name}")
        for name, value in document.items()
        if value not in NOTHING
    }
