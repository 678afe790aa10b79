"""Replays recorded sessions against a wall or a budget, and measures what the model keeps."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from context_guard.display import savings
from context_guard.display.savings import CACHE_READ, CACHE_WRITE
from context_guard.store.ledger import Entry
from rig import checks, formats, samples
from rig.backend import Backend
from rig.caller import PATHS, TOOLS, post
from rig.proxy import Proxy

_SYSTEM = samples.prose(2200)
"""The sessions' own system prompts and tools were not recorded."""
_SHORT = 500
_KEPT = "Typed", "Answers", "Remarks", "Files", "Edits"
_COLUMNS = "Answered", *_KEPT, "Billed", "Cache breaks"

Messages = list[Any]
Send = Callable[[dict[str, Any]], Messages | None]
"""Takes a request, and returns the messages that reached the model, if any did."""


def blocks(messages: Messages, kind: str, role: str) -> list[Any]:
    own = (message for message in messages if message["role"] == role)
    return [block for message in own for block in checks.blocks(message) if block["type"] == kind]


def visible(messages: Messages) -> str:
    """All the text that the model could quote, with no JSON escapes in it."""
    calls = blocks(messages, "tool_use", "assistant")
    arguments = (str(value) for call in calls for value in call["input"].values())
    return "\n".join([formats.read(messages)[0], *arguments])


def tokens(messages: Messages) -> int:
    return formats.read([_SYSTEM, messages])[1]


def worth_keeping(history: Messages, reply: Any) -> dict[str, list[str]]:
    """The texts of each kind that the model has when nothing is shortened."""
    said: dict[bool, list[str]] = {False: [], True: []}
    for message in history:
        calls = bool(blocks([message], "tool_use", "assistant"))
        said[calls] += [block["text"] for block in blocks([message], "text", "assistant")]
    typed = (block["text"] for block in blocks(history, "text", "user"))
    changes = [
        c
        for c in blocks(history, "tool_use", "assistant")
        if c["name"].lower() in ("edit", "write")
    ]
    edits = (call["input"] for call in blocks([reply], "tool_use", "assistant"))
    quotes, whole = (
        (edit.get("oldText") or edit.get("old_string") for edit in edits),
        visible(history),
    )
    return {
        "Typed": [text for text in typed if formats.count(text) < _SHORT],
        "Answers": said[False],
        "Remarks": said[True],
        "Files": [*{c["input"].get("path") or c["input"]["file_path"] for c in changes}],
        "Edits": [quote for quote in quotes if quote and quote in whole],
    }


def billed(sent: Messages, before: Messages) -> float:
    """What is the same as in the request before, from the start, is read from the cache."""
    same = [
        one
        for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(sent, before, strict=False))
    ]
    cached = tokens(same) if before else 0
    return CACHE_READ * cached + CACHE_WRITE * (tokens(sent) - cached)


def scale_of(conversation: dict[str, Any]) -> float:
    """The provider's tokens for each of the stand-in's, going by the last request."""
    last = conversation["requests"][-1]
    return float(last["input_tokens"] / tokens(conversation["messages"][: last["messages"]]))


def replay(conversation: dict[str, Any], limit: int, send: Send) -> Counter[str]:
    """Billing is over all requests. Everything else is over those that are above the limit."""
    figures, messages, scale = Counter[str](), conversation["messages"], scale_of(conversation)
    fields = {"model": conversation["model"], "system": _SYSTEM}
    fields |= {"tools": TOOLS} if blocks(messages, "tool_use", "assistant") else {}
    sent, history = Messages(), Messages()
    for request in conversation["requests"]:
        earlier, history = history, messages[: request["messages"]]
        before, sent = sent, send(fields | {"messages": history}) or []
        figures["billed"] += round(scale * billed(sent, before))
        figures["unshortened"] += round(scale * billed(history, earlier))
        if request["input_tokens"] > limit or not sent:
            figures.update(requests=1, answered=bool(sent), breaks=sent[: len(before)] != before)
            seen = visible(sent)
            for kind, texts in worth_keeping(history, messages[request["messages"]]).items():
                figures.update({kind: len(texts), f"{kind} kept": sum(t in seen for t in texts)})
    return figures


