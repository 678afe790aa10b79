"""The one definition of every setting."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from context_guard.core.thresholds import Mode, Thresholds
from context_guard.core.window_table import matching
from context_guard.settings import values
from context_guard.settings.errors import SettingsError

PER_MODEL = "soft_percent", "hard_percent", "soft_tokens", "hard_tokens", "action", "budget"
IN_TOKENS = "soft_tokens", "hard_tokens", "budget"
FEWEST_LIVE_TOKENS = 1000
_LOWEST_HARD = 10
_SMALLEST_BUDGET = 10_000
_A_COUNT = f"{FEWEST_LIVE_TOKENS:,} or more, such as 300k, or empty for none"


def _models(value: Any) -> dict[str, dict[str, Any]]:
    models: dict[str, dict[str, Any]] = {}
    for model, name, given in values.by_model(value):
        if name not in PER_MODEL:
            raise unknown_name(name, PER_MODEL, model)
        models.setdefault(model, {})[name] = validated(name, given, f"{model}: {name}")
    return models


def _budget(value: Any) -> int | None:
    tokens = values.tokens_or_none(value)
    if tokens and tokens < _SMALLEST_BUDGET:
        raise ValueError(
            f"{tokens:,} tokens is too small to work in; "
            f"give {_SMALLEST_BUDGET:,} or more, such as 150k"
        )
    return tokens


Percent = Annotated[float, BeforeValidator(values.percent)]
Switch = Annotated[bool, BeforeValidator(values.word)]
Tokens = Annotated[int | None, BeforeValidator(values.tokens_or_none)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    enabled: Switch = Field(
        default=True, description="If false, read nothing and forget all threads."
    )
    soft_percent: Percent = Field(
        default=65,
        description="Advise when the window is this full: from 0 to one below hard_percent.",
    )
    hard_percent: Percent = Field(
        default=69, description="Step in when the window is this full: 10 to 100."
    )
    soft_tokens: Tokens = Field(
        default=None, description=f"Advise from here at the latest: {_A_COUNT}."
    )
    hard_tokens: Tokens = Field(
        default=None, description=f"Step in from here at the latest: {_A_COUNT}."
    )
    action: Annotated[Mode, BeforeValidator(values.word)] = Field(
        default=Mode.AUTO,
        description="How to step in. auto pauses for a person, and has an agent compact if it "
        "would be too late by itself. "
        "rescue waits for a refusal.",
    )
    budget: Annotated[int | None, BeforeValidator(_budget)] = Field(
        default=None,
        description="Hold each thread under this size, to cut its cost: "
        f"{_SMALLEST_BUDGET:,} or more, such as 150k, or empty for none.",
    )
    repeat_percent: Percent = Field(
        default=10,
        description="Growth before stepping in again: 0 (a pause then holds) to 100.",
    )
    windows: Annotated[dict[str, int], BeforeValidator(values.windows)] = Field(
        default={},
        description="Input limits to trust above all others, as MODEL=TOKENS: gpt-5*=200k. "
        f"Each is {FEWEST_LIVE_TOKENS:,} or more.",
    )
    models: Annotated[dict[str, dict[str, Any]], BeforeValidator(_models)] = Field(
        default={},
        description="Thresholds, an action or a budget for some models, in the same ranges, "
        "as MODEL:NAME=VALUE: claude-*:hard_tokens=300k.",
    )
    notice: Switch = Field(
        default=True, description="Show advice and first rescues as a line in the client's UI."
    )
    keep_messages: Switch = Field(
        default=True, description="Add what the user typed to a summary that the guard asked for."
    )
    recall: Switch = Field(
        default=True,
        description="Let the model get back what was removed, by a handle in each marker.",
    )
    mend: Switch = Field(
        default=True, description="Mend a history that the backend rejects for one bad item."
    )
    hosts: Annotated[list[str], BeforeValidator(values.hosts)] = Field(
        default=[],
        description="More hosts for `ctxguard run` and the wrappers to decrypt: "
        "each a name, name:port or URL.",
    )
    state: str = Field(
        default="",
        description="The SQLite file, or :memory: for none. Default: ctxguard.db in confdir.",
    )
    config: str = Field(default="", description="The YAML file. Default: ctxguard.yaml in confdir.")

    def thresholds_for(self, model: str) -> Thresholds:
        own = self
        if patterns := matching(model, self.models):
            changes = {
                name: value for p in patterns[::-1] for name, value in self.models[p].items()
            }
            own, _ = self.model_copy(update=changes | {"models": {}}).clamped()
        thresholds = own.soft_percent, own.hard_percent, own.repeat_percent
        chosen = "hard_percent" in own.model_fields_set or own.hard_tokens is not None
        in_tokens = own.soft_tokens, own.hard_tokens
        return Thresholds(*thresholds, own.action, *in_tokens, chosen, own.budget)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        hard = min(max(self.hard_percent, _LOWEST_HARD), 100)
        return {
            "hard_percent": (_LOWEST_HARD, 100),
            "soft_percent": (0, hard - 1),
            "repeat_percent": (0, 100),
        }

    def clamped(self) -> tuple["Settings", list[str]]:
        """These settings with the percentages in range, and a warning for each that was not."""
        changes, warnings = {}, []
        for name, (low, high) in self.ranges.items():
            given = getattr(self, name)
            if not low <= given <= high:
                changes[name] = used = min(max(given, low), high)
                warnings.append(
                    f"{name} must be {low:g} to {high:g}: using {used:g}, not {given:g}"
                )
        for model, own in self.models.items():  # `thresholds_for` clamps these.
            _, found = self.model_copy(update=own | {"models": {}}).clamped()
            warnings += [f"for {model}, {text}" for text in found if text.startswith(tuple(own))]
        return self.model_copy(update=changes), warnings


def as_words(mapping: Mapping[str, Any]) -> list[str]:
    """`windows` or `models`, as an option or a variable gives them."""
    return [
        word
        for model, own in mapping.items()
        for word in (
            [f"{model}:{name}={as_text(value)}" for name, value in own.items()]
            if isinstance(own, dict)
            else [f"{model}={own}"]
        )
    ]


def as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return ", ".join(as_words(value) if isinstance(value, dict) else value) or "none"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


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
