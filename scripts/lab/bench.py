"""What the guard costs: proxies side by side on loopback, in alternating rounds. Linux only."""

import argparse
import itertools
import json
import logging
import os
import platform
import ssl
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from mitmproxy.version import VERSION

from lab import commands as costs_of
from lab import growth, stall, workload
from lab.litellm_proxy import KEY, litellm_proxy
from rig import ROOT, bedrock, tls
from rig.backend import Backend
from rig.caller import PATHS, Caller
from rig.formats import Step
from rig.proxy import Proxy, cpu_seconds, memory_mib

KB, MB = 1000, 1000_000
SIZES = {"100 KB": (100 * KB, 5, 1.3), "1 MB": (MB, 2, 1.3), "10 MB": (10 * MB, 1, 1.6)}
"""Bytes, requests in a round, and the most CPU allowed over the bare proxy's."""
CUTS_TARGET = 1.8
STALL_TARGET = 4
_STORE_LAG = 1.1
_LAST_WORD = "done."
TRANSPORTS = {
    "Responses": "responses",
    "Messages": "messages",
    "Chat": "chat",
    "WebSocket": "responses",
}
BEDROCK = {
    "Invoke": "/model/claude/invoke-with-response-stream",
    "Converse": "/model/claude/converse-stream",
}

Requests = list[tuple[dict[str, str], bytes]]


@dataclass
class Cost:
    cpu_ms: float = 0
    first_byte_ms: list[float] = field(default_factory=list)


class Bench:
    def __init__(self, backend: Backend, proxies: dict[str, Any], rounds: int) -> None:
        self._backend, self._proxies, self.rounds = backend, proxies, rounds
        self._tls = ssl.create_default_context(cafile=proxies["guard"].ca)
        self._http = httpx.Client(
            trust_env=False, timeout=120, verify=self._tls, follow_redirects=True
        )

    def measure(
        self,
        transport: str,
        requests: Iterator[tuple[dict[str, str], bytes]],
        per_round: int,
        *,
        events: int = 300,
        pace: float = 0,
        names: tuple[str, ...] = ("bare", "guard"),
    ) -> dict[str, Cost]:
        """CPU is read around all the rounds, so that the store's later writes count too."""
        # LiteLLM ends a stream that keeps repeating one word.
        text = "".join(f"{n:04} " for n in range(events - 1)) + _LAST_WORD
        self._backend.model = lambda call: Step(text, deltas=events)
        self._backend.pace = pace
        warm_up = [next(requests)]
        for name in names:
            self._send(name, transport, warm_up)
        time.sleep(_STORE_LAG)
        costs = {name: Cost(-1000 * cpu_seconds(self._proxies[name])) for name in names}
        for round in range(self.rounds):
            batch = list(itertools.islice(requests, per_round))
            for name in names[:: -1 if round % 2 else 1]:
                costs[name].first_byte_ms += self._send(name, transport, batch)
        time.sleep(_STORE_LAG)
        for name, cost in costs.items():
            cost.cpu_ms += 1000 * cpu_seconds(self._proxies[name])
            cost.cpu_ms /= len(cost.first_byte_ms)
        return costs

    def rescue(self, api: str, headers: dict[str, str], body: bytes) -> int:
        """Has the guard shorten a thread as far as cuts can, and returns the tokens removed."""
        self._backend.routes[PATHS[api]] = stall.refuses_once(self._backend, PATHS[api], 400_000)
        reply = self._http.post(self._url("guard") + PATHS[api], content=body, headers=headers)
        return int(reply.raise_for_status().headers["x-ctxguard-shortened"])

    def longest_wait(self, name: str, request: tuple[dict[str, str], bytes]) -> float:
        """The longest that other traffic waits while `request` goes through."""
        headers, body = request
        url = self._url(name)
        path = "/wall" if headers.get("x-refuse") and name == "guard" else "/sink"
        with stall.watching(url, self._proxies["guard"].ca) as gaps:
            self._http.post(
                f"{url}{path}/v1/responses", content=body, headers=headers
            ).raise_for_status()
        return 1000 * gaps.value

    def _url(self, name: str) -> str:
        return self._proxies[name].url.replace("http", "https" if self._backend.tls else "http")

    def _send(self, name: str, transport: str, batch: Requests) -> list[float]:
        url, waits = self._proxies[name].url, []
        secure = self._tls if self._backend.tls and name != "LiteLLM" else None
        url = url.replace("http", "https") if secure else url
        caller = Caller(url, websocket=True, tls=secure) if transport == "WebSocket" else None
        for headers, body in batch:
            start = time.perf_counter()
            if caller:
                caller.socket.send(body, text=True)
                caller.socket.recv()
                waits.append(time.perf_counter() - start)
                assert caller.listen().response["status"] == "completed"
                continue
            path = url + (BEDROCK.get(transport) or PATHS[TRANSPORTS[transport]])
            with self._http.stream("POST", path, content=body, headers=headers) as reply:
                chunks = reply.raise_for_status().iter_raw()
                first = next(chunks)
                waits.append(time.perf_counter() - start)
                heard = first + b"".join(chunks)
                heard = str([*bedrock.payloads(heard)]).encode() if transport in BEDROCK else heard
                assert _LAST_WORD.encode() in heard, "the reply was cut short"
            assert name != "guard" or reply.headers["x-ctxguard-level"] == "ok"
        if caller:
            caller.socket.close()
        return [1000 * wait for wait in waits]


