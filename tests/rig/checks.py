"""What the real APIs require of a history. Each check returns the complaint, or None.

A rule that only one provider has applies where the model's name says so.
"""

import hashlib
import json
from contextlib import suppress
from itertools import groupby, pairwise

_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}
_NEED_AN_ID = (
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "computer_call", "local_shell_call", "program", "item_reference"),
)
THOUGHT_SIGNATURE = "c2lnbmVk"
BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def complaint(api, items, body, reasoning_of):
    """`reasoning_of` gives, by the id of an item on Responses, that of its reasoning."""
    model = str(body.get("model"))
    checks = {
        "responses": [
            _responses(items, reasoning_of),
            _responses_references(items),
            _deepseek_responses(items, model),
        ],
        "messages": [_messages(items), _references(items), _thinking(items, body, model)],
        "chat": [_chat(items), _chat_providers(items, model)],
        "gemini": [_gemini(items), _gemini_parts(items)],
    }
    return next((text for check in checks[api] for text in check), None)


def _responses(items, reasoning_of):
    ids, waiting = {item.get("id") for item in items}, set()
    for item, following in pairwise([*items, {}]):
        kind, id = item.get("type", "message"), item.get("id")
        if id is None and kind in _NEED_AN_ID:
            yield f"Missing required parameter: the id of a {kind}."
        if id is not None and not id.startswith(_ID_PREFIXES.get(kind, "")):
            yield f"Invalid id: '{id}'. Expected an ID that begins with '{_ID_PREFIXES[kind]}'."
        if id in reasoning_of and reasoning_of[id] not in ids:
            yield f"Item '{id}' was provided without its required 'reasoning' item."
        alone = following.get("role") == "user" or not following
        if kind == "reasoning" and alone and id in reasoning_of.values():
            yield f"Item '{id}' was provided without its required following item."
        if item.get("role") == "assistant" and any(b["type"] == "input_text" for b in blocks(item)):
            yield "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'."
        if kind.endswith("_call") and "call_id" in item:
            waiting.add(item["call_id"])
        elif kind.endswith("_call_output"):
            if item["call_id"] not in waiting:
                yield f"No tool call found for function call output {item['call_id']}."
            waiting.discard(item["call_id"])
    if waiting:
        yield f"No tool output found for function call {min(waiting)}."


def _responses_references(items):
    programs = {item["call_id"] for item in items if item.get("type") == "program"}
    requests = {item["id"] for item in items if item.get("type") == "mcp_approval_request"}
    made = {item.get("approval_request_id") for item in items if item.get("type") == "mcp_call"}
    for item in items:
        program = item["call_id"] if item.get("type") == "program_output" else None
        if (program or (item.get("caller") or {}).get("caller_id")) not in (None, *programs):
            yield "An item was provided without the 'program' that it belongs to."
        if item.get("approval_request_id") not in (None, *requests):
            yield "An item was provided without its 'mcp_approval_request'."
    # A real server would make the call a second time.
    if any(item.get("approve") and item["approval_request_id"] not in made for item in items[:-1]):
        yield "An approval was provided without its 'mcp_call'."


def _deepseek_responses(items, model):
    thought = False
    for item in items if "deepseek" in model else ():
        kind = item.get("type")
        if kind == "function_call" and not thought:
            yield "The `reasoning_text` in the thinking mode must be passed back to the API."
        in_reply = kind == "function_call" or item.get("role") == "assistant"
        thought = bool(item.get("content")) if kind == "reasoning" else thought and in_reply


def _messages(items):
    waiting = []
    roles = [role for role, _ in groupby(message["role"] for message in items if blocks(message))]
    for before, role, after in zip([None, *roles], roles, [*roles[1:], "assistant"], strict=False):
        if role == "system" and (before, after) != ("user", "assistant"):
            yield "A system message must follow a user turn and precede an assistant turn."
    for message in items:
        content = blocks(message)
        if message["role"] == "system":
            if "clear_at" in message and "output_config" in message:
                yield "`clear_at` cannot be combined with `output_config`."
            continue
        if not content or any(b["type"] == "text" and not b["text"].strip() for b in content):
            yield "Text content blocks must be non-empty."
        results = [b["tool_use_id"] for b in content if b["type"] == "tool_result"]
        if set(results) - set(waiting):
            yield "Unexpected `tool_use_id` found in `tool_result` blocks."
        if sorted(b.get("tool_use_id", "") for b in content[: len(waiting)]) != sorted(waiting):
            yield "`tool_use` ids were found without `tool_result` blocks immediately after."
        if any(b["type"] == "tool_use" and not isinstance(b["input"], dict) for b in content):
            yield "tool_use.input: Input should be a valid dictionary."
        waiting = [b["id"] for b in content if b["type"] == "tool_use"]
        failed = (blocks(block) for block in content if block.get("is_error"))
        if any(part["type"] != "text" for parts in failed for part in parts):
            yield "A `tool_result` with `is_error` may only hold text."
    if waiting:
        yield "`tool_use` ids were found without `tool_result` blocks."
    if items[-1]["role"] == "assistant":
        yield "This model does not support assistant message prefill."


