"""Prints how the real `codex exec` fares on long tasks, alone and with the guard."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rig.survival import SCENARIOS, Result, Scenario, attempt


def run(scenario: Scenario, *, guarded: bool, websocket: bool) -> Result:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return attempt(scenario, Path(folder), websocket=websocket, guarded=guarded)


def outcome(result: Result) -> str:
    if result.survived:
        return "finished"
    return "**hung**" if result.exit_code is None else "**died**"


def main() -> int:
    print("The backend is a stand-in. In brackets: requests that it rejected as too long.\n")
    print("| Task | Alone, WebSocket | Alone, HTTP | Guarded, WebSocket | Guarded, HTTP |")
    print("| --- | --- | --- | --- | --- |")
    finished, misses = {False: 0, True: 0}, 0
    for scenario in SCENARIOS.values():
        cells = []
        for guarded in (False, True):
            for websocket in (True, False):
                result = run(scenario, guarded=guarded, websocket=websocket)
                rejections = result.backend.rejections
                cells.append(f"{outcome(result)} ({rejections})")
                finished[guarded] += result.survived
                misses += guarded and (not result.survived or rejections > scenario.most_rejections)
        print(f"| {scenario.name} | {' | '.join(cells)} |", flush=True)
    runs = 2 * len(SCENARIOS)
    print(f"\nFinished: {finished[False]} of {runs} alone, {finished[True]} of {runs} guarded.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
