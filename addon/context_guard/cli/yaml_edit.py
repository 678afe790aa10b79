"""Changing one key of the YAML file, and nothing else that the user wrote there."""

import io
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from context_guard.settings.file import parse_file, plain_spaces
from context_guard.settings.model import SettingsError, validated

_PLACEHOLDER = "ctxguard-placeholder"


def edit(path: Path, name: str, value: str | None) -> None:
    """None removes the key. The file is replaced in one step, and only by one that is valid."""
    path = path.resolve()  # A symlink into a dotfiles repository stays one.
    before = path.read_bytes() if path.exists() else b""
    try:
        after = _edited(plain_spaces(before.decode("utf-8-sig")), name, value).encode()
    except (YAMLError, UnicodeDecodeError, TypeError):
        parse_file(before, path)  # Says what is wrong with it, if the guard would refuse it too.
        raise SettingsError(f"{path} has to be edited by hand, or saved as UTF-8") from None
    parse_file(after, path)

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
        _assign(document, name, validated(name, value, name))
    document.pop(_PLACEHOLDER, None)
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue().replace("\n", "\r\n" if "\r\n" in text else "\n")


def _assign(document: CommentedMap, name: str, value: Any) -> None:
    if isinstance(value, float):
        document[name] = int(value) if value.is_integer() else value
    elif not isinstance(value, dict):
        document[name] = value if isinstance(value, bool) else str(value)
    elif isinstance(document.get(name), dict):
        spelling = {str(model).lower(): model for model in document[name]}
        document[name].update({spelling.get(model, model): size for model, size in value.items()})
    else:
        document[name] = validated(name, document.get(name) or {}, name) | value
