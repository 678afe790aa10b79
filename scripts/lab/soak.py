"""Checks that the guard's memory levels off. Bounded, on loopback, and Linux only."""

import json
import sys
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from lab import workload
from rig.backend import Backend
from rig.caller import Caller
from rig.formats import Step
from rig.proxy import Proxy, memory_mib

REQUESTS = 20_000
FRAMES = 200_000
FRAMES_PER_REPLY = 250
MOST_GROWTH_MIB = 5
"""Over the second half of a run."""


def levels_off(label: str, proxy: Proxy, count: int, work: Callable[[], object]) -> bool:
    readings = [memory_mib(proxy)]
    for _ in range(10):
        for _ in range(count // 10):
            work()
        readings.append(memory_mib(proxy))
    growth = readings[-1] - readings[5]
    print(f"{label}\n  MiB at each tenth: {' '.join(f'{mib:.0f}' for mib in readings)}")
    print(f"  growth over the second half: {growth:+.1f} MiB", flush=True)
    return growth <= MOST_GROWTH_MIB


def main() -> int:
    with (
        TemporaryDirectory() as folder,
        Backend(counts=False) as backend,
        Proxy(Path(folder), backend.url, windows="*=100M") as proxy,
    ):
        apis = cycle(workload.CLIENTS)

        def new_thread() -> None:
            api = next(apis)
            caller = Caller(proxy.url, workload.CLIENTS[api], api)
            caller.history = [item for _ in range(4) for item in workload.step(api)]
            assert caller.post(json.dumps(caller.body()).encode()).tokens

        passed = levels_off(
            f"{REQUESTS:,} requests, each a new thread", proxy, REQUESTS, new_thread
        )
        backend.model = lambda call: Step("word " * FRAMES_PER_REPLY, deltas=FRAMES_PER_REPLY)
        socket, turns = Caller(proxy.url, websocket=True), FRAMES // FRAMES_PER_REPLY
        passed &= levels_off(
            f"One WebSocket, {FRAMES:,} frames", proxy, turns, lambda: socket.say("hi")
        )
        assert len(proxy.ledger()) == REQUESTS + turns
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
