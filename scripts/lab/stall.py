"""How long a heavy request holds up another stream through the same proxy."""

import json
import multiprocessing
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import brotli
import httpx
import zstandard
from aiohttp import web

from context_guard.apis.sizer import key_and_size
from context_guard.shortening.handles import Handle, short
from lab import workload
from rig import samples
from rig.caller import Caller, tool_step, user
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


async def _wall(request: web.Request) -> web.Response:
    reply = await _sink(request)
    return _too_long(200_000) if (request.content_length or 0) > 2_000_000 else reply


def _too_long(limit: int) -> web.Response:
    error = {"message": f"The maximum context length is {limit} tokens."}
    return web.json_response({"error": error}, status=400)


ROUTES = {"/tick": _echo, "/sink/v1/responses": _sink, "/wall/v1/responses": _wall}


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


def refuses_once(backend: Any, path: str, limit: int) -> Any:
    async def refuse(request: web.Request) -> web.Response:
        await request.read()
        del backend.routes[path]
        return _too_long(limit)

    return refuse


def forty_thousand_steps() -> tuple[dict[str, str], bytes]:
    caller, output = Caller("", "other", model="rescued"), "One line of output.\n" * 5
    steps = (tool_step(f"{caller.thread} {n} {output}", f"call_{n}") for n in range(40_000))
    caller.history = [user("Fix the failing test."), *chain.from_iterable(steps)]
    return caller.headers | {"x-refuse": "1"}, json.dumps(caller.body()).encode()


def a_hundred_searches() -> tuple[dict[str, str], bytes]:
    """2 MB, in which the model has searched the folded steps a hundred times."""
    caller, text = Caller("", "other", model="rescued"), samples.logs(2000)
    steps = [tool_step(f"{caller.thread} {n} {text}", f"call_{n}") for n in range(500)]
    handle = Handle(short(key_and_size(steps[-1][0])[0]), 0, 2000, steps=True)
    for n in range(100):
        call, output = tool_step("Echoed.", f"search_{n}")
        steps.append([call | {"arguments": f"echo {handle} rc={n}"}, output])
    caller.history = [user("Fix the failing test."), *chain.from_iterable(steps)]
    return caller.headers | {"x-refuse": "1"}, json.dumps(caller.body()).encode()


def in_brotli() -> tuple[dict[str, str], bytes]:
    """It is about 8 MB as sent, and 21 MB once decoded."""
    headers, body = next(workload.growing("responses", 21_000_000))
    return headers | {"content-encoding": "br"}, brotli.compress(body, quality=1)


def empty_items() -> tuple[dict[str, str], bytes]:
    body = b'{"model":"m","input":[%b{}]}' % (b"{}," * 5_000_000)
    return {"content-encoding": "zstd"}, zstandard.compress(body)