def conversations(transport: str, size: int) -> Iterator[tuple[dict[str, str], bytes]]:
    extra = {"type": "response.create"} if transport == "WebSocket" else {}
    return workload.growing(TRANSPORTS[transport], size, **extra)


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def against(ratio: float, target: float | None) -> str:
    if target is None:
        return f"{ratio:.2f}x | none"
    return f"{ratio:.2f}x | {target}x{'' if ratio <= target else ' **missed**'}"


def added_wait(costs: dict[str, Cost], name: str = "guard") -> str:
    bare, other = (
        statistics.quantiles(costs[n].first_byte_ms, n=100, method="inclusive")
        for n in ("bare", name)
    )
    return f"{other[49] - bare[49]:+.1f} / {other[98] - bare[98]:+.1f}"


def request_table(title: str) -> None:
    table(title, "Bare, ms", "Guard, ms", "CPU", "Target", "First byte, ms: median / p99")


def request_row(label: str, costs: dict[str, Cost], target: float | None) -> None:
    bare, guard = costs["bare"].cpu_ms, costs["guard"].cpu_ms
    row(label, f"{bare:.1f}", f"{guard:.1f}", against(guard / bare, target), added_wait(costs))


def requests(bench: Bench) -> None:
    request_table("Growing thread")
    for label, (size, per_round, target) in SIZES.items():
        for transport in TRANSPORTS:
            costs = bench.measure(transport, conversations(transport, size), per_round)
            request_row(f"{label}, {transport}", costs, target)
        packed = workload.compressed(conversations("Responses", size))
        request_row(
            f"{label}, Responses in zstd", bench.measure("Responses", packed, per_round), None
        )


def under_a_budget(bench: Bench) -> None:
    costs = bench.measure("Messages", conversations("Messages", MB), 2, names=("guard", "budget"))
    without, within = costs["guard"].cpu_ms, costs["budget"].cpu_ms
    table("A thread under its budget", "With none, ms", "With one, ms", "CPU")
    row("1 MB, Messages", f"{without:.1f}", f"{within:.1f}", f"{within / without:.2f}x")


def on_bedrock(bench: Bench) -> None:
    request_table("Growing thread on Bedrock")
    size, per_round, target = SIZES["100 KB"]
    for operation in BEDROCK:
        costs = bench.measure(operation, workload.on_bedrock(operation, size), per_round)
        request_row(f"100 KB, {operation}", costs, target)


def unseen(bench: Bench) -> None:
    """The worst case: no part of the history has been measured before, as after a restart."""
    request_table("Unseen history")
    for label, (size, _, _) in SIZES.items():
        for transport in ("Responses", "Messages", "Chat"):
            fresh = (next(conversations(transport, size)) for _ in itertools.count())
            costs = bench.measure(transport, fresh, 1)
            request_row(f"{label}, {transport}", costs, None)


