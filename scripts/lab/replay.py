"""Replays a recorded session against a wall, through a real mitmdump under `rescue`."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rig import checks, formats, samples
from rig.backend import Backend
from rig.caller import PATHS, TOOLS, post
from rig.proxy import Proxy

_SYSTEM = samples.prose(2200)
"""The session's own system prompt and tools, of about that size, were not recorded."""
_SHORT = 500


def blocks(messages: list[Any], kind: str, role: str) -> list[Any]:
    own = (message for message in messages if message["role"] == role)
    return [block for message in own for block in checks.blocks(message) if block["type"] == kind]


def visible(messages: list[Any]) -> str:
    """All the text that the model could quote, with no JSON escapes in it."""
    calls = blocks(messages, "tool_use", "assistant")
    arguments = (str(value) for call in calls for value in call["input"].values())
    return "\n".join([formats.read(messages)[0], *arguments])


def replay(conversation: dict[str, Any], wall: int, url: str, backend: Backend) -> Counter[str]:
    figures, messages, before = Counter[str](), conversation["messages"], []
    # The stand-in counts as the provider did, going by the last request.
    last = conversation["requests"][-1]
    counted = formats.read([_SYSTEM, messages[: last["messages"]]])[1]
    backend.window, backend.scale = wall, last["input_tokens"] / counted
    for request in conversation["requests"]:
        history, reply = messages[: request["messages"]], messages[request["messages"]]
        fields = {"model": conversation["model"], "system": _SYSTEM, "tools": TOOLS}
        body = json.dumps(fields | {"messages": history}).encode()
        backend.calls.clear()
        answered = post(url, body, follow=True).status_code == 200
        sent, before = before, backend.calls[-1].items
        if request["input_tokens"] <= wall and answered:
            continue
        seen, whole = visible(before), visible(history)
        typed = [block["text"] for block in blocks(history, "text", "user")]
        calls = blocks([reply], "tool_use", "assistant")
        quotes = [call["input"].get("oldText") for call in calls if call["name"] == "edit"]
        quotes = [quote for quote in quotes if quote and quote in whole]
        figures.update(
            requests=1,
            answered=answered,
            typed_lost=sum(text not in seen for text in typed if formats.count(text) < _SHORT),
            edits=len(quotes),
            edits_seen=sum(quote in seen for quote in quotes),
            cache_breaks=before[: len(sent)] != sent,
        )
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/replay", description=__doc__)
    parser.add_argument("session", type=Path, help="its format is in docs/accuracy.md")
    parser.add_argument("--wall", type=int, action="append", help="default: 64000 and 32000")
    arguments, failed = parser.parse_args(), False
    print("The backend is a stand-in, and the requests name no thread.\n")
    kept = "Short typed messages lost | Edits that see their text"
    print(f"| Wall | Requests past it | Answered | {kept} | Cache breaks |")
    print("| --- " * 6 + "|")
    for wall in arguments.wall or (64_000, 32_000):
        total = Counter[str]()
        with (
            TemporaryDirectory() as folder,
            Backend() as backend,
            Proxy(folder, backend.url, action="rescue") as proxy,
        ):
            for conversation in json.loads(arguments.session.read_bytes()):
                total.update(replay(conversation, wall, proxy.url + PATHS["messages"], backend))
        requests, edits, breaks = total["requests"], total["edits"], total["cache_breaks"]
        seen = f"{total['edits_seen']} of {edits} ({total['edits_seen'] / edits:.0%})"
        cells = requests, total["answered"], total["typed_lost"], seen
        print(f"| {wall:,} | {' | '.join(map(str, cells))} | {breaks} ({breaks / requests:.1%}) |")
        failed |= total["answered"] < requests or total["typed_lost"] > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
