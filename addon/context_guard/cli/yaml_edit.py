"""Changing one key of the YAML file, and nothing else that the user wrote there."""

import io
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from context_guard.settings.errors import SettingsError
from context_guard.settings.file import settings_in
from context_guard.settings.model import as_text, validated
from context_guard.settings.yaml_text import parse_mapping, plain_spaces

_PLACEHOLDER = "ctxguard-placeholder"


def edit(path: Path, name: str, value: str | None) -> None:
    """None removes the key. The file is replaced in one step, and only by one that is valid."""
    path = path.resolve()  # A symlink into a dotfiles repository stays one.
    before = path.read_bytes() if path.exists() else b""
    try:
        after = _edited(plain_spaces(before.decode("utf-8-sig")), name, value).encode()
    except (YAMLError, UnicodeDecodeError, TypeError):
        # Says what is wrong with it, if the guard would refuse it too.
        settings_in(parse_mapping(before, path), path)
        raise SettingsError(f"{path} has to be edited by hand, or saved as UTF-8") from None
    settings_in(parse_mapping(after, path), path)

    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(after)
    if path.exists():
        shutil.copymode(path, draft)
    draft.replace(path)


def _edited(text: str, name: str, value: str | None) -> str:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    source = text.replace("\r\n", "\n")
    # A file of comments alone would load as nothing, and lose them.
    document = yaml.load(source) or yaml.load(f"{source.rstrip()}\n{_PLACEHOLDER}: 0".lstrip())
    if not isinstance(document, CommentedMap):
        raise TypeError
    if value is None:
        if name in document:
            document[name] = None  # Removing the key would take the comments after it along.
    else:
        given = validated(name, value, name)
        if isinstance(given, dict) and not isinstance(document.get(name), dict):
            document[name] = _plain(validated(name, document.get(name) or {}, name))
        _merge(document, {name: _plain(given)})
    document.pop(_PLACEHOLDER, None)
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue().replace("\n", "\r\n" if "\r\n" in text else "\n")


def _merge(mapping: dict[Any, Any], changes: dict[str, Any]) -> None:
    spelling = {str(key).lower(): key for key in mapping}
    for name, value in changes.items():
        key = spelling.get(name, name)
        if isinstance(value, dict) and isinstance(mapping.get(key), dict):
            _merge(mapping[key], value)
        else:
            mapping[key] = value


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int | list) else as_text(value)
