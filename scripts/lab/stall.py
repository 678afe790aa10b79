"""How long a heavy request holds up another stream through the same proxy."""

import json
import multiprocessing
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import zstandard
from aiohttp import web

from lab import workload
from rig.caller import Caller, user
from rig.canned import completed

_TICK_SECONDS = 0.001
_MOST_SECONDS = 60


async def _echo(request: web.Request) -> web.Response:
    return web.Response(text="tick")


async def _sink(request: web.Request) -> web.Response:
    """Parses nothing, so that the backend is never what the other stream waits for."""
    async for _ in request.content.iter_any():
        pass
    return web.Response(body=completed(1), content_type="text/event-stream")


ROUTES = {"/tick": _echo, "/sink/v1/responses": _sink}


def _watch(url: str, ca: Path, longest: Any, ready: Any, stop: Any) -> None:
    with httpx.Client(trust_env=False, verify=ssl.create_default_context(cafile=ca)) as client:
        client.get(f"{url}/tick")
        ready.set()
        deadline = time.monotonic() + _MOST_SECONDS
        while not stop.wait(_TICK_SECONDS) and (start := time.monotonic()) < deadline:
            client.get(f"{url}/tick")
            longest.value = max(longest.value, time.monotonic() - start)


@contextmanager
def watching(url: str, ca: Path) -> Iterator[Any]:
    """Another process makes small requests, one after another. Yields the longest, in seconds."""
    spawn = multiprocessing.get_context("spawn")
    longest, ready, stop = spawn.Value("d"), spawn.Event(), spawn.Event()
    watcher = spawn.Process(target=_watch, args=(url, ca, longest, ready, stop))
    watcher.start()
    try:
        ready.wait(_MOST_SECONDS)
        yield longest
    finally:
        stop.set()
        watcher.join()


def oversized_compaction() -> tuple[dict[str, str], bytes]:
    caller = Caller("", model="small")
    steps = [element for _ in range(10_000) for element in workload.step("responses")]
    caller.history = [user("Fix the failing test."), *steps, {"type": "compaction_trigger"}]
    return caller.headers, json.dumps(caller.body("compaction")).encode()


def empty_items() -> tuple[dict[str, str], bytes]:
    body = b'{"model":"m","input":[%b{}]}' % (b"{}," * 5_000_000)
    return {"content-encoding": "zstd"}, zstandard.compress(body)
