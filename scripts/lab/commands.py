"""What the commands cost: `line` and `report` on a store of a million rows, `run`, a wrapper."""

import random
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from context_guard.cli.run.processes import servers
from context_guard.core.model import Labels
from context_guard.core.thread import Thread
from context_guard.store.database import Database
from context_guard.store.ledger import Entry
from context_guard.store.thread_state import Snapshot
from rig.agents import NPM_BIN, ClaudeCode
from rig.backend import Backend
from rig.formats import Step
from rig.ledger import entry
from rig.proxy import BIN, bare_environment

ROWS, THREADS = 1_000_000, 2000


def fill(folder: Path) -> None:
    now, labels = time.time(), Labels(str(folder))
    threads = (Thread("h", f"thread-{n}", now - n, labels=labels) for n in range(THREADS))
    with Database(folder / "ctxguard.db") as database:
        database.write(_rows(now), map(Snapshot.of, threads), {})
    (folder / "ctxguard.yaml").write_text("hard_percent: 70\n")


def line_cpu_ms(folder: Path, rounds: int) -> tuple[float, float]:
    """Medians, for the command and for a Python that only imports what it needs."""
    commands = _ctxguard(folder, "line"), [sys.executable, "-c", "import json, sqlite3"]
    costs = [[_cpu_ms(command, folder) for command in commands] for _ in range(rounds)]
    line, bare = map(statistics.median, zip(*costs, strict=True))
    return line, bare


def report_seconds_and_bytes(folder: Path) -> tuple[float, int]:
    start = time.perf_counter()
    _cpu_ms(_ctxguard(folder, "report"), folder)
    return time.perf_counter() - start, (folder / "ctxguard-report.html").stat().st_size


def _rows(now: float) -> Iterator[Entry]:
    rng, sizes = random.Random(0), [20_000] * THREADS
    for n in range(ROWS):
        thread = rng.randrange(THREADS)
        before, full = sizes[thread], sizes[thread] > 190_000
        sizes[thread] = 20_000 if full else before + rng.randrange(6000)
        yield entry(
            at=now - 2 * (ROWS - n),
            thread=f"thread-{thread}",
            tokens=before,
            tokens_after=before + 300,
            instructions=12_000,
            tool_output=before - 13_000,
            action="compact" if full else "forward",
        )


def _ctxguard(folder: Path, name: str) -> list[str]:
    return [str(BIN / "ctxguard"), "--confdir", str(folder), name]


def _cpu_ms(command: list[str], folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    options = {"env": bare_environment(folder), "cwd": folder, "stdin": subprocess.DEVNULL}
    subprocess.run(command, check=True, capture_output=True, **options)
    return 1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]))


def run_seconds(folder: Path) -> list[float]:
    """Medians for `mitmdump --version`, and for the waits before and after a command."""
    run, environment = [BIN / "ctxguard", "--confdir", folder, "run"], bare_environment(folder)
    subprocess.run([*run, "true"], env=environment, capture_output=True, check=True)
    stamps, rounds = "date +%s.%N; sleep 2; date +%s.%N", []
    for _ in range(7):
        before = time.time()
        subprocess.run([BIN / "mitmdump", "--version"], capture_output=True, check=True)
        began = time.time()
        done = subprocess.run([*run, "sh", "-c", stamps], env=environment, capture_output=True)
        started, ended = map(float, done.stdout.split())
        rounds.append((began - before, started - began, time.time() - ended))
    return [*map(statistics.median, zip(*rounds, strict=True))]


class WrapperCosts(NamedTuple):
    alone_cpu: float
    """Seconds, for a whole `claude -p`."""
    added_cpu: float
    memory_mib: float
    """Of the wrapper and its guard, while the session is open."""
    errand_seconds: float
    off_seconds: float


def wrapper_costs(folder: Path) -> WrapperCosts:
    """Medians of seven."""
    memory = []

    def model(call: object) -> Step:
        for pid, _ in servers(folder):
            both = psutil.Process(pid), psutil.Process(pid).parent()
            memory.append(sum(process.memory_full_info().pss for process in both) / 2**20)
        return Step("OK")

    def median_of(measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(7))

    def cpu(executable: Path) -> float:
        claude.executable, before = str(executable), resource.getrusage(resource.RUSAGE_CHILDREN)
        assert claude.ask("Hello.").stdout == "OK\n"
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

    def seconds(*words: str, **variables: str) -> float:
        began, environment = time.perf_counter(), claude.environment | variables
        subprocess.run([folder / "bin/claude", instant, *words], env=environment, check=True)
        return time.perf_counter() - began

    (instant := folder / "instant/claude").parent.mkdir()
    instant.symlink_to(shutil.which("true") or "")
    with Backend(model) as backend:
        claude = ClaudeCode(folder).connect(backend.url)
        environment = bare_environment(claude.home, PATH=str(NPM_BIN))
        subprocess.run(
            [*_ctxguard(folder, "install"), "claude"], env=environment, capture_output=True
        )
        alone, wrapped = (
            median_of(partial(cpu, at / "claude")) for at in (NPM_BIN, folder / "bin")
        )
    errand, off = partial(seconds, "mcp"), partial(seconds, CTXGUARD_ENABLED="false")
    waits = median_of(errand), median_of(off)
    return WrapperCosts(alone, wrapped - alone, statistics.median(memory), *waits)
