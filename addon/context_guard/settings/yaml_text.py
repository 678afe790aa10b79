"""Reading YAML with every value as text, free of its guesses (065 is 53, 1:30 is 90)."""

from pathlib import Path
from typing import Any

import yaml

from context_guard.settings.errors import SettingsError

NOTHING = "", "~", "null"


class _Loader(yaml.BaseLoader):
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


def plain_spaces(text: str) -> str:
    """Text pasted from a web page has no-break spaces, which YAML takes for letters."""
    return text.replace("\N{NO-BREAK SPACE}", " ")


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        return parse_mapping(path.read_bytes(), path)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None


def parse_mapping(content: bytes, where: object) -> dict[str, Any]:
    try:
        document = yaml.load(content, _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise SettingsError(f"{where}, line {line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise SettingsError(f"{where}: not UTF-8 text at byte {error.position}") from None
    if not isinstance(document, dict):
        raise SettingsError(f"{where}: expected lines like `hard_percent: 69`, with the space")
    return document
