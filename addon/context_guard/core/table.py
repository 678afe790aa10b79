"""Looking a model up by name: in the user's overrides, and in the bundled table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

_VENDOR = re.compile(r"^.*/|^(?:[a-z]+\.)+(?=[a-z])")
_VARIANT = re.compile(
    r"[-@](?:\d{8}|\d{4}-\d\d-\d\d|v\d:\d|latest"
    r"|none|minimal|low|medium|x?high|max|(?:ultra)?fast|flex)$"
)


class Figures(NamedTuple):
    window: int
    ceiling: int
    """The most that the model is known to take, for those who opt in."""


@dataclass(frozen=True)
class Profile:
    """The figures that one client works to, where they differ from the API's."""

    models: Mapping[str, Figures] = field(default_factory=dict)
    cap: int | None = None
    """What it assumes for a model that it does not list."""


@dataclass(frozen=True)
class Table:
    models: Mapping[str, Figures] = field(default_factory=dict)
    profiles: Mapping[str, Profile] = field(default_factory=dict)

    def find(self, model: str, profile_name: str) -> Figures | None:
        profile = self.profiles.get(profile_name) or Profile()
        for name in _names(model):
            if name in profile.models:
                return profile.models[name]
            if figures := self.models.get(name):
                return figures._replace(window=min(figures.window, profile.cap or figures.window))
        return None


def override_for(model: str, overrides: Mapping[str, int]) -> int | None:
    """The model's own entry, or else that of the longest pattern that matches it."""
    name = model.lower()
    if name in overrides:
        return overrides[name]
    matching = [pattern for pattern in overrides if fnmatchcase(name, pattern)]
    return overrides[max(matching, key=len)] if matching else None


def _names(model: str) -> list[str]:
    """The model's name and then its family's: without vendor, date, effort or speed."""
    names = [_VENDOR.sub("", model.lower())]
    while (shorter := _VARIANT.sub("", names[-1])) != names[-1]:
        names.append(shorter)
    return [*names, names[-1].replace(".", "-")]
