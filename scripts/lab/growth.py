"""How the guard's own work grows with a request. Timed in this process, with no proxy."""

import json
import time

from context_guard.exchange.exchange import Replaceable
from rig import samples
from rig.caller import TOOLS
from rig.histories import History
from rig.offline import Offline, reply

_LOG = samples.logs(900)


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


def steps_against_a_wall() -> list[float]:
    """The time for one request, around the 500th step and the 5,000th."""
    guard, history, times = Offline(action="rescue"), History("messages"), []
    for steps in (500, 5000):
        while len(history.elements) < 2 * (steps - 50):
            history.step([_LOG[:600]])
        spent = 0.0
        for n in range(51):
            fields = {"model": "m", "tools": TOOLS, "messages": history.step([_LOG[:600]]).elements}
            body, start = json.dumps(fields).encode(), time.process_time()
            if not n:
                guard.ask("messages", body).on_body(400, _refusal(20_000), Replaceable.STATUS)
            exchange = reply(guard.ask("messages", body), {})
            assert exchange.verdict.sent_tokens <= 20_000
            spent += (time.process_time() - start) * bool(n)
        times.append(1000 * spent / 50)
    return times


ROWS = {
    "Tool results in one shortened message: 300, 3,000": results_in_one_message,
    "Steps against a wall, for each request: 500, 5,000": steps_against_a_wall,
}
