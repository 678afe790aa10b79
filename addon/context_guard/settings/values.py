"""The ways in which people write values."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from context_guard.settings.yaml_text import NOTHING, parse_mapping

_TOKENS = re.compile(r"(\d+|\d{1,3}(?:[,_' \xa0\u202f]\d{3})+)(?:\.0)?|(\d+(?:\.\d+)?) ?([km])")
_ENTRY_SEPARATOR = re.compile(r"[;\n]|,(?!\d{3}(?:\W|$))|(?<!:)\s+(?=[^\s=]+\s*=)")
_MODEL_SETTING = re.compile(r"\s*(?:(\S+?)\s*[:.]\s*)?(\w+)\s*=(.*)")


def percent(value: Any) -> float:
    text = str(value).strip().removesuffix("%").strip()
    if not re.fullmatch(r"[+-]?\d+(?:[.,]\d{1,2}|\.\d+)?", text):
        raise ValueError(f"{value!r} is not a percentage such as 65 or 65%")
    number = float(text.replace(",", "."))
    if 0 < number < 1:
        raise ValueError(f"{value!r} looks like a fraction; write {number * 100:g}")
    return number


def tokens(value: Any, of: str = "") -> int:
    if match := _TOKENS.fullmatch(str(value).strip().lower()):
        whole, number, unit = match.groups()
        scale = 1000 if unit == "k" else 1_000_000
        count = int(re.sub(r"\D", "", whole)) if whole else round(float(number) * scale)
        if 0 < count < 10**9:
            return count
    subject = f"{of}: " if of else ""
    raise ValueError(f"{subject}{value!r} is not a token count such as 200000, 200,000 or 200k")


def tokens_or_none(value: Any) -> int | None:
    return None if word(str(value)) in ("", "none", "off") else tokens(value)


def word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def windows(value: Any) -> dict[str, int]:
    if isinstance(value, Mapping):
        return {word(str(model)): tokens(size, model) for model, size in value.items()}
    if isinstance(value, list | tuple):
        return {model: size for entry in value for model, size in windows(entry).items()}
    pairs = [entry.rpartition("=") for entry in _entries(value)]
    if not all(model.strip() for model, _, _ in pairs):
        raise ValueError(f"{value!r} is not MODEL=TOKENS, such as gpt-5*=200k")
    return windows({model: size for model, _, size in pairs})


def address(text: str) -> tuple[str, int | None] | None:
    """The host and the port in a name, name:port or URL."""
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"//{text}")
        return (url.hostname, url.port) if url.hostname else None
    return None


def hosts(value: Any) -> list[str]:
    if isinstance(value, list | tuple):
        return [host for entry in value for host in hosts(entry)]
    words = re.findall(r"[^\s,;]+", value) if isinstance(value, str) else [str(value)]
    for text in words:
        if not isinstance(value, str) or not address(text):
            raise ValueError(f"{text!r} is not a name, name:port or URL")
    return words


def by_model(value: Any) -> list[tuple[str, str, Any]]:
    """The model, name and value of each setting."""
    if isinstance(value, list | tuple):
        return [setting for entry in value for setting in by_model(entry)]
    if isinstance(value, str) and re.match(r"\s*\{|[^=]*:\s*\{", value):
        value = parse_mapping(value.encode(), "as YAML")
    if not isinstance(value, Mapping):
        return _by_model_in_text(str(value))
    for model, own in value.items():
        if not isinstance(own, Mapping) and own not in NOTHING:
            raise ValueError(f"{model}: expected settings under it, such as `hard_tokens: 300k`")
    return [
        (word(str(model)), name, setting)
        for model, own in value.items()
        for name, setting in (own.items() if isinstance(own, Mapping) else ())
        if setting not in NOTHING
    ]


def _by_model_in_text(text: str) -> list[tuple[str, str, Any]]:
    model, found = "", []
    for entry in _entries(text):
        match = _MODEL_SETTING.fullmatch(entry)
        if not match or not (model := match[1] or model):
            raise ValueError(f"{text!r} is not MODEL:NAME=VALUE, such as claude-*:hard_tokens=300k")
        found.append((word(model), match[2], match[3]))
    return found


def _entries(value: Any) -> list[str]:
    return [entry for entry in _ENTRY_SEPARATOR.split(str(value)) if entry.strip()]
