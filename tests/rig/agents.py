"""The real clients, each with a fresh HOME, dummy keys, loopback URLs and telemetry off."""

import base64
import json
import os
import queue
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from rig import ROOT
from rig.proxy import bare_environment

NPM_BIN = Path(__file__).parent / "npm" / "node_modules" / ".bin"
NODE_BIN = ROOT / ".cache" / "node" / "bin"
"""A newer Node, if the scripts had to install one."""

_CODEX_CONFIG = """
model = "{model}"
{extra}
check_for_update_on_startup = false
cli_auth_credentials_store = "file"
sandbox_mode = "danger-full-access"
approval_policy = "never"
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
chatgpt_base_url = "{home_url}/backend-api"
{provider}
[features]
plugins = false
apps = false
remote_plugin = false
shell_snapshot = false
[notice.model_migrations]
"gpt-5.5" = "gpt-6-sol"
[projects."{work}"]
trust_level = "trusted"
"""
_CUSTOM_PROVIDER = """
model_provider = "local"
[model_providers.local]
name = "local"
base_url = "{url}/v1"
wire_api = "responses"
supports_websockets = {websocket}
"""
_QUIET_GEMINI = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False},
}


class Agent:
    name = ""
    shuns_loopback = False
    """It uses no proxy for a loopback address."""
    tls_variable = ""
    """Set if it insists on TLS. It names the CA to trust."""

    def __init__(self, directory):
        self.home, self.work = directory / "home", directory / "work"
        self.home.mkdir(parents=True, exist_ok=True)
        self.work.mkdir(exist_ok=True)
        self.executable, self.prefix = str(NPM_BIN / self.name), []
        self.environment = bare_environment(self.home, TERM="xterm-256color")
        self.environment["PATH"] = f"{NODE_BIN}{os.pathsep}{self.environment['PATH']}"

    def stop_daemons(self):
        """They have left the process group, and are known by the HOME that this agent has."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home) and self.name in process.exe():
                    process.kill()

    def run(self, *arguments, prefix=(), stdin=""):
        with subprocess.Popen(
            [*self.prefix, *prefix, self.executable, *arguments],
            cwd=self.work,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output = process.communicate(stdin, timeout=120)
            except BaseException:
                # The whole group: npm's launcher would leave the real program running.
                os.killpg(process.pid, signal.SIGKILL)
                raise
        return subprocess.CompletedProcess(process.args, process.returncode, *output)


class Codex(Agent):
    name = "codex"

    def connect(
        self, url, *, model="gpt-5.5", provider="api", websocket=True, home_url=None, extra=""
    ):
        """`provider` is api (a key), chatgpt (a sign-in) or custom."""
        settings = {
            "api": f'openai_base_url = "{url}/v1"',
            "chatgpt": f'openai_base_url = "{url}/backend-api/codex"',
            "custom": _CUSTOM_PROVIDER.format(url=url, websocket=json.dumps(websocket)),
        }
        config = _CODEX_CONFIG.format(
            extra=extra,
            model=model,
            home_url=home_url or url,
            provider=settings[provider],
            work=self.work,
        )
        key = {"auth_mode": "apikey", "OPENAI_API_KEY": "dummy"}
        directory = self.home / ".codex"
        directory.mkdir(exist_ok=True)
        (directory / "config.toml").write_text(config)
        (directory / "auth.json").write_text(
            json.dumps(_sign_in() if provider == "chatgpt" else key)
        )
        return self

    def exec(self, *arguments, **options):
        return self.run("exec", "--skip-git-repo-check", *arguments, **options)

    def ask(self, text, *, resume=False, **options):
        return self.exec(*["resume", "--last"] * resume, "-", stdin=text, **options)


def _sign_in():
    account = "00000000-0000-4000-8000-000000000000"
    claims = {"chatgpt_plan_type": "pro", "chatgpt_account_id": account}
    payload = json.dumps({"exp": 4_000_000_000, "https://api.openai.com/auth": claims})
    token = f"e30.{base64.urlsafe_b64encode(payload.encode()).decode().rstrip('=')}.dummy"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy"}
    return {
        "auth_mode": "chatgpt",
        "tokens": tokens | {"account_id": account},
        "last_refresh": "2096-01-01T00:00:00Z",
    }


class AppServer:
    """Codex as an editor drives it: a person is there, one message at a time."""

    def __init__(self, codex):
        self._codex = codex

    def __enter__(self):
        codex = self._codex
        self._process = subprocess.Popen(
            [codex.executable, "app-server"],
            cwd=codex.work,
            env=codex.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._lines = queue.Queue()
        threading.Thread(target=lambda: [*map(self._lines.put, self._process.stdout)]).start()
        self._ask("initialize", {"clientInfo": {"name": "rig", "version": "0"}})
        self._send({"method": "initialized"})
        self._thread = {"threadId": self._ask("thread/start", {})[-1]["result"]["thread"]["id"]}
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def say(self, text):
        """What the person sees in reply: the agent's messages, or the turn's error."""
        return self._turn("turn/start", {"input": [{"type": "text", "text": text}]})

    def compact(self):
        return self._turn("thread/compact/start", {})

    def _turn(self, method, params):
        messages = self._ask(method, self._thread | params, until="turn/completed")
        items = [m["params"]["item"] for m in messages if m.get("method") == "item/completed"]
        error = messages[-1]["params"]["turn"].get("error")
        said = [item["text"] for item in items if item["type"] == "agentMessage"]
        return f"ERROR {error['message']}" if error else "\n".join(said)

    def _ask(self, method, params, until=None):
        self._send({"id": method, "method": method, "params": params})
        messages = []
        while not messages or messages[-1].get("method" if until else "id") != (until or method):
            messages.append(json.loads(self._lines.get(timeout=120)))
        return messages

    def _send(self, message):
        print(json.dumps(message), file=self._process.stdin, flush=True)


class ClaudeCode(Agent):
    name = "claude"

    def connect(self, url, *, model="claude-sonnet-4-6", threads=False):
        if threads:  # It uses message threads only with what it takes for Anthropic's own host.
            switches = "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL", "CLAUDE_CODE_TETHER_LIVE"
            self.environment |= dict.fromkeys(switches, "1")
        self.environment |= {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "ANTHROPIC_MODEL": model,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
        }
        first_run_done = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {str(self.work): {"hasTrustDialogAccepted": True}},
        }
        (self.home / ".claude.json").write_text(json.dumps(first_run_done))
        return self

    def ask(self, text, *, resume=False, **options):
        return self.run(
            "-p", text, *["-c"] * resume, "--allowedTools", "Bash,Agent,Read", **options
        )


class OpenCode(Agent):
    name = "opencode"

    def connect(self, url, *, api, limit=200_000, output=8000):
        options = {"options": {"baseURL": f"{url}/v1", "apiKey": "dummy"}}
        provider, model, extra = {
            "responses": ("openai", "gpt-5.2", {}),
            "messages": ("anthropic", "claude-sonnet-4-6", {}),
            "chat": ("openai-compatible", None, {}),
        }[api]
        if not (model and limit):
            limits = {"limit": {"context": limit, "output": output}} if limit else {}
            limits |= {"modalities": {"input": ["text", "image"], "output": ["text"]}}
            small = {"limit": {"context": 50_000, "output": output}}
            provider, model, extra = (
                "local",
                "m",
                {"npm": f"@ai-sdk/{provider}", "models": {"m": limits, "small": small}},
            )
        config = {"provider": {provider: options | extra}, "model": f"{provider}/{model}"}
        self.environment |= {
            "OPENCODE_CONFIG_CONTENT": json.dumps(config | {"share": "disabled"}),
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "npm_config_offline": "true",
        }
        return self

    def ask(self, text, *, resume=False, model=None, **options):
        other = ["-m", f"local/{model}"] if model else []
        return self.run("run", *["-c"] * resume, *other, text, **options)


class GeminiCli(Agent):
    name = "gemini"

    def connect(self, url, *, code_assist=False):
        self.environment |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
        if code_assist:
            self.environment |= {
                "CODE_ASSIST_ENDPOINT": url,
                "GOOGLE_GENAI_USE_GCA": "true",
                "GOOGLE_CLOUD_ACCESS_TOKEN": "dummy",
                # It also looks up the user's profile, and that must go nowhere.
                "HTTPS_PROXY": "http://127.0.0.1:1",
                "NO_PROXY": "127.0.0.1",
            }
        else:
            self.environment |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy"}
        auth = {"selectedType": "oauth-personal" if code_assist else "gemini-api-key"}
        write_json(
            self.home / ".gemini/settings.json", _QUIET_GEMINI | {"security": {"auth": auth}}
        )
        return self

    def ask(self, text, *, model="gemini-2.5-pro", **options):
        return self.run("--yolo", "-m", model, "-p", text, **options)


class QwenCode(Agent):
    name = "qwen"

    def connect(self, url):
        self.environment |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "dummy"}
        write_json(self.home / ".qwen/settings.json", _QUIET_GEMINI)
        return self

    def ask(self, text, **options):
        return self.run("--yolo", "--auth-type", "openai", "-m", "gpt-4o", "-p", text, **options)


class Copilot(Agent):
    name = "copilot"

    def connect(self, url):
        provider = {"BASE_URL": f"{url}/v1", "API_KEY": "dummy", "TYPE": "openai"}
        provider["MAX_PROMPT_TOKENS"] = "128000"
        self.environment |= {f"COPILOT_PROVIDER_{name}": value for name, value in provider.items()}
        self.environment |= {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": "gpt-4o",
        }
        return self

    def ask(self, text, **options):
        return self.run("--allow-all", "-p", text, **options)


class Pi(Agent):
    name = "pi"

    def connect(self, url, *, api="openai-completions"):
        models = [{"id": "gpt-4o", "contextWindow": 128_000, "input": ["text", "image"]}]
        provider = {"baseUrl": f"{url}/v1", "api": api, "apiKey": "dummy", "models": models}
        write_json(self.home / ".pi/agent/models.json", {"providers": {"local": provider}})
        self.environment |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        return self

    def ask(self, text, **options):
        return self.run("--provider", "local", "--model", "gpt-4o", "-p", text, **options)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
