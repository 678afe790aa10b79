"""Bedrock as the stand-in serves it, by way of its Messages API. Shares no code with the guard."""

import base64
import hashlib
import hmac
import json
import re
import struct
from contextlib import suppress
from itertools import pairwise
from urllib.parse import quote, unquote
from zlib import crc32

from aiohttp import web

from rig import checks

PATH = re.compile(r"/model/(.+)/(invoke|converse)((?:-with-response)?-stream)?$")
MODEL = "us.anthropic.claude-sonnet-4-6"
SECRET = TOKEN = "dummy"
_SIGNED = re.compile(
    r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
)
_BLOCKS = {
    "text",
    "image",
    "document",
    "toolUse",
    "toolResult",
    "reasoningContent",
    "cachePoint",
    "json",
}


def variables(url, *, bearer):
    keys = {"AWS_ACCESS_KEY_ID": "AKIADUMMY", "AWS_SECRET_ACCESS_KEY": SECRET}
    common = {
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": url,
    }
    return common | ({"AWS_BEARER_TOKEN_BEDROCK": TOKEN} if bearer else keys)


async def serve(backend, request):
    model, operation, streams = PATH.search(request.raw_path.partition("?")[0]).groups()
    raw = await request.read()
    if not _is_authorised(request, raw):
        return _error(403, "InvalidSignatureException", "The signature does not match.")
    converse, body = operation == "converse", json.loads(raw)
    try:
        sent = json.dumps(_request_as_messages(body)) if converse else raw
    except ValueError as error:
        return _error(400, "ValidationException", str(error))
    call, reply, events = backend.answer("messages", "http", sent, model=unquote(model))
    if call.error:
        message = f"The model returned the following errors: {call.error['message']}"
        if not (streams and call.overflowed and backend.overflow == "event"):
            return _error(403 if call.status == 401 else 400, "ValidationException", message)
        frames = [frame("validationException", {"message": message}, "exception")]
    elif not streams:
        return web.json_response(_reply_as_converse(reply) if converse else reply)
    elif converse:
        frames = [frame(*event) for event in _converse_events(reply, events)]
    else:
        chunks = (json.dumps(event, separators=(",", ":")).encode() for event in events)
        frames = [frame("chunk", {"bytes": base64.b64encode(one).decode()}) for one in chunks]
    response = web.StreamResponse(headers={"content-type": "application/vnd.amazon.eventstream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        for one in frames:
            await response.write(one)
    return response


def frame(name, payload, kind="event"):
    headers = b""
    for key, value in (
        (f":{kind}-type", name),
        (":content-type", "application/json"),
        (":message-type", kind),
    ):
        headers += struct.pack(
            f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode()
        )
    rest = headers + json.dumps(payload | {"p": "abcdefgh"}, separators=(",", ":")).encode()
    return _checked(_checked(struct.pack(">II", len(rest) + 16, len(headers))) + rest)


def payloads(stream):
    """Fails unless every length and checksum is right."""
    while stream:
        length, headers = struct.unpack_from(">II", stream)
        one, stream = stream[:length], stream[length:]
        assert one[:12] == _checked(one[:8]) and one == _checked(one[:-4])
        payload = json.loads(one[12 + headers : -4])
        yield json.loads(base64.b64decode(payload["bytes"])) if "bytes" in payload else payload


def _checked(data):
    return data + struct.pack(">I", crc32(data))


def _error(status, name, message):
    return web.json_response(
        {"message": message}, status=status, headers={"x-amzn-ErrorType": name}
    )


def _is_authorised(request, raw):
    authorization = request.headers.get("authorization", "")
    if not (signed := _SIGNED.fullmatch(authorization)):
        return authorization == f"Bearer {TOKEN}"
    scope, names, signature = signed.groups()
    headers = [
        f"{name}:{' '.join(request.headers.get(name, '').split())}" for name in names.split(";")
    ]
    path, _, query = request.raw_path.partition("?")
    canonical = [
        request.method,
        quote(path),
        query,
        *headers,
        "",
        names,
        hashlib.sha256(raw).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in (
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}",
    ):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def _request_as_messages(body):
    roles = [message["role"] for message in body["messages"]]
    if roles[0] != "user" or any(a == b for a, b in pairwise(roles)):
        raise ValueError("A conversation must alternate between user and assistant roles.")
    specs = [t["toolSpec"] for t in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in t]
    return {
        "messages": [m | {"content": as_blocks(m["content"])} for m in body["messages"]],
        "system": as_blocks(body.get("system", ())),
        "tools": [spec | {"input_schema": spec.pop("inputSchema")["json"]} for spec in specs],
        "max_tokens": body.get("inferenceConfig", {}).get("maxTokens"),
    }


def as_blocks(content):
    blocks = []
    for block in content:
        if len(block) != 1 or not block.keys() <= _BLOCKS:
            raise ValueError(f"A content block must have one known key, not {[*block]}.")
        ((kind, value),) = block.items()
        if kind in ("text", "json"):
            blocks.append({"type": "text", "text": value if kind == "text" else json.dumps(value)})
        elif kind == "toolUse":
            blocks.append({"type": "tool_use", "id": value.pop("toolUseId"), **value})
        elif kind == "toolResult":
            own = {"tool_use_id": value["toolUseId"], "content": as_blocks(value["content"])}
            blocks.append({"type": "tool_result", **own})
        elif kind == "reasoningContent":
            thought = value["reasoningText"]
            blocks.append({"type": "thinking", "thinking": thought.pop("text"), **thought})
        elif kind != "cachePoint":
            source = {"data": value["source"]["bytes"], "media_type": f"image/{value['format']}"}
            blocks.append({"type": kind, "source": source})
    return blocks


def as_converse(message):
    def converted(block):
        if block["type"] == "thinking":
            thought = {"text": block["thinking"], "signature": block["signature"]}
            return {"reasoningContent": {"reasoningText": thought}}
        if block["type"] == "tool_result":
            own = as_converse(block | {"role": ""})["content"]
            return {"toolResult": {"toolUseId": block["tool_use_id"], "content": own}}
        if block["type"] == "tool_use":
            return {
                "toolUse": {
                    "toolUseId": block["id"],
                    "name": block["name"],
                    "input": block["input"],
                }
            }
        if block["type"] == "image":
            name = block["source"].get("media_type", "png").removeprefix("image/")
            return {"image": {"format": name, "source": {"bytes": block["source"]["data"]}}}
        return {"text": block["text"]}

    return {"role": message["role"], "content": [*map(converted, checks.blocks(message))]}


def _reply_as_converse(reply):
    tokens = reply["usage"]
    usage = {
        "inputTokens": tokens["input_tokens"],
        "cacheReadInputTokens": tokens["cache_read_input_tokens"],
        "outputTokens": tokens["output_tokens"],
    }
    return {
        "output": {"message": as_converse(reply)},
        "stopReason": reply["stop_reason"],
        "usage": usage | {"totalTokens": sum(usage.values())},
        "metrics": {"latencyMs": 1},
    }


def _converse_events(reply, events):
    yield "messageStart", {"role": "assistant"}
    for event in events:
        at = {"contentBlockIndex": event.get("index")}
        match event:
            case {"content_block": {"type": "tool_use", "id": id, "name": name}}:
                yield (
                    "contentBlockStart",
                    at | {"start": {"toolUse": {"toolUseId": id, "name": name}}},
                )
            case {"delta": {"text": text}}:
                yield "contentBlockDelta", at | {"delta": {"text": text}}
            case {"delta": {"partial_json": text}}:
                yield "contentBlockDelta", at | {"delta": {"toolUse": {"input": text}}}
            case {"delta": {"thinking": text}}:
                yield "contentBlockDelta", at | {"delta": {"reasoningContent": {"text": text}}}
            case {"delta": {"signature": text}}:
                yield "contentBlockDelta", at | {"delta": {"reasoningContent": {"signature": text}}}
            case {"type": "content_block_stop"}:
                yield "contentBlockStop", at
    whole = _reply_as_converse(reply)
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {key: whole[key] for key in ("usage", "metrics")}
