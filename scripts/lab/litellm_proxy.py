"""LiteLLM's proxy as a yardstick, in its own environment, with telemetry and look-ups off."""

import json
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx

from rig import ROOT
from rig.caller import get
from rig.proxy import bare_environment, free_port, wait_for

VERSION = "1.108.22"
KEY = f"sk-{secrets.token_hex(32)}"
_VENV = ROOT / ".cache" / f"litellm-{VERSION}"
_PINS = ROOT / "constraints" / "litellm.txt"
_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_TELEMETRY": "False",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOG": "ERROR",
}


@contextmanager
def litellm_proxy(folder: Path, upstream: str, ca: Path) -> Iterator[SimpleNamespace]:
    if not (_VENV / "bin/litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", _VENV], check=True)
        subprocess.run(
            [_VENV / "bin/pip", "install", "-q", "-c", _PINS, f"litellm[proxy]=={VERSION}"],
            check=True,
        )
    target = {"model": "hosted_vllm/gpt-5.5", "api_base": f"{upstream}/v1", "api_key": "dummy"}
    config = folder / "litellm.yaml"
    config.write_text(
        json.dumps({"model_list": [{"model_name": "gpt-5.5", "litellm_params": target}]})
    )
    port = free_port()
    command = [_VENV / "bin/litellm", f"--config={config}", "--host=127.0.0.1", f"--port={port}"]
    url = f"http://127.0.0.1:{port}"

    def alive() -> bool:
        if process.poll() is not None:
            raise RuntimeError("LiteLLM did not start")
        with suppress(httpx.TransportError):
            return get(f"{url}/health/liveliness").is_success
        return False

    environment = bare_environment(
        folder, SSL_CERT_FILE=str(ca), LITELLM_MASTER_KEY=KEY, **_OFFLINE
    )
    with subprocess.Popen(
        command, env=environment, cwd=folder, stdout=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(alive, 120)
            yield SimpleNamespace(url=url, process=process)
        finally:
            process.terminate()
