"""The one definition of every setting, and the ways people write their values."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from context_guard.core.rules import Mode, Rules

IN_MEMORY = ":memory:"

_TOKENS = re.compile(r"(\d+|\d{1,3}(?:[,_' \xa0\u202f]\d{3})+)(?:\.0)?|(\d+(?:\.\d+)?) ?([km])")
_ENTRY_SEPARATOR = re.compile(r"[;\n]|,(?!\d{3}(?:\W|$))|\s+(?=[^\s=]+\s*=)")
_LOWEST_HARD = 10


class SettingsError(ValueError):
    pass


def _percent(value: Any) -> float:
    text = str(value).strip().removesuffix("%").strip()
    if not re.fullmatch(r"[+-]?\d+(?:[.,]\d{1,2}|\.\d+)?", text):
        raise ValueError(f"{value!r} is not a percentage such as 65 or 65%")
    number = float(text.replace(",", "."))
    if 0 < number < 1:
        raise ValueError(f"{value!r} looks like a fraction; write {number * 100:g}")
    return number


def _tokens(model: str, value: Any) -> int:
    if match := _TOKENS.fullmatch(str(value).strip().lower()):
        whole, number, unit = match.groups()
        scale = 1000 if unit == "k" else 1_000_000
        tokens = int(re.sub(r"\D", "", whole)) if whole else round(float(number) * scale)
        if 0 < tokens < 10**9:
            return tokens
    raise ValueError(f"{model}: {value!r} is not a token count such as 200000, 200,000 or 200k")


def _windows(value: Any) -> dict[str, int]:
    if isinstance(value, Mapping):
        return {str(model).strip().lower(): _tokens(model, size) for model, size in value.items()}
    if isinstance(value, list | tuple):
        return {model: size for entry in value for model, size in _windows(entry).items()}
    pairs = [entry.rpartition("=") for entry in _ENTRY_SEPARATOR.split(str(value)) if entry.strip()]
    if not all(model.strip() for model, _, _ in pairs):
        raise ValueError(f"{value!r} is not MODEL=TOKENS, such as gpt-5*=200k")
    return _windows({model: size for model, _, size in pairs})


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Percent = Annotated[float, BeforeValidator(_percent)]
Switch = Annotated[bool, BeforeValidator(_word)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: Switch = Field(
        default=True, description="If false, read nothing and forget all threads."
    )
    soft_percent: Percent = Field(default=65, description="Advise when the window is this full.")
    hard_percent: Percent = Field(default=69, description="Step in when the window is this full.")
    action: Annotated[Mode, BeforeValidator(_word)] = Field(
        default=Mode.AUTO,
        description="How to step in. auto pauses for a person and otherwise compacts. "
        "rescue waits for a refusal.",
    )
    repeat_percent: Percent = Field(
        default=10,
        description="Growth before stepping in again. With 0 a pause holds until a shrink.",
    )
    windows: Annotated[dict[str, int], BeforeValidator(_windows)] = Field(
        default={},
        description="Input limits to trust above all others, as MODEL=TOKENS: gpt-5*=200k.",
    )
    notice: Switch = Field(
        default=True, description="Show the advice as a line in the client's UI."
    )
    keep_messages: Switch = Field(
        default=True, description="Add what the user typed to a summary that the guard asked for."
    )
    state: str = Field(
        default="",
        description="The SQLite file, or :memory: for none. Default: ctxguard.db in confdir.",
    )
    config: str = Field(default="", description="The YAML file. Default: ctxguard.yaml in confdir.")

    @property
    def rules(self) -> Rules:
        return Rules(self.soft_percent, self.hard_percent, self.repeat_percent, self.action)

    def clamped(self) -> tuple["Settings", list[str]]:
        """These settings with the percentages in range, and a warning for each that was not."""
        hard = min(max(self.hard_percent, _LOWEST_HARD), 100)
        ranges = {
            "hard_percent": (_LOWEST_HARD, 100),
            "soft_percent": (0, hard - 1),
            "repeat_percent": (0, 100),
        }
        changes, warnings = {}, []
        for name, (low, high) in ranges.items():
            given = getattr(self, name)
            if not low <= given <= high:
                changes[name] = used = min(max(given, low), high)
                warnings.append(
                    f"{name} must be {low:g} to {high:g}: using {used:g}, not {given:g}"
                )
        return self.model_copy(update=changes), warnings


def validated(name: str, value: Any, where: str) -> Any:
    """One setting's value in its proper type. `where` names its source, for the message."""
    try:
        return getattr(Settings.model_validate({name: value}), name)
    except ValidationError as failure:
        error = failure.errors()[0]
        own = error["type"] == "value_error"
        cause = error["ctx"]["error"] if own else f"{error['msg']} (got {value!r})"
        raise SettingsError(f"{where}: {cause}") from None


def unknown_name(given: str, known: Iterable[str], where: str) -> SettingsError:
    names = list(known)
    by_case = {name.lower(): name for name in names}
    close = difflib.get_close_matches(given.lower(), by_case, n=1)
    hint = f"did you mean {by_case[close[0]]}?" if close else f"known: {', '.join(names)}"
    return SettingsError(f"{where}: unknown setting {given!r}; {hint}")
