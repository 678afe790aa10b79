"""What the real APIs require of a history. Each check returns the complaint, or None."""

import hashlib
import json
from itertools import pairwise

_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
THOUGHT_SIGNATURE = "c2lnbmVk"
BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def responses(items, reasoning_of):
    """`reasoning_of` gives, by an item's id, that of the reasoning which came with it."""
    ids, waiting = {item.get("id") for item in items}, set()
    for item, following in pairwise([*items, {}]):
        kind, id = item.get("type", "message"), item.get("id")
        if id is not None and not id.startswith(_ID_PREFIXES.get(kind, "")):
            return f"Invalid id: '{id}'. Expected an ID that begins with '{_ID_PREFIXES[kind]}'."
        if id in reasoning_of and reasoning_of[id] not in ids:
            return f"Item '{id}' was provided without its required 'reasoning' item."
        if kind == "reasoning" and following.get("role") == "user" and id in reasoning_of.values():
            return f"Item '{id}' was provided without its required following item."
        if kind.endswith("_call") and "call_id" in item:
            waiting.add(item["call_id"])
        elif kind.endswith("_call_output"):
            if item["call_id"] not in waiting:
                return f"No tool call found for function call output {item['call_id']}."
            waiting.remove(item["call_id"])
    return f"No tool output found for function call {min(waiting)}." if waiting else None


def messages(items):
    waiting = []
    for message in items:
        content = blocks(message)
        if message["role"] == "system":
            continue
        if not content or any(b["type"] == "text" and not b["text"].strip() for b in content):
            return "Text content blocks must be non-empty."
        results = [b["tool_use_id"] for b in content if b["type"] == "tool_result"]
        if set(results) - set(waiting):
            return "Unexpected `tool_use_id` found in `tool_result` blocks."
        if sorted(b.get("tool_use_id", "") for b in content[: len(waiting)]) != sorted(waiting):
            return "`tool_use` ids were found without `tool_result` blocks immediately after."
        waiting = [b["id"] for b in content if b["type"] == "tool_use"]
    return "`tool_use` ids were found without `tool_result` blocks." if waiting else _binding(items)


def chat(items):
    waiting = set()
    for message in [*items, {"role": "user"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "Messages with role 'tool' must be a response to a preceding 'tool_calls'."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return "A message with 'tool_calls' must be followed by a tool message for each."
        elif message.get("tool_calls") == []:
            return "Invalid 'tool_calls': empty array."
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
    return None


def gemini(items):
    waiting, called_this_turn = [], []
    for content in items:
        parts = content["parts"]
        if not parts:
            return "contents.parts must not be empty."
        responses = [
            part["functionResponse"]["name"] for part in parts if "functionResponse" in part
        ]
        if sorted(responses) != sorted(waiting):
            return "The number of function response parts must equal that of function call parts."
        calls = [part for part in parts if "functionCall" in part]
        waiting = [part["functionCall"]["name"] for part in calls]
        typed = content["role"] == "user" and not responses
        called_this_turn = [] if typed else called_this_turn + calls[:1]
    if not all(part.get("thoughtSignature") for part in called_this_turn):
        return "Function call is missing a thought_signature in functionCall parts."
    return "A function response must follow a function call." if waiting else None


def blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def canonical(value):
    """As the provider compares requests: cache marks, and a string's wrapping, make no odds."""
    if isinstance(value, list):
        return [canonical(member) for member in value]
    if not isinstance(value, dict):
        return value
    fields = value | {"content": blocks(value)} if isinstance(value.get("content"), str) else value
    return {key: canonical(field) for key, field in fields.items() if key != "cache_control"}


def binding(items):
    """What thinking that follows these messages is bound to: them, and the last thinking before."""
    *_, last = _bindings([*items, {"role": "assistant", "content": [{"type": "thinking"}]}])
    return last[1:]


def _bindings(items):
    prefix, previous = hashlib.sha256(), ""
    for message in items:
        for block in canonical(blocks(message)):
            if block["type"] == "thinking":
                yield block, prefix.hexdigest()[:16], previous
                previous = block.get("signature", "")[:16]
            else:
                prefix.update(json.dumps([message["role"], block], sort_keys=True).encode())


def _binding(items):
    """Thinking may be left out from the start or from the end, but not from the middle."""
    for block, prefix, previous in _bindings(items):
        signed_prefix, signed_previous, *_ = [*block["signature"].split("."), ""]
        if signed_prefix != prefix or previous not in ("", signed_previous):
            return BOUND
    return None
