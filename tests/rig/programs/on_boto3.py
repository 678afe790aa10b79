"""Variants: converse and converse_stream."""

import json

import boto3
from common import PROMPTS, VARIANT, bash

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = {"tools": [{"toolSpec": {"name": "bash", "inputSchema": {"json": SCHEMA}}}]}


def blocks_of(reply):
    if "stream" not in reply:
        return reply["output"]["message"]["content"]
    text, calls = "", []
    for event in reply["stream"]:
        match event:
            case {"contentBlockStart": {"start": {"toolUse": use}}}:
                calls.append(use | {"input": ""})
            case {"contentBlockDelta": {"delta": {"toolUse": {"input": piece}}}}:
                calls[-1]["input"] += piece
            case {"contentBlockDelta": {"delta": {"text": piece}}}:
                text += piece
    uses = [{"toolUse": call | {"input": json.loads(call["input"])}} for call in calls]
    return [{"text": text}] * bool(text) + uses


def result_of(use):
    content = [{"text": bash(use["input"]["command"])}]
    return {"toolResult": {"toolUseId": use["toolUseId"], "content": content}}


ask = getattr(boto3.client("bedrock-runtime", "us-east-1"), VARIANT)
messages, said = [], [{"text": PROMPTS[0]}]
while said:
    messages.append({"role": "user", "content": said})
    reply = ask(modelId="us.anthropic.claude-sonnet-4-6", messages=messages, toolConfig=TOOLS)
    messages.append({"role": "assistant", "content": (blocks := blocks_of(reply))})
    said = [result_of(block["toolUse"]) for block in blocks if "toolUse" in block]
print(blocks[-1]["text"])
