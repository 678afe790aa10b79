"""How the guard's own work grows with a request. Timed in this process, with no proxy."""

import gc
import json
import time
import tracemalloc
from collections.abc import Iterator
from statistics import mean

from context_guard.exchange.exchange import Replaceable
from context_guard.shortening.markers import without_middle
from rig import samples
from rig.caller import TOOLS
from rig.histories import History
from rig.offline import Offline, reply

_LOG = samples.logs(900)
_WALL = 20_000


def _refusal(limit: int) -> bytes:
    return json.dumps({"error": {"message": f"maximum context length is {limit}"}}).encode()


def _rescue_ms(history: History, limit: int) -> float:
    body = json.dumps({"model": "m", "tools": TOOLS, "messages": history.elements}).encode()
    times = []
    for _ in range(3):
        guard, start = Offline(action="rescue"), time.process_time()
        guard.ask("messages", body).on_body(400, _refusal(limit), Replaceable.STATUS)
        assert guard.ask("messages", body).shortened_body
        times.append(1000 * (time.process_time() - start))
    return min(times)


def results_in_one_message() -> list[float]:
    histories = {n: History("messages").step([_LOG] * n).step(["a"]) for n in (300, 3000)}
    return [_rescue_ms(history, 850 * n) for n, history in histories.items()]


def _step_against_a_wall(guard: Offline, history: History) -> float:
    """The milliseconds for one more step."""
    fields = {"model": "m", "tools": TOOLS, "messages": history.step([_LOG[:600]]).elements}
    body, start = json.dumps(fields).encode(), time.process_time()
    while (exchange := guard.ask("messages", body)).verdict.sent_tokens > _WALL:
        assert exchange.on_body(400, _refusal(_WALL), Replaceable.STATUS)
    reply(exchange, {})
    return 1000 * (time.process_time() - start)


def _long_thread() -> Iterator[tuple[Offline, History]]:
    guard, history = Offline(action="rescue"), History("messages")
    for steps in (500, 5000):
        while len(history.elements) < 2 * steps:
            history.step([_LOG[:600]])
        _step_against_a_wall(guard, history)
        yield guard, history


def steps_against_a_wall() -> list[float]:
    return [mean(_step_against_a_wall(*thread) for _ in range(50)) for thread in _long_thread()]


def after_a_restart() -> list[float]:
    """The thread met its limit near its start, so every later step is worked out again."""
    guard, history, times = Offline(action="rescue"), History("messages"), []
    for _ in range(150):
        _step_against_a_wall(guard, history)
    for steps in (500, 5000):
        while len(history.elements) < 2 * steps:
            history.step([f"{len(history.elements)} {_LOG[:600]}"])
        times.append(min(guard.restart() or _step_against_a_wall(guard, history) for _ in range(3)))
    return times


def one_cut() -> list[float]:
    times = []
    for tokens in (100_000, 1_000_000):
        text, start = samples.logs(tokens), time.process_time()
        without_middle(text, 400)
        times.append(1000 * (time.process_time() - start))
    return times


def memory_against_a_wall() -> list[float]:
    """The MiB that the guard's own code still holds."""
    own, sizes = [tracemalloc.Filter(True, "*/context_guard/*")], []
    tracemalloc.start()
    for _ in _long_thread():
        gc.collect()
        traces = tracemalloc.take_snapshot().filter_traces(own).traces
        sizes.append(sum(trace.size for trace in traces) / 2**20)
    tracemalloc.stop()
    return sizes


ROWS = {
    "Tool results in one shortened message, ms: 300, 3,000": results_in_one_message,
    "Steps against a wall, ms a request: 500, 5,000": steps_against_a_wall,
    "The first request after a restart, ms: 500, 5,000 steps": after_a_restart,
    "Cutting one output, ms: 100,000, 1,000,000 tokens": one_cut,
    "Steps against a wall, MiB held: 500, 5,000": memory_against_a_wall,
}
