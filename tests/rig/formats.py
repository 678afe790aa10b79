"""The four APIs as the stand-in backend speaks them. Shares no code with the guard."""

import base64
import itertools
import json
from dataclasses import dataclass, field
from functools import lru_cache

import bpe_openai

from rig import checks

_encode = bpe_openai.get_encoding("o200k_base").encode_ordinary
_serial = itertools.count(1)

IMAGE_TOKENS = 1500
_SIGNATURE_PER_TOKEN = 5
"""Thinking that is not shown is billed all the same. Fitted to a real session's usage."""
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs", "compaction": "cmp"}


@lru_cache(maxsize=4096)
def count(text):
    """Real o200k_base tokens. The encoder refuses very long input, hence the slices."""
    return sum(len(_encode(text[at : at + 100_000])) for at in range(0, len(text), 100_000))


def seal(text="", tokens=0):
    """An opaque blob, as long as a real one for that many tokens."""
    tokens = tokens or count(text)
    blob = base64.b64encode(json.dumps([text, tokens, next(_serial)]).encode()).decode() + "."
    return blob.ljust(1088 + int(6.15 * tokens), "A")


def unseal(blob):
    text, tokens, _ = json.loads(base64.b64decode(blob.partition(".")[0]))
    return text, tokens


def read(value):
    """The text in any part of a request, and its size in tokens."""
    if isinstance(value, str):
        return value, count(value)
    if isinstance(value, dict):
        if _is_image(value) or _is_file(value):
            return "", IMAGE_TOKENS
        if value.get("type") in ("reasoning", "compaction") and value.get("encrypted_content"):
            return unseal(value["encrypted_content"])
        if value.get("type") == "thinking":
            return "", count(value["thinking"]) or len(value["signature"]) // _SIGNATURE_PER_TOKEN
        keys = (
            "parts",
            "functionCall",
            "functionResponse",
            "ctxguard",
            "response",
            "text",
            "content",
            "output",
            "arguments",
            "tool_calls",
            "function",
        )
        parts = [read(value[key]) for key in keys if value.get(key)]
        whole = (value[key] for key in ("input", "args", "tools") if value.get(key))
        parts += [read(part if isinstance(part, str) else json.dumps(part)) for part in whole]
    else:
        parts = [read(part) for part in value or ()]
    return "\n".join(text for text, _ in parts), sum(tokens + 1 for _, tokens in parts)


def _is_image(part):
    inline = part.get("inlineData", {}).get("mimeType", "").startswith("image")
    return inline or part.get("type") in ("input_image", "image", "image_url")


def _is_file(part):
    kinds = "document", "input_file", "file"
    return not _is_image(part) and ("inlineData" in part or part.get("type") in kinds)


def _matching(value, wanted):
    if isinstance(value, dict):
        return [value] if wanted(value) else _matching([*value.values()], wanted)
    return [m for part in value for m in _matching(part, wanted)] if isinstance(value, list) else []


def images(value):
    return _matching(value, _is_image)


def files(value):
    return _matching(value, _is_file)


def data_of(part):
    """The base64 of an image or a file, in any API."""
    while isinstance(part, dict):
        keys = "source", "inlineData", "file", "image_url", "data", "url", "file_data"
        part = next(part[key] for key in keys if key in part)
    return part.rpartition(",")[2]


