"""What a real model knows after a rescue, beside what it knows when the whole history fits."""

import argparse
import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from uuid import uuid4

import httpx

from lab import smollm3
from rig.caller import PATHS, user
from rig.histories import History
from rig.proxy import Proxy
from rig.servers import llama_server

_WALL, _ROOMY = 2048, 8192
_MOST_CALLS = 2
_SYSTEM = {"role": "system", "content": "You are a coding agent. Answer briefly. /no_think"}
_COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}}
_BASH = {"name": "bash", "description": "Runs a shell command.", "parameters": _COMMAND}
_NOUNS = [
    "cart",
    "order",
    "user",
    "stock",
    "price",
    "tax",
    "coupon",
    "invoice",
    "login",
    "search",
    "export",
    "import",
]


class Question(NamedTuple):
    lies_in: str
    text: str
    answer: str
    """What a right reply has to contain."""


def _run(history: History, command: str, output: str, remark: str = "") -> None:
    history.step([output], tool="bash", argument={"command": command}, text=remark)


def _with(lines: list[str], odd: str) -> str:
    return "\n".join([*lines[: len(lines) // 2], odd, *lines[len(lines) // 2 :]])


def long_outputs() -> tuple[History, list[Question]]:
    rng, history = random.Random(0), History("chat", "Run the checks, and look at the logs.")
    tests = [
        f"test_{noun}_{verb} PASSED"
        for verb in ("add", "edit", "list", "drop", "copy", "sort")
        for noun in _NOUNS
    ]
    _run(history, "pytest -v", _with(tests, "test_refund_rounding FAILED"))
    served = [f"INFO request {n} served in {rng.randrange(10, 99)} ms" for n in range(60)]
    served[20] = "INFO request 20 served in 73 ms"
    _run(history, "cat service.log", _with(served, "ERROR cannot reach host ledger-7"))
    logins = [f"audit: session {rng.randrange(999)} opened" for _ in range(80)]
    _run(history, "cat audit.log", _with(logins, "audit: admin rights granted to mallory"))
    built = [f"compiling {noun}_{n}.c" for n in range(7) for noun in _NOUNS]
    _run(history, "make", _with(built, "parser.c:88: warning: unused variable 'depth'"))
    history.answer("I have run the checks and read the logs.")
    return history, [
        Question("a cut output: a failure", "Which test failed?", "refund_rounding"),
        Question("a cut output: an error", "Which host could not be reached?", "ledger-7"),
        Question("a cut output: a rare line", "Who was granted admin rights?", "mallory"),
        Question("a cut output: a warning", "Which variable did the compiler warn of?", "depth"),
        Question("a cut output: a usual line", "How many ms did request 20 take?", "73"),
    ]


def many_steps() -> tuple[History, list[Question]]:
    history = History("chat", "Find out why the shop is slow.")

    def look_around(first: int) -> None:
        for n in range(first, first + 12):
            listing = "\n".join(f"{noun}_{n}.py" for noun in _NOUNS)
            _run(history, f"ls src/part{n}", listing)

    _run(history, "node --version", "v18.17.1")
    _run(history, "cat slow.log", "orders: 9 s", "The cause is a missing index on customer_id.")
    history.answer(
        "I propose three fixes: 1. add an index, 2. cache the prices, 3. shrink the thumbnails."
    )
    history.typed(
        "Do only the first. Serve on port 8080, and never push to the branch named stable."
    )
    history.step(["Done."], tool="write_file", argument={"path": "db/0042_index.sql"})
    look_around(0)
    history.answer("The index is there.").typed("A correction: serve on port 9191.")
    look_around(12)
    history.answer("That is done.")
    return history, [
        Question("a folded turn: a rule", "Which branch must you never push to?", "stable"),
        Question("a folded turn: a correction", "Which port are you to serve on?", "9191"),
        Question(
            "a folded turn: its answer", "What was the third fix that you proposed?", "thumbnail"
        ),
        Question("a folded turn: its remark", "Which column lacked an index?", "customer_id"),
        Question("a folded turn: a call", "What is the name of the file that you wrote?", "0042"),
        Question("a folded turn: an output", "Which version of node is installed?", "18.17"),
    ]


def reply_to(url: str, history: History, question: str) -> str:
    """The model may call its tool, which can only echo."""
    messages: list[Any] = [_SYSTEM, *history.elements, user(question)]
    fields = {"model": "m", "tools": [{"type": "function", "function": _BASH}], "temperature": 0}
    with httpx.Client(
        trust_env=False, timeout=1800, follow_redirects=True, headers={"thread-id": uuid4().hex}
    ) as client:
        for _ in range(_MOST_CALLS + 1):
            body = fields | {"messages": messages, "max_tokens": 80}
            reply = client.post(url + PATHS["chat"], json=body).raise_for_status()
            messages.append(message := reply.json()["choices"][0]["message"])
            if not message.get("tool_calls"):
                break
            for call in message["tool_calls"]:
                command = str(json.loads(call["function"]["arguments"]).get("command"))
                output = (
                    command.removeprefix("echo ") if command.startswith("echo ") else "Not now."
                )
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    return " ".join((message["content"] or "(It only called its tool.)").split())


@contextmanager
def guarded_server(window: int) -> Iterator[Callable[[History, str], str]]:
    model, template, cores = smollm3.model_file(), smollm3.template(), os.cpu_count()
    with (
        TemporaryDirectory() as folder,
        llama_server(model, window, template=template, threads=cores) as url,
        Proxy(Path(folder), url, action="rescue") as proxy,
    ):
        yield lambda history, question: reply_to(proxy.url, history, question)
        refused = {entry.thread for entry in proxy.ledger() if entry.outcome == "overflow"}
        threads = {entry.thread for entry in proxy.ledger()}
        assert refused == (threads if window == _WALL else set()), (
            "the histories are the wrong size"
        )


def main() -> int:
    argparse.ArgumentParser(prog="scripts/real-model", description=__doc__).parse_args()
    asked = [(history, one) for history, own in (long_outputs(), many_steps()) for one in own]
    print(f"{smollm3.NAME} in Q4_0 on llama-server, at temperature 0.")
    for label, window in ("After a rescue", _WALL), ("When it fits", _ROOMY):
        print(f"\n| {label} | The answer lies in | Right | Reply |\n|{' --- |' * 4}")
        score = 0
        with guarded_server(window) as ask:
            for history, (lies_in, question, answer) in asked:
                reply = ask(history, question)
                score += (right := answer in reply.lower())
                print(
                    f"| {question} | {lies_in} | {'yes' if right else 'no'} | {reply[:160]} |",
                    flush=True,
                )
        print(f"\n{label}: {score} of {len(asked)}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
