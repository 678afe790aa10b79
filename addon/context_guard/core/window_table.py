"""Looking a model up by name: in the user's overrides, and in the bundled table."""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

_VENDOR = re.compile(r"^(?:.*/)?(?:(?:[a-z]+|us-gov)\.(?=[a-z]))*")
_VARIANT = re.compile(
    r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|v\d:\d|v1|latest|default"
    r"|none|minimal|low|medium|x?high|max|(?:ultra)?fast|flex)"
    r"|:(?:free|nitro|floor|online|exacto|thinking|latest))$"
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
class WindowTable:
    models: Mapping[str, Figures] = field(default_factory=dict)
    """For a host that is not listed."""
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    hosts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    input_limits: Set[str] = frozenset()
    """The models whose figure is known to be a limit on input, and not a total."""

    def find(self, model: str, profile_name: str, host: str = "") -> Figures | None:
        profile, listed = self.profiles.get(profile_name) or Profile(), self.hosts.get(host, {})
        known_as = names(model)
        here = next((listed[name] for name in (model.lower(), *known_as) if name in listed), None)
        for name in known_as:
            if own := profile.models.get(name):
                return Figures(*(min(figure, here or figure) for figure in own))
            if figures := Figures(here, here) if here else self.models.get(name):
                return figures._replace(window=min(figures.window, profile.cap or figures.window))
        return None

    def input_limit(self, model: str) -> int | None:
        name = next((name for name in names(model) if name in self.models), "")
        return self.models[name].window if name in self.input_limits else None


def override_for(model: str, overrides: Mapping[str, int]) -> int | None:
    return next((overrides[pattern] for pattern in matching(model, overrides)), None)


def matching(model: str, patterns: Iterable[str]) -> list[str]:
    """The strongest first: the model's own name, and then the longest pattern."""
    name = model.lower()
    found = [pattern for pattern in patterns if pattern == name or fnmatchcase(name, pattern)]
    return sorted(found, key=lambda pattern: (pattern != name, -len(pattern)))


def names(model: str) -> list[str]:
    """The model's name and then its family's: without vendor, date, effort, speed or routing."""
    found = [_VENDOR.sub("", model.lower())]
    while (shorter := _VARIANT.sub("", found[-1])) != found[-1]:
        found.append(shorter)
    return [*found, found[-1].replace(".", "-")]
