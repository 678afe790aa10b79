"""Reading windows from a list of models."""

from typing import Any

from context_guard.apis.errors import plausible_limit
from context_guard.apis.wire import Json, label
from context_guard.core.window_table import Figures, WindowTable
from context_guard.core.windows import ANY_MODEL

CATALOG_ROUTE = "/models"

_NAME_KEYS = "slug", "id", "key", "name"
_INPUT_KEYS = "max_prompt_tokens", "max_input_tokens", "inputTokenLimit"
# The size a server was started with comes before the size its model was trained to.
_TOTAL_KEYS = (
    "loaded_context_length",
    "n_ctx",
    "max_model_len",
    "context_window",
    "context_length",
    "max_context_length",
)
_MOST_MODELS = 2000


def read_catalog(body: Any, table: WindowTable) -> dict[str, Figures]:
    lists = [body.get("models"), body.get("data")] if isinstance(body, dict) else [body]
    entries = [entry for found in lists if isinstance(found, list) for entry in found]
    catalog = {}
    for entry in entries[:_MOST_MODELS]:
        name = isinstance(entry, dict) and next(filter(None, map(entry.get, _NAME_KEYS)), None)
        if isinstance(name, str) and (figures := _figures(entry, table.input_limit(label(name)))):
            catalog[label(name.removeprefix("models/"))] = figures
            # llama-server has one model, and serves it under any name.
            if entry.get("owned_by") == "llamacpp" and body.get("data") == [entry]:
                catalog[ANY_MODEL] = figures
    return catalog


def _figures(entry: Json, input_limit: int | None) -> Figures | None:
    fields = _flattened(entry)
    window = next(filter(plausible_limit, map(fields.get, (*_INPUT_KEYS, *_TOTAL_KEYS))), None)
    if window is None:
        return None
    most = fields.get("max_context_window", 0)
    ceiling = max(window, most) if plausible_limit(most) else window
    # Codex's `context_window` is an input limit. Other totals count the output too.
    is_input = "slug" in entry or any(plausible_limit(fields.get(key)) for key in _INPUT_KEYS)
    return Figures(window if is_input else min(window, input_limit or window), ceiling)


def _flattened(entry: Json) -> Json:
    """What is said of the copy that is really served beats what is said of the model."""
    fields = _object(entry, "meta") | entry
    if "loaded_instances" in entry or "state" in entry:  # LM Studio's is the trained size.
        fields.pop("max_context_length", None)
    loaded = entry.get("loaded_instances")
    instance = loaded[0] if isinstance(loaded, list) and loaded else None
    served = (
        _object(entry, "top_provider")
        | _object(_object(entry, "capabilities"), "limits")
        | _object(instance, "config")
    )
    return fields | {key: value for key, value in served.items() if value}


def _object(holder: Any, key: str) -> Json:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}