def _references(items):
    used, answered, sources = set(), set(), set()
    for block in (block for message in items for block in blocks(message)):
        if block["type"] == "server_tool_use":
            used.add(block["id"])
        elif block["type"] == "web_search_tool_result":
            answered.add(block["tool_use_id"])
            sources |= {result["url"] for result in block["content"]}
        if (block.get("caller") or {}).get("tool_id") not in (None, *used):
            yield "A `tool_use` was found without the `server_tool_use` that is its caller."
        if any(citation["url"] not in sources for citation in block.get("citations") or ()):
            yield "Could not find search result for citation index."
    if answered - used:
        yield "A server tool result was found without its `server_tool_use` block."


def _thinking(items, body, model):
    replies = [(at, blocks(m)) for at, m in enumerate(items) if m["role"] == "assistant"]
    if "deepseek" in model:
        kinds = ({block["type"] for block in content} for _, content in replies)
        if any("tool_use" in own and "thinking" not in own for own in kinds):
            yield "The `content[].thinking` in the thinking mode must be passed back to the API."
        return
    if (body.get("thinking") or {}).get("type") == "enabled" and any(_bindings(items)):
        typed = [at for at, message in enumerate(items) if _is_typed(message)]
        turn = [content for at, content in replies if at > max(typed, default=-1)]
        if turn and turn[0][0]["type"] != "thinking":
            yield "A final `assistant` message must start with a thinking block."
    # Thinking may be left out from the start or from the end, but not from the middle.
    for block, prefix, previous in _bindings(items):
        signed_prefix, dot, signed_previous = block["signature"].partition(".")
        if dot and (signed_prefix != prefix or previous not in ("", signed_previous)):
            yield BOUND


def _is_typed(message):
    return message["role"] == "user" and all(b["type"] != "tool_result" for b in blocks(message))


def _chat(items):
    waiting = set()
    for message in [*items, {"role": "user"}]:
        calls = message.get("tool_calls")
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "Messages with role 'tool' must be a response to a preceding 'tool_calls'."
            waiting.discard(message["tool_call_id"])
            continue
        if waiting:
            yield "A message with 'tool_calls' must be followed by a tool message for each."
        if calls == []:
            yield "Invalid 'tool_calls': empty array."
        if message["role"] == "assistant" and message.get("content") is None and not calls:
            yield "An assistant message needs content or tool_calls."
        if not all(_is_json_object(call["function"]["arguments"]) for call in calls or ()):
            yield "A function's arguments must be a JSON object."
        waiting = {call["id"] for call in calls or ()}


def _is_json_object(text):
    with suppress(ValueError):
        return isinstance(json.loads(text), dict)


def _chat_providers(items, model):
    for before, message in pairwise(items):
        roles = before["role"], message["role"]
        if "mistral" in model and roles in (("tool", "user"), ("tool", "system")):
            yield f"Unexpected role '{roles[1]}' after role 'tool'."
        if "strict" in model and roles[0] == roles[1] != "tool":
            yield "Conversation roles must alternate."
        if "deepseek" in model and message.get("tool_calls") and "reasoning_content" not in message:
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."


def _gemini(items):
    waiting, called_this_turn = [], []
    for before, content in pairwise([{}, *items]):
        parts = content["parts"]
        responses = [p["functionResponse"]["name"] for p in parts if "functionResponse" in p]
        if sorted(responses) != sorted(waiting):
            yield "The number of function response parts must equal that of function call parts."
        calls = [part for part in parts if "functionCall" in part]
        if calls and before.get("role") != "user":
            yield "A function call turn must come after a user turn or a function response turn."
        waiting = [part["functionCall"]["name"] for part in calls]
        typed = content["role"] == "user" and not responses
        called_this_turn = [] if typed else called_this_turn + calls[:1]
    if not all(part.get("thoughtSignature") for part in called_this_turn):
        yield "Function call is missing a thought_signature in functionCall parts."
    if items[-1]["role"] == "model":
        yield "Requests ending with a model turn are not supported."


def _gemini_parts(items):
    for content in items:
        if not content["parts"] or {"text": ""} in content["parts"]:
            yield "contents.parts must not be empty."
        for response in (
            p["functionResponse"] for p in content["parts"] if "functionResponse" in p
        ):
            if not isinstance(response["response"], dict):
                yield "function_response.response must be an object."
            names = [part["inlineData"].get("displayName") for part in response.get("parts", ())]
            references = (v for v in response["response"].values() if isinstance(v, dict))
            if any(value.get("$ref") not in (None, *names) for value in references):
                yield "The referenced name matches no display_name in function_response.parts."
    kinds = [next(iter(part)) for part in items[-1]["parts"]]
    if "functionResponse" in kinds and "text" in kinds[kinds.index("functionResponse") :]:
        yield "Text may not follow a function response in the final content."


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
