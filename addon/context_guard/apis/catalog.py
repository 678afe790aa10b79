"""Reading windows from a `/models` reply."""

from typing import Any

from context_guard.apis.errors import plausible_limit
from context_guard.apis.wire import Json, label
from context_guard.core.table import Figures, Table

CATALOG_ROUTE = "/models"

# The size a server was started with comes before the size its model was trained to.
_WINDOW_KEYS = "loaded_context_length", "n_ctx", "max_model_len", "context_window", "context_length"
_MOST_MODELS = 2000


def read_catalog(body: Any, table: Table) -> dict[str, Figures]:
    lists = [body.get("models"), body.get("data")] if isinstance(body, dict) else [body]
    entries = [entry for found in lists if isinstance(found, list) for entry in found]
    catalog = {}
    for entry in entries[:_MOST_MODELS]:
        if isinstance(entry, dict):
            name = entry.get("slug") or entry.get("id")
            if isinstance(name, str) and (figures := _figures(entry, table.find(label(name), ""))):
                catalog[label(name)] = figures
    return catalog


def _figures(entry: Json, known: Figures | None) -> Figures | None:
    meta = entry.get("meta")
    fields = {**meta, **entry} if isinstance(meta, dict) else entry
    window = next((fields[key] for key in _WINDOW_KEYS if plausible_limit(fields.get(key))), None)
    if window is None:
        return None
    most = fields.get("max_context_window", 0)
    ceiling = max(window, most) if plausible_limit(most) else window
    # Only Codex's figure is an input limit. The others are totals, which count the output too.
    is_total = "slug" not in entry
    return Figures(min(window, known.window) if known and is_total else window, ceiling)
