"""Ways to break one item of a valid history, and a backend's eye for each."""

import base64
import json
import re

from rig import checks, formats, samples
from rig.histories import IMAGE, History, attachment

FOREIGN = "Rk9SRUlHTg"
"""In reasoning that another account sealed."""
CUT_SHORT = base64.b64encode(samples.noise(64, "cut short")[:400]).decode()
BITMAP = base64.b64encode(b"BM" + bytes(200)).decode()
EVERY_API = "responses", "messages", "chat", "gemini"


def nodes(value):
    if isinstance(value, dict):
        yield value
    for member in value.values() if isinstance(value, dict) else value:
        if isinstance(member, dict | list):
            yield from nodes(member)


def is_call(node):
    return node.get("type") in ("function_call", "tool_use", "function") or "functionCall" in node


def is_result(node):
    by_type = node.get("type") in ("function_call_output", "tool_result")
    return by_type or node.get("role") == "tool" or "functionResponse" in node


def seals(items):
    return {node.get("encrypted_content") or node.get("signature") for node in nodes(items)} - {
        None
    }


def remove(history, unwanted):
    """An element that is left with nothing goes too."""
    kept = []
    for element in history.elements:
        for key in {"content", "parts", "tool_calls"} & element.keys():
            if isinstance(element[key], list) and any(one is unwanted for one in element[key]):
                element[key] = [one for one in element[key] if one is not unwanted]
                if not element[key]:
                    del element[key]
                    element = element if element.get("content") else unwanted
        kept += [] if element is unwanted else [element]
    history.elements[:] = kept


def no_result(history, pick):
    remove(history, pick([*filter(is_result, nodes(history.elements))]))


def no_call(history, pick):
    remove(history, pick([*filter(is_call, nodes(history.elements))]))


def broken_arguments(history, pick):
    call = pick([*filter(is_call, nodes(history.elements))])
    holder = call.get("function") or call.get("functionCall") or call
    holder[next(key for key in ("arguments", "input", "args") if key in holder)] = '{"path": "a'


def blank_text(history, pick):
    reply = pick([e for e in history.elements if e.get("role") in ("assistant", "model")])
    if history.api == "chat":
        reply["tool_calls"] = reply.get("tool_calls", [])
        history.answer("").typed("And?")
    elif history.api == "gemini":
        reply["parts"].insert(0, {"text": ""})
    else:
        reply["content"].append({"type": "text", "text": ""})


def half_a_character(history, pick):
    history.step(["The emoji is \ud83d"])


def repeated_id(history, pick):
    first, later = [*filter(is_call, nodes(history.elements))][::2][:2]
    _rename(history, later["id"], first["id"])


def odd_id(history, pick):
    call = pick([*filter(is_call, nodes(history.elements))])
    if history.api == "responses":
        call["id"] = "msg_0001"
    else:
        _rename(history, call["id"], "functions.read:0")


def _rename(history, old, new):
    history.elements[:] = json.loads(json.dumps(history.elements).replace(f'"{old}"', f'"{new}"'))


def foreign_reasoning(history, pick):
    history.step(["b"], reasoning=20)
    for node in nodes(history.elements):
        for key in {"signature", "thoughtSignature", "reasoning_content"} & node.keys():
            node[key] = FOREIGN
        if node.get("type") == "reasoning":
            node["encrypted_content"] += FOREIGN


def no_reasoning(history, pick):
    history.model = "deepseek"
    for node in nodes(history.elements):
        node.pop("thoughtSignature", None)


def _with_image(data, mime="image/png"):
    def add(history, pick):
        history.step(["An image."], attached=[attachment(history.api, data, mime)])

    return add


broken_image, bitmap = _with_image(CUT_SHORT), _with_image(BITMAP, "image/bmp")
mistyped_image, good_image = _with_image(IMAGE, "image/jpeg"), _with_image(IMAGE)


def valid(api):
    history = History(api).step(["one", "two"], text="First I read.").step(["three"])
    return history.answer("All read.").typed("Go on.").step(["four", "five"])


def wedged(api, breaks):
    breaks(history := valid(api), lambda found: found[-1])
    return history


def complaint(api, items, model="m", reasoning_of=None):
    """What `checks` finds, and the faults that only some providers mind."""
    text = json.dumps(items)
    ids = [node["id"] for node in nodes(items) if node.get("type") == "tool_use"]
    arguments = (node.get("args", {}) for node in nodes(items))
    found = {
        "The encrypted content or signature could not be verified.": FOREIGN in text,
        "Could not process image": any(map(is_broken, formats.images(items))),
        "`tool_use` ids must be unique": len(set(ids)) < len(ids),
        "tool_use.id: String should match pattern": not re.fullmatch(r"[\w-]*", "".join(ids)),
        "The request body is not valid JSON: no low surrogate": re.search(r'\\ud83d"', text),
        "function_call.args must be an object.": any(isinstance(one, str) for one in arguments),
        "Invalid function arguments.": '{\\"path\\": \\"a"' in text and api == "responses",
    }
    own = next((words for words, is_so in found.items() if is_so), None)
    return own or checks.complaint(api, items, {"model": model}, reasoning_of or {})


def is_broken(image):
    png = base64.b64decode(formats.data_of(image))
    return not (png.startswith(b"\x89PNG") and b"IEND" in png and "image/png" in json.dumps(image))
