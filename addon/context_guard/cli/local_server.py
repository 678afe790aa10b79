"""`ctxguard doctor URL`: a local server's own word on its window, beside the guard's belief."""

import time
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

from context_guard.apis import wire
from context_guard.apis.catalog import read_catalog
from context_guard.cli.setup import Finding, Setup
from context_guard.core.model import Request
from context_guard.core.window_table import WindowTable
from context_guard.core.windows import ANY_MODEL, EVERYONE

# Ollama's, LM Studio's, and that of llama-server, vLLM and LiteLLM.
_LISTS = "/api/ps", "/api/v1/models", "/v1/models"
_SECONDS = 5
_CLOSE_ENOUGH = 0.75
"""A window that was learned from a plateau is a message or so short of the real one."""


def compare(setup: Setup, address: str) -> Iterator[Finding]:
    url = urlsplit(address if "://" in address else f"http://{address}")
    host = url.netloc.rpartition("@")[2]
    loaded = _loaded_windows(f"{url.scheme}://{host}")
    if not loaded:
        yield Finding("fail", f"{host} named no window. Is it running, with a model loaded?")
    windows, facts = setup.windows()
    here = [scope for scope, _ in facts if scope.host == host]
    if any_name := loaded.pop(ANY_MODEL, None):
        loaded |= {scope.model: any_name for scope in here if scope.model != ANY_MODEL}
    for model, tokens in loaded.items():
        names = model, model.removesuffix(":latest")
        scopes = [scope for scope in here if scope.model in names]
        name, account = (scopes[-1].model, scopes[-1].account) if scopes else (names[1], EVERYONE)
        believed = windows.resolve(Request(host, name, (), account=account), "", time.time())
        belief = f"{believed.tokens:,} ({believed.source})" if believed else "nothing"
        text = f"{name} is loaded with {tokens:,} tokens, and the guard believes {belief}."
        if believed and _CLOSE_ENOUGH * tokens <= believed.tokens <= tokens:
            yield Finding("ok", text)
        else:
            remedy = f"Run: ctxguard config set windows '{name}={tokens}'"
            yield Finding("fail" if believed else "note", f"{text} {remedy}")


def _loaded_windows(root: str) -> dict[str, int]:
    direct = build_opener(ProxyHandler({}))
    for path in _LISTS:
        with (
            suppress(OSError, ValueError, HTTPException),
            direct.open(root + path, timeout=_SECONDS) as reply,
        ):
            if catalog := read_catalog(wire.parse(reply.read(wire.MOST_BYTES)), WindowTable()):
                return {model: figures.window for model, figures in catalog.items()}
    return {}
