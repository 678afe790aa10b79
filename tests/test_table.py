"""Every model that people are offered has a window, or a stated reason for having none."""

import json
import re
from fnmatch import fnmatch
from typing import get_args

import anthropic
import openai
import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS

from context_guard.settings.table import bundled_table, table_document
from rig.agents import ClaudeCode, Copilot, GeminiCli, OpenCode, Pi, QwenCode


def without_a_window(models, host=""):
    assert models
    excused = [
        pattern for patterns in table_document()["unlisted"].values() for pattern in patterns
    ]
    lacking = (model for model in models if not bundled_table().find(model, "", host))
    return sorted({model for model in lacking if not any(fnmatch(model, p) for p in excused)})


def literals(union):
    return [
        name
        for one in get_args(union)
        for name in ([one] if isinstance(one, str) else literals(one))
    ]


def test_the_sdks_current_models():
    listed = literals(openai.types.ResponsesModel) + literals(anthropic.types.Model)
    assert without_a_window([model for model in listed if model not in DEPRECATED_MODELS]) == []


@pytest.mark.parametrize(
    ("agent", "flag", "aliases"),
    [
        (ClaudeCode, "--model", ["default", "sonnet", "opus", "haiku", "fable"]),
        (GeminiCli, "-m", ["pro", "flash", "flash-lite"]),
        (QwenCode, "--auth-type", ["openai"]),
    ],
)
def test_what_a_client_sends_by_default_or_for_an_alias(
    need, backend, tmp_path, agent, flag, aliases
):
    need(agent.name)
    client = agent(tmp_path).connect(backend.url)
    for alias in aliases:
        assert client.run(flag, alias, "-p", "hi").returncode == 0
    assert without_a_window([call.model for call in backend.calls]) == []


def test_what_copilot_offers(need, backend, tmp_path):
    need("copilot")
    listing = Copilot(tmp_path).connect(backend.url).run("help", "config").stdout
    models = re.findall(r'- "((?:claude|gpt|gemini|grok|kimi)[^"]*)"', listing)
    assert without_a_window(models, "api.githubcopilot.com") == []


def test_what_opencode_offers_with_no_key(need, backend, tmp_path):
    need("opencode")
    listing = OpenCode(tmp_path).connect(backend.url, api="chat").run("models", "opencode").stdout
    assert without_a_window(listing.split(), "opencode.ai") == []


@pytest.mark.parametrize("provider", ["anthropic", "openai", "google"])
def test_pis_default_for_each_maker(need, backend, tmp_path, provider):
    need("pi")
    pi = Pi(tmp_path).connect(backend.url)
    override = {"baseUrl": backend.url + "/v1" * (provider != "anthropic"), "apiKey": "dummy"}
    (pi.home / ".pi/agent/models.json").write_text(json.dumps({"providers": {provider: override}}))
    pi.run("-p", "hi")
    assert without_a_window([call.model for call in backend.calls]) == []


PROVIDERS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "google": "generativelanguage.googleapis.com",
    "openrouter": "openrouter.ai",
    "opencode": "opencode.ai",
    "github-copilot": "api.githubcopilot.com",
    "deepseek": "api.deepseek.com",
    "mistral": "api.mistral.ai",
    "xai": "api.x.ai",
    "groq": "api.groq.com",
    "moonshotai": "api.moonshot.ai",
    "zai": "api.z.ai",
}


def test_the_main_providers_tool_calling_models(shared):
    providers = json.loads((shared / "models-dev.json").read_bytes())
    for provider, host in PROVIDERS.items():
        models = [
            name for name, model in providers[provider]["models"].items() if model["tool_call"]
        ]
        known = sum(bool(bundled_table().find(model, "", host)) for model in models)
        print(provider, known, len(models))
        assert known >= 0.95 * len(models), provider
