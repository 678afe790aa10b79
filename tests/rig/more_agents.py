"""The agents that only `ctxguard run` can tell from any other program."""

import json

from rig import ROOT
from rig.agents import Agent, write_json

MODEL = "gpt-4o"


def _own_environment(name):
    return str(ROOT / ".cache" / name / "bin" / name)


class _OnLiteLlm(Agent):
    def connect(self, url):
        self.executable = _own_environment(self.name)
        self.environment |= {
            "OPENAI_API_BASE": f"{url}/v1",
            "OPENAI_API_KEY": "dummy",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "DO_NOT_TRACK": "1",
        }
        return self


class Aider(_OnLiteLlm):
    name = "aider"

    def ask(self, *messages, **options):
        # Otherwise it fetches a list of models.
        known = {MODEL: {"max_input_tokens": 128_000, "litellm_provider": "openai", "mode": "chat"}}
        write_json(self.home / ".aider/caches/model_prices_and_context_window.json", known)
        quiet = "--no-git --yes-always --no-check-update --no-analytics --no-fancy-input"
        quiet += " --no-show-release-notes --no-pretty"
        return self.run("--model", MODEL, *quiet.split(), stdin="\n".join(messages), **options)


class Mini(_OnLiteLlm):
    name = "mini"

    def ask(self, text, **options):
        self.environment |= {"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors"}
        unattended = "-y", "--exit-immediately", "--cost-limit", "0"
        return self.run("-m", f"openai/{MODEL}", "-t", text, *unattended, **options)


class Cline(Agent):
    name = "cline"
    shuns_loopback = True

    def connect(self, url):
        self.environment |= {"DO_NOT_TRACK": "1", "CLINE_NO_AUTO_UPDATE": "1"}
        quiet = {"telemetryOptOut": True, "autoUpdateEnabled": False}
        write_json(self.home / ".cline/data/settings/global-settings.json", quiet)
        self.run("auth", "-p", "openai-compatible", "-k", "dummy", "-m", MODEL, "-b", f"{url}/v1")
        return self

    def ask(self, text, **options):
        return self.run(text, **options)


class Crush(Agent):
    name = "crush"
    shuns_loopback = True

    def connect(self, url):
        self.executable = _own_environment(self.name)
        self.environment |= {"DO_NOT_TRACK": "1"}
        model = {"id": MODEL, "name": MODEL, "context_window": 128_000, "default_max_tokens": 4000}
        provider = {"type": "openai-compat", "base_url": f"{url}/v1", "api_key": "dummy"}
        options = {"disable_metrics": True, "disable_provider_auto_update": True}
        settings = {"providers": {"local": provider | {"models": [model]}}, "options": options}
        write_json(self.work / "crush.json", settings)
        return self

    def ask(self, text, **options):
        return self.run("run", "-q", text, **options)


class Continue(Agent):
    name = "cn"

    def connect(self, url):
        self.environment |= {"DO_NOT_TRACK": "1", "CONTINUE_CLI_ENABLE_TELEMETRY": "0"}
        model = {"name": "m", "provider": "openai", "model": MODEL, "apiKey": "dummy"}
        models = [model | {"apiBase": f"{url}/v1"}]
        self._config = self.home / "elsewhere.yaml"
        write_json(self._config, {"name": "rig", "version": "1", "schema": "v1", "models": models})
        return self

    def ask(self, text, **options):
        return self.run("--config", str(self._config), "--auto", "-p", text, **options)


class Vibe(Agent):
    name = "vibe"

    def connect(self, url):
        self.executable = _own_environment(self.name)
        self.environment |= {"DO_NOT_TRACK": "1", "LOCAL_KEY": "dummy"}
        settings = f"""
            active_model = "m"
            enable_telemetry = false
            enable_auto_update = false
            enable_update_checks = false
            providers = [{{name = "local", api_base = "{url}/v1", api_key_env_var = "LOCAL_KEY"}}]
            models = [{{name = {json.dumps(MODEL)}, provider = "local", alias = "m"}}]
        """
        (self.home / ".vibe").mkdir(exist_ok=True)
        (self.home / ".vibe/config.toml").write_text(settings)
        return self

    def ask(self, text, **options):
        return self.run("--agent", "auto-approve", "--trust", "-p", text, **options)


class Kimi(Agent):
    name = "kimi"
    shuns_loopback = True

    def connect(self, url):
        self.environment |= {"KIMI_DISABLE_TELEMETRY": "1", "KIMI_CODE_NO_AUTO_UPDATE": "1"}
        settings = f"""
            default_model = "m"
            telemetry = false
            providers.local = {{type = "openai", base_url = "{url}/v1", api_key = "dummy"}}
            models.m = {{provider = "local", model = "{MODEL}", max_context_size = 128000}}
        """
        (self.home / ".kimi-code").mkdir(exist_ok=True)
        (self.home / ".kimi-code/config.toml").write_text(settings)
        return self

    def ask(self, text, **options):
        return self.run("-p", text, **options)
