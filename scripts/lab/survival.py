"""Long tasks for the real clients, alone and guarded. Fails if the guard makes any worse."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rig.scenarios import SCENARIOS
from rig.survival import Facts, attempt


class Run(NamedTuple):
    outcome: str
    compactions: int
    input_tokens: int
    facts: Facts
    shortfall: str | None

    def cells(self) -> str:
        tokens = f"{self.input_tokens / 1000:,.0f}k"
        return f"{self.outcome} | {self.facts.reached} | {self.compactions} | {tokens}"


def run(key: str, guarded: bool) -> Run:
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        result = attempt(SCENARIOS[key], Path(folder), guarded=guarded)
    shortfall = result.shortfall(SCENARIOS[key]) if guarded else None
    backend = result.backend
    costs = len(backend.compactions), backend.input_tokens
    return Run(result.outcome, *costs, result.facts, shortfall)


def verdict(alone: Run, guarded: Run) -> str:
    if alone.outcome == guarded.outcome == "finished" and guarded.facts.fewer_than(alone.facts):
        return "**worse**"
    if (alone.outcome == "finished") == (guarded.outcome == "finished"):
        return "same"
    return "saved" if guarded.outcome == "finished" else "**worse**"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/survival", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the tasks whose key holds one of these")
    words = parser.parse_args().words or [""]
    keys = [key for key in SCENARIOS if any(word in key for word in words)]

    print("The clients are real, and the backend is a stand-in.\n")
    costs = "Facts | Compactions | Input"
    print(f"| Client | Task | Alone | {costs} | Guarded | {costs} | Verdict |")
    print("| --- " * 11 + "|")
    verdicts, finished, shortfalls = Counter[str](), Counter[bool](), {}
    with ProcessPoolExecutor(2) as pool:
        pairs = {key: [pool.submit(run, key, guarded) for guarded in (False, True)] for key in keys}
        for key, pair in pairs.items():
            alone, guarded = (future.result() for future in pair)
            scenario, judged = SCENARIOS[key], verdict(alone, guarded)
            cells = scenario.agent.name, scenario.name, alone.cells(), guarded.cells(), judged
            print(f"| {' | '.join(cells)} |", flush=True)
            verdicts[judged] += 1
            finished.update(
                {False: alone.outcome == "finished", True: guarded.outcome == "finished"}
            )
            shortfalls |= {key: guarded.shortfall} if guarded.shortfall else {}
    print(f"\nOf {len(keys)} tasks, {finished[False]} finished alone and {finished[True]} guarded.")
    print(f"Saved: {verdicts['saved']}. Same: {verdicts['same']}. Worse: {verdicts['**worse**']}.")
    for key, shortfall in shortfalls.items():
        print(f"\n{key} fell short: {shortfall}", file=sys.stderr)
    return 1 if verdicts["**worse**"] or shortfalls else 0


if __name__ == "__main__":
    sys.exit(main())
