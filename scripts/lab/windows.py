"""Writes the window table from models.dev's api.json, which is given as a file."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import median_low
from typing import Any
from urllib.parse import urlsplit

from context_guard.core.window_table import names
from context_guard.core.windows import SMALLEST_WINDOW

TABLE = Path(__file__).parents[2] / "addon/context_guard/settings/models-dev.json"
CREDIT = "Derived by scripts/windows from models.dev (MIT, copyright models.dev). Do not edit."

# Where the SDK knows the address, models.dev gives none.
HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "google": "generativelanguage.googleapis.com",
    "mistral": "api.mistral.ai",
    "xai": "api.x.ai",
    "groq": "api.groq.com",
    "cerebras": "api.cerebras.ai",
    "cohere": "api.cohere.com",
    "deepinfra": "api.deepinfra.com",
    "togetherai": "api.together.xyz",
    "perplexity": "api.perplexity.ai",
    "vercel": "ai-gateway.vercel.sh",
}
MAKERS = {
    "openai": ("gpt", "o1", "o3", "o4", "chatgpt"),
    "anthropic": ("claude",),
    "google": ("gemini", "gemma"),
    "deepseek": ("deepseek",),
    "mistral": ("mi", "codestral", "devstral", "magistral", "pixtral", "open-mi"),
    "xai": ("grok",),
    "moonshotai": ("kimi",),
    "zai": ("glm",),
    "alibaba": ("qw",),
    "minimax": ("minimax",),
    "cohere": ("command",),
}
WIDE = 1.25
"""Without the maker's word, a name gets a figure only if most sources agree this well."""

Limits = dict[str, dict[str, int]]


def limits_of(provider: dict[str, Any]) -> Limits:
    found = {name.lower(): model.get("limit") or {} for name, model in provider["models"].items()}
    return {name: limit for name, limit in found.items() if figure(limit) >= SMALLEST_WINDOW}


def figure(limit: dict[str, int]) -> int:
    return limit.get("input") or limit.get("context") or 0


def host_of(name: str, provider: dict[str, Any]) -> str | None:
    """None for an address that each user has their own of."""
    address = provider.get("api") or ""
    host = urlsplit(address).netloc or HOSTS.get(name, "")
    return None if "$" in address or ":" in host else host


def consensus(figures: list[int]) -> int | None:
    """The figure that most give. A lone provider may give a total where the rest give the input."""
    middle = median_low(figures)
    close = [figure for figure in figures if max(figure, middle) <= WIDE * min(figure, middle)]
    return middle if len(close) > len(figures) / 2 and len(close) > 1 else None


def build(providers: dict[str, Any]) -> dict[str, Any]:
    makers = {
        name: limit
        for maker, prefixes in MAKERS.items()
        for name, limit in limits_of(providers[maker]).items()
        if name.startswith(prefixes)
    }
    inputs = {name: limit["input"] for name, limit in makers.items() if limit.get("input")}
    hosts: dict[str, dict[str, int]] = defaultdict(dict)
    opinions = defaultdict(list)
    for provider_name, provider in providers.items():
        host = host_of(provider_name, provider)
        for name, limit in limits_of(provider).items():
            plain = names(name)[0]
            tokens = limit.get("input") or min(figure(limit), inputs.get(plain, figure(limit)))
            opinions[plain].append(tokens)
            if host:
                hosts[host][name] = min(tokens, hosts[host].get(name, tokens))
    agreed = {
        name: tokens
        for name, figures in opinions.items()
        if any(map(str.isdigit, name))
        and not makers.keys() & names(name)  # Another spelling must not hide the maker's figure.
        and (tokens := consensus(figures))
    }
    models = agreed | {name: figure(limit) for name, limit in makers.items()}
    return {"credit": CREDIT, "models": models, "input_limits": sorted(inputs), "hosts": hosts}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/windows", description=__doc__)
    parser.add_argument("api_json", type=Path)
    table = build(json.loads(parser.parse_args().api_json.read_bytes()))
    TABLE.write_text(json.dumps(table, indent=0, sort_keys=True) + "\n")
    print(f"{len(table['hosts'])} hosts, and {len(table['models'])} names for any other host.")


if __name__ == "__main__":
    main()