def shortened(bench: Bench) -> None:
    request_table("A shortened thread")
    for transport in ("Responses", "Messages", "Chat"):
        thread = workload.with_a_thousand_outputs(TRANSPORTS[transport])
        headers, body = next(thread)
        removed = bench.rescue(TRANSPORTS[transport], headers, body)
        assert removed > 400_000, "it was not shortened"
        request_row(
            f"5 MB, shortened to 1 MB, {transport}",
            bench.measure(transport, thread, 1),
            CUTS_TARGET,
        )
    table("Ten times the work", "In process", "Ten times", "Growth")
    logging.disable()
    for label, times in growth.ROWS.items():
        usual, tenfold = times()
        row(label, f"{usual:,.1f}", f"{tenfold:,.1f}", f"{tenfold / usual:.1f}x")


def session(bench: Bench, path: Path) -> None:
    recorded = list(workload.session(path))
    costs = bench.measure("Messages", iter(recorded), -(-len(recorded) // bench.rounds))
    request_table("Recorded session")
    request_row(f"{len(recorded)} requests, Messages", costs, None)


def stalls(bench: Bench) -> None:
    def median_wait(name: str, make: Callable[[], tuple[dict[str, str], bytes]]) -> float:
        return statistics.median(bench.longest_wait(name, make()) for _ in range(5))

    def thirty_mb() -> tuple[dict[str, str], bytes]:
        return next(conversations("Responses", 30 * MB))

    bare = median_wait("bare", thirty_mb)
    table("Another stream waits behind", "Longest wait, ms", "Over bare", "Target")
    row("30 MB, in bare mitmdump", f"{bare:.0f}", against(1, None))
    for label, make in {
        "An unseen history of 30 MB": thirty_mb,
        "A rescue of 40,000 steps": stall.forty_thousand_steps,
        "2 MB with 100 searches to answer": stall.a_hundred_searches,
        "8 MB in brotli": stall.in_brotli,
        "2 KB of zstd that holds five million items": stall.empty_items,
    }.items():
        wait = median_wait("guard", make)
        row(label, f"{wait:.0f}", against(wait / bare, STALL_TARGET))


def events(bench: Bench) -> None:
    table("Streamed event", "Bare, µs", "Guard, µs", "CPU", "Target")
    paces = {"in a burst": (3000, 1, 0), "1 ms apart": (300, 1, 0.001)}
    for (label, (count, per_round, pace)), transport in itertools.product(
        paces.items(), TRANSPORTS
    ):
        costs = bench.measure(
            transport, conversations(transport, 0), per_round, events=count, pace=pace
        )
        bare, guard = (1000 * costs[name].cpu_ms / count for name in ("bare", "guard"))
        row(
            f"{transport}, {label}",
            f"{bare:.0f}",
            f"{guard:.0f}",
            against(guard / bare, None),
        )


def scaling(bench: Bench) -> None:
    def threads(count: int) -> Iterator[tuple[dict[str, str], bytes]]:
        callers = [Caller("") for _ in range(count)]
        return itertools.cycle(
            [(c.headers, json.dumps(c.body(input="hi")).encode()) for c in callers]
        )

    def guard_ms(requests: Any, per_round: int, events: int) -> float:
        costs = bench.measure("Responses", requests, per_round, events=events, names=("guard",))
        return costs["guard"].cpu_ms

    pairs = {
        "Request: 1 MB, 10 MB": [
            guard_ms(conversations("Responses", n * MB), 1, 1) for n in (1, 10)
        ],
        "Stream: 300, 3,000 events": [
            guard_ms(conversations("Responses", 0), 3, n) for n in (300, 3000)
        ],
        "Threads: 200, 2,000, one request each": [
            n * guard_ms(threads(n), 70, 1) for n in (200, 2000)
        ],
    }
    table("Ten times the work", "Guard CPU, ms", "Ten times, ms", "Growth")
    for label, (usual, tenfold) in pairs.items():
        row(label, f"{usual:,.1f}", f"{tenfold:,.1f}", f"{tenfold / usual:.1f}x")


def commands(bench: Bench) -> None:
    with TemporaryDirectory() as name:
        costs_of.fill(folder := Path(name))
        line, bare = costs_of.line_cpu_ms(folder, bench.rounds)
        seconds, size = costs_of.report_seconds_and_bytes(folder)
    table(f"With {costs_of.ROWS:,} rows in the ledger", "Takes", "Target")
    row("`ctxguard line`", f"{line:.0f} ms of CPU, {line / bare:.1f}x a bare Python's", "4x")
    row("`ctxguard report`", f"{seconds:.1f} s and {size / MB:.1f} MB", "10 s and 5 MB")
    with TemporaryDirectory() as name:
        unit, *waits = costs_of.run_seconds(Path(name))
    table("`ctxguard run`", "Seconds", "Of `mitmdump --version`", "Target")
    for label, seconds, target in zip(("Start", "End"), waits, (0.7, 0.5), strict=True):
        row(label, f"{seconds:.2f}", against(seconds / unit, target))
    with TemporaryDirectory() as name:
        wrapper = costs_of.wrapper_costs(Path(name))
    table("A wrapper that starts no guard", "Seconds", "Of `mitmdump --version`", "Target")
    for label, seconds in ("An errand", wrapper.errand_seconds), ("Off", wrapper.off_seconds):
        row(label, f"{seconds:.2f}", against(seconds / unit, 0.25))
    table("A whole `claude -p`", "CPU alone, s", "The wrapper adds, s", "While it is open, MiB")
    cpu = f"{wrapper.alone_cpu:.2f}", f"{wrapper.added_cpu:.2f}"
    row("One request", *cpu, f"{wrapper.memory_mib:.0f}")


def litellm(bench: Bench) -> None:
    key = {"authorization": f"Bearer {KEY}"}
    signed = ((headers | key, body) for headers, body in conversations("Chat", MB))
    costs = bench.measure("Chat", signed, 1, names=("bare", "guard", "LiteLLM"))
    guard, other = costs["guard"].cpu_ms, costs["LiteLLM"].cpu_ms
    table("Request", "LiteLLM, ms", "Guard, ms", "CPU", "Target", "LiteLLM's first byte, ms")
    row(
        "1 MB, Chat",
        f"{other:.1f}",
        f"{guard:.1f}",
        against(guard / other, 0.25),
        added_wait(costs, "LiteLLM"),
    )


def main() -> None:
    tables = requests, under_a_budget, on_bedrock, unseen, shortened, stalls, events, scaling
    parts = {part.__name__: part for part in (*tables, commands)}
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="not all the tables")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--litellm", action="store_true", help="also install and measure LiteLLM")
    parser.add_argument("--session", type=Path, help="also replay this recorded session")
    parser.add_argument("--plain", action="store_true", help="without TLS, as to a local model")
    arguments = parser.parse_args()
    print(f"mitmproxy {VERSION}, Python {platform.python_version()}, {os.cpu_count()} cores")

    with ExitStack() as stack:
        start = stack.enter_context
        folder = Path(start(TemporaryDirectory()))
        context, ca = tls.server_context(folder)
        backend = start(Backend(counts=False, tls=None if arguments.plain else context))
        backend.routes = dict(stall.ROUTES)
        upstream = backend.url, "--set", f"ssl_verify_upstream_trusted_ca={ca}"
        streams_only = [ROOT / "tests/rig/stream_only.py"]
        # One folder, and so one CA: a client cannot tell apart two that have the same name.
        proxies = {
            "bare": start(Proxy(folder, *upstream, scripts=streams_only)),
            "guard": start(
                Proxy(folder, *upstream, windows="*=100M", models="rescued:action=rescue")
            ),
            "budget": start(
                Proxy(folder, *upstream, windows="*=100M", budget="50M", state=folder / "b.db")
            ),
        }
        if arguments.litellm:
            proxies["LiteLLM"] = start(litellm_proxy(folder, backend.url, ca))
        time.sleep(1)
        idle = {name: memory_mib(proxy) for name, proxy in proxies.items()}

        bench = Bench(backend, proxies, arguments.rounds)
        for part in map(parts.__getitem__, arguments.only or parts):
            part(bench)
        if arguments.session:
            session(bench, arguments.session)
        if arguments.litellm:
            litellm(bench)
        table("Memory", "Idle, MiB", "Peak, MiB")
        for name, proxy in proxies.items():
            row(name, f"{idle[name]:.0f}", f"{memory_mib(proxy, peak=True):.0f}")


if __name__ == "__main__":
    main()