@contextmanager
def through_the_guard(
    wall: int, scale: float, ledger: list[Entry] | None = None, **settings: object
) -> Iterator[Send]:
    with (
        TemporaryDirectory() as folder,
        Backend(window=wall, scale=scale, caches=ledger is not None) as backend,
        Proxy(folder, backend.url, **settings or {"action": "rescue"}) as proxy,
    ):

        def send(request: dict[str, Any]) -> Messages | None:
            backend.calls.clear()
            reply = post(proxy.url + PATHS["messages"], json.dumps(request).encode(), follow=True)
            return backend.calls[-1].items if reply.status_code == 200 else None

        yield send
        if ledger is not None:
            ledger += proxy.ledger()


@contextmanager
def dropping_the_oldest_steps(wall: int, scale: float) -> Iterator[Send]:
    """The baseline. At the wall it keeps the first message, and the steps that fill half of it."""
    start = 1

    def send(request: dict[str, Any]) -> Messages | None:
        nonlocal start
        first, history = request["messages"][:1], request["messages"]
        if scale * tokens(first + history[start:]) > wall:
            for at in (
                at for at in range(start, len(history)) if history[at]["role"] == "assistant"
            ):
                if scale * tokens(first + history[(start := at) :]) <= wall / 2:
                    break
        return kept if scale * tokens(kept := first + history[start:]) <= wall else None

    yield send


def row(label: str, total: Counter[str]) -> str:
    shares = (f"{total[f'{k} kept'] / total[k]:.1%}" if total[k] else "none" for k in _KEPT)
    requests, breaks = total["requests"], total["breaks"]
    cost = f"{total['billed'] / total['unshortened']:.1%}", f"{breaks / requests:.1%}"
    cells = label, f"{total['answered']} of {requests}", *shares, *cost
    return f"| {' | '.join(cells)} |"


def heading(*cells: str) -> None:
    print(f"\n| {' | '.join(cells)} |\n|{' --- |' * len(cells)}")


def against_walls(path: Path, walls: Sequence[int]) -> bool:
    """Whether the guard got every request answered."""
    heading(path.name, *_COLUMNS)
    ways, answered = (
        {"guard": through_the_guard, "oldest steps dropped": dropping_the_oldest_steps},
        True,
    )
    for wall, (name, way) in product(walls, ways.items()):
        total = Counter[str]()
        for conversation in json.loads(path.read_bytes()):
            with way(wall, scale_of(conversation)) as send:
                total.update(replay(conversation, wall, send))
        print(row(f"{wall:,}, {name}", total), flush=True)
        answered &= way is not through_the_guard or total["answered"] == total["requests"]
    return answered


def under_budgets(path: Path, budgets: Sequence[int]) -> bool:
    """The backend takes anything. The last two columns are the report's estimates of the bill."""

    def run(budget: int | None) -> tuple[Counter[str], list[Entry]]:
        total, ledger = Counter[str](), list[Entry]()
        for conversation in json.loads(path.read_bytes()):
            with through_the_guard(10**9, scale_of(conversation), ledger, budget=budget) as send:
                total.update(replay(conversation, budget or 10**9, send))
        return total, ledger

    heading(path.name, *_COLUMNS, "Estimate afterwards", "Estimate beforehand")
    foreseen, answered = savings.would_save(run(None)[1]), True
    for budget in budgets:
        total, ledger = run(budget)
        estimates = savings.saved(ledger), foreseen.get(budget)
        cells = (f"{1 - bills.gain:.1%}" if bills else "none" for bills in estimates)
        print(row(f"{budget:,}", total), " | ".join(cells), "|", flush=True)
        answered &= all(entry.outcome == "ok" for entry in ledger)
    return answered


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/replay", description=__doc__)
    parser.add_argument("sessions", type=Path, nargs="+", help="the format is in docs/accuracy.md")
    parser.add_argument("--wall", type=int, action="append", help="default: 64000 and 32000")
    parser.add_argument("--budget", type=int, action="append", help="in place of a wall")
    arguments = parser.parse_args()
    print("The backend is a stand-in, and the requests name no thread.")
    answered = [
        under_budgets(path, arguments.budget)
        if arguments.budget
        else against_walls(path, arguments.wall or (64_000, 32_000))
        for path in arguments.sessions
    ]
    return int(not all(answered))


if __name__ == "__main__":
    sys.exit(main())