@dataclass
class Step:
    """What the stand-in model does next."""

    text: str = ""
    calls: list = field(default_factory=list)
    """Tool names with their arguments."""
    reasoning: int = 0
    deltas: int = 1

    def pieces(self):
        size = -(-len(self.text) // self.deltas) or 1
        return [self.text[at : at + size] for at in range(0, len(self.text), size)]

    def tokens(self):
        return count(self.text) + self.reasoning + sum(count(json.dumps(c)) for c in self.calls)


def sse(event):
    if "candidates" in event or "candidates" in (
        (isinstance(event, dict) and event.get("response")) or ()
    ):
        return f"data: {json.dumps(event)}\r\n\r\n".encode()
    if event == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def responses_reply(call, step):
    id = next(_serial)
    items = []
    if step.reasoning:
        blob = seal(tokens=step.reasoning)
        items.append({"type": "reasoning", "summary": [], "encrypted_content": blob})
    if call.items and call.items[-1].get("type") == "compaction_trigger":
        items = [{"type": "compaction", "encrypted_content": seal(step.text)}]
    elif step.text:
        content = [{"type": "output_text", "text": step.text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "content": content})
    for n, (name, arguments) in enumerate(step.calls):
        call_item = {"type": "function_call", "name": name, "call_id": f"call_{id}_{n}"}
        items.append(call_item | {"arguments": json.dumps(arguments), "status": "completed"})
    items = [
        item | {"id": f"{_ID_PREFIXES[item['type']]}_{id}_{n}"} for n, item in enumerate(items)
    ]

    head = {"id": f"resp_{id}", "object": "response", "created_at": 1, "model": call.model}
    usage = {
        "input_tokens": call.reported,
        "input_tokens_details": {"cached_tokens": call.cached or 0},
        "output_tokens": step.tokens(),
        "output_tokens_details": {"reasoning_tokens": step.reasoning},
        "total_tokens": call.reported + step.tokens(),
    }
    body = head | {"status": "completed", "output": items, "usage": usage}
    events = [{"type": "response.created", "response": head | {"output": []}}]
    for index, item in enumerate(items):
        at = {"output_index": index}
        empty = {"content": []} if item["type"] == "message" else {}
        events.append({"type": "response.output_item.added", **at, "item": item | empty})
        delta = {"type": "response.output_text.delta", "item_id": item["id"], "content_index": 0}
        part = {"type": "response.content_part.added", "part": {"type": "output_text", "text": ""}}
        events += [delta | at | part] * bool(empty)
        events += [delta | at | {"delta": piece} for piece in step.pieces() if empty]
        events.append({"type": "response.output_item.done", **at, "item": item})
    events.append({"type": "response.completed", "response": body})
    return body, events


def messages_reply(call, step):
    id = next(_serial)
    blocks = [{"type": "text", "text": step.text}] if step.text else []
    if step.reasoning:
        signature = ".".join(checks.binding(call.items))
        thought = {"type": "thinking", "thinking": " hm" * step.reasoning, "signature": signature}
        blocks.insert(0, thought)
    for n, (name, arguments) in enumerate(step.calls):
        blocks.append(
            {"type": "tool_use", "id": f"toolu_{id}_{n}", "name": name, "input": arguments}
        )
    cached = call.reported - 1 if call.cached is None else call.cached
    usage = {"input_tokens": call.reported - cached, "cache_read_input_tokens": cached}
    usage["output_tokens"] = 1
    head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": call.model}
    stop = {"stop_reason": "tool_use" if step.calls else "end_turn", "stop_sequence": None}
    output = {"output_tokens": step.tokens()}

    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in step.pieces()]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": f"{key}_delta", key: block[key]} for key in empty]
        else:
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events.append(
            {"type": "content_block_start", "index": index, "content_block": block | empty}
        )
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": stop, "usage": output}, {"type": "message_stop"}]
    return head | stop | {"content": blocks, "usage": usage | output}, events


def chat_reply(call, step):
    id = next(_serial)
    calls = [
        {
            "index": n,
            "id": f"call_{id}_{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for n, (name, arguments) in enumerate(step.calls)
    ]
    tools = {"tool_calls": calls} if calls else {}
    tools |= {"reasoning_content": " hm" * step.reasoning} if step.reasoning else {}
    head = {"id": f"chatcmpl-{id}", "created": 1, "model": call.model}
    usage = {
        "prompt_tokens": call.reported,
        "completion_tokens": step.tokens(),
        "total_tokens": call.reported + step.tokens(),
    }
    finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    chunk = head | {"object": "chat.completion.chunk", "usage": None}
    deltas = [{"role": "assistant", **tools}, *({"content": piece} for piece in step.pieces())]
    events = [
        chunk | {"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas
    ]
    events.append(chunk | {"choices": [finish | {"delta": {}}]})
    if call.body.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    choice = finish | {"message": {"role": "assistant", "content": step.text, **tools}}
    body = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return body, [*events, "[DONE]"]


def gemini_reply(call, step):
    id = next(_serial)
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in step.calls]
    calls[:1] = [part | {"thoughtSignature": checks.THOUGHT_SIGNATURE} for part in calls[:1]]
    usage = {"promptTokenCount": call.reported, "candidatesTokenCount": step.tokens()}
    usage["totalTokenCount"] = sum(usage.values())

    def chunk(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        reply = {"candidates": [candidate], "usageMetadata": usage, "responseId": f"r{id}"}
        return {"response": reply} if call.wrapped else reply

    pieces = [{"text": piece} for piece in step.pieces()]
    events = [
        *(chunk([piece]) for piece in pieces),
        chunk(calls or [{"text": ""}], finishReason="STOP"),
    ]
    return chunk([{"text": step.text}] * bool(step.text) + calls, finishReason="STOP"), events


REPLIES = {
    "responses": responses_reply,
    "messages": messages_reply,
    "chat": chat_reply,
    "gemini": gemini_reply,
}
