"""Loading the bundled window table."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from context_guard.core.table import Figures, Profile, Table


def table_document() -> Any:
    return yaml.safe_load(files(__package__).joinpath("windows.yaml").read_bytes())


@cache
def bundled_table() -> Table:
    document = table_document()
    profiles = {
        name: Profile(_figures(profile["models"]), profile.get("cap"))
        for name, profile in document["profiles"].items()
    }
    return Table(_figures(document["models"]), profiles)


def _figures(models: dict[str, int | list[int]]) -> dict[str, Figures]:
    return {
        name: Figures(*entry) if isinstance(entry, list) else Figures(entry, entry)
        for name, entry in models.items()
    }
