"""Loading the bundled window table: the generated one, under a short list of our own."""

from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
import yaml

from context_guard.core.window_table import Figures, Profile, WindowTable


def table_document() -> Any:
    return yaml.safe_load(files(__package__).joinpath("windows.yaml").read_bytes())


@cache
def bundled_table() -> WindowTable:
    own = table_document()
    generated = msgspec.json.decode(files(__package__).joinpath("models-dev.json").read_bytes())
    profiles = {
        name: Profile(_figures(profile["models"]), profile.get("cap"))
        for name, profile in own["profiles"].items()
    }
    return WindowTable(
        _figures(generated["models"] | own["models"]),
        profiles,
        generated["hosts"],
        {*generated["input_limits"], *own["models"]},
    )


def _figures(models: dict[str, int | list[int]]) -> dict[str, Figures]:
    return {
        name: Figures(*entry) if isinstance(entry, list) else Figures(entry, entry)
        for name, entry in models.items()
    }
