"""Agent conversations for the benchmark and the soak: source code read step by step."""

import base64
import json
import random
import sysconfig
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zstandard

from rig import bedrock
from rig.caller import TOOLS, Caller, user

CLIENTS = {"responses": "codex", "messages": "claude", "chat": "opencode"}

_STDLIB = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
_SOURCE = "".join(path.read_text("utf-8", "replace") for path in _STDLIB)
_rng = random.Random(0)


def step(api: str, size: int = 0) -> list[dict[str, Any]]:
    """Reasoning, a call and its output: 4 KB on average, and never the same twice."""
    id, start = uuid.uuid4().hex, _rng.randrange(len(_SOURCE) - 5000)
    output = _SOURCE[start : start + (size or _rng.randrange(200, 4500))]
    sealed = base64.b64encode(_rng.randbytes(10 if size else 1000)).decode()
    arguments = {"cmd": f"sed -n {start},+80p module.py"}
    call = {"name": "read", "arguments": json.dumps(arguments)}
    if api == "responses":
        return [
            {"type": "reasoning", "id": f"rs_{id}", "summary": [], "encrypted_content": sealed},
            {"type": "function_call", "call_id": id, **call},
            {"type": "function_call_output", "call_id": id, "output": output},
        ]
    if api == "messages":
        thinking = {"type": "thinking", "thinking": "", "signature": sealed}
        use = {"type": "tool_use", "id": id, "name": "read", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": id, "content": output}
        return [{"role": "assistant", "content": [thinking, use]}, user([result])]
    calls = [{"id": id, "type": "function", "function": call}]
    thought = _SOURCE[start + 100 : start + (110 if size else 1400)]
    return [
        {"role": "assistant", "content": None, "reasoning_content": thought, "tool_calls": calls},
        {"role": "tool", "tool_call_id": id, "content": output},
    ]


def growing(api: str, size: int, **extra: Any) -> Iterator[tuple[dict[str, str], bytes]]:
    """Headers and bodies. Each conversation grows by ten steps, centred on `size` bytes."""
    start, length = [user("Fix the failing test.")], 0
    while length < size - 20_000:
        start += (added := step(api))
        length += len(json.dumps(added))
    while True:
        caller = Caller("", CLIENTS[api], api)
        caller.history = list(start)
        for _ in range(10):
            caller.history += step(api) if size > 20_000 else [user(uuid.uuid4().hex)]
            headers = caller.headers | {"content-type": "application/json"}
            yield headers, json.dumps(caller.body(**extra)).encode()


def with_a_thousand_outputs(api: str) -> Iterator[tuple[dict[str, str], bytes]]:
    """One thread of 5 MB that goes on growing. Its model is rescued at the first refusal."""
    caller = Caller("", "other", api, model="rescued")
    caller.history = [user("Fix the failing test.")]
    caller.history += [element for _ in range(1000) for element in step(api, 4500)]
    while True:
        caller.history += step(api, 200)
        yield caller.headers, json.dumps(caller.body()).encode()


def compressed(
    requests: Iterator[tuple[dict[str, str], bytes]],
) -> Iterator[tuple[dict[str, str], bytes]]:
    """As Codex sends them with a ChatGPT sign-in."""
    for headers, body in requests:
        yield headers | {"content-encoding": "zstd"}, zstandard.compress(body)


def on_bedrock(operation: str, size: int) -> Iterator[tuple[dict[str, str], bytes]]:
    for headers, body in growing("messages", size, anthropic_version="bedrock-2023-05-31"):
        if operation == "Converse":
            history = json.loads(body)["messages"]
            tools = {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": {}}}}]}
            fields = {"messages": [*map(bedrock.as_converse, history)], "toolConfig": tools}
            body = json.dumps(fields).encode()
            headers = {"x-opencode-session-id": headers["x-claude-code-session-id"]}
        yield headers | {"authorization": f"Bearer {bedrock.TOKEN}"}, body


def session(path: Path) -> Iterator[tuple[dict[str, str], bytes]]:
    """Every request of a recorded session, in order."""
    for body, _ in recorded(path):
        headers = {"x-claude-code-session-id": "recorded", "content-type": "application/json"}
        yield headers, json.dumps(body | {"stream": True}).encode()


def recorded(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each request of a session with its reply. The file is described in docs/accuracy.md."""
    for conversation in json.loads(path.read_bytes()):
        for request in conversation["requests"]:
            messages = conversation["messages"][: request["messages"]]
            reply = conversation["messages"][request["messages"]]["content"]
            body = {"model": conversation["model"], "messages": messages, "tools": TOOLS}
            yield body, {"content": reply, "usage": request}
