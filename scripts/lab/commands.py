"""What `ctxguard line` and `ctxguard report` cost, on a store of a million rows."""

import random
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from context_guard.core.model import Labels
from context_guard.core.thread import Thread
from context_guard.store.database import Database
from context_guard.store.ledger import Entry
from rig.ledger import entry
from rig.proxy import BIN, bare_environment

ROWS, THREADS = 1_000_000, 2000


def fill(folder: Path) -> None:
    now, labels = time.time(), Labels(str(folder))
    threads = (Thread("h", f"thread-{n}", now - n, labels=labels) for n in range(THREADS))
    with Database(folder / "ctxguard.db") as database:
        database.write(_rows(now), threads, {})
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
