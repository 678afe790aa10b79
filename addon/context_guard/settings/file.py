"""Reading the YAML settings file."""

from pathlib import Path
from typing import Any

import yaml

from context_guard.settings.model import Settings, SettingsError, unknown_name, validated

FILE_KEYS = [name for name in Settings.model_fields if name != "config"]


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, so that YAML's guesses (065 is 53, 1:30 is 90) play no part."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)  # Decodes all of it, from UTF-8 or UTF-16.
        self.buffer = plain_spaces(self.buffer)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_file(path: Path) -> dict[str, Any]:
    try:
        return parse_file(path.read_bytes(), path)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None


def plain_spaces(text: str) -> str:
    """Text pasted from a web page has no-break spaces, which YAML takes for letters."""
    return text.replace("\N{NO-BREAK SPACE}", " ")


def parse_file(content: bytes, path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(content, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise SettingsError(f"{path}, line {line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise SettingsError(f"{path}: not UTF-8 text at byte {error.position}") from None
    if not isinstance(document, dict):
        raise SettingsError(f"{path}: expected lines like `hard_percent: 69`, with the space")
    for name in document:
        if name not in FILE_KEYS:
            raise unknown_name(name, FILE_KEYS, str(path))
    return {
        name: validated(name, value, f"{path}: {name}")
        for name, value in document.items()
        if value not in ("", "~", "null")
    }
