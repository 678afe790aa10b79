"""One conversation, written in each API."""

import base64
import json

from rig import checks, samples
from rig.caller import user

IMAGE = base64.b64encode(samples.noise(64)).decode()
URL = f"data:image/png;base64,{IMAGE}"


class History:
    def __init__(self, api, first="Do the task."):
        self.api, self.elements, self.reasoning_of = api, [], {}
        self.typed(first)

    def typed(self, text):
        parts = {"role": "user", "parts": [{"text": text}]}
        self.elements.append(parts if self.api == "gemini" else user(text))
        return self

    def answer(self, text="Done.", reasoning=0):
        return self.step([], reasoning=reasoning, text=text)

    def step(self, outputs, *, images=0, reasoning=0, text="", argument="a"):
        """A reply with a call for each output, and those outputs. The last has the images."""
        ids = [f"call_{len(self.elements)}_{n}" for n in range(len(outputs))]
        counts = [images * (id == ids[-1]) for id in ids]
        results = list(zip(ids, outputs, counts, strict=True))
        getattr(self, f"_{self.api}")(results, reasoning, text, {"text": argument})
        return self

    def complaint(self, elements):
        if self.api == "responses":
            return checks.responses(elements, self.reasoning_of)
        return getattr(checks, self.api)(elements)

    def _responses(self, results, reasoning, text, arguments):
        n, call = len(self.elements), {"name": "read", "arguments": json.dumps(arguments)}
        reply = [
            {"type": "message", "role": "assistant", "id": f"msg_{n}", "content": text}
        ] * bool(text)
        reply += [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, **call} for id, *_ in results
        ]
        if reasoning:
            self.reasoning_of |= {element["id"]: f"rs_{n}" for element in reply}
            blob = f"{n}".ljust(int(1088 + 6.15 * reasoning), "z")
            reply.insert(0, {"type": "reasoning", "id": f"rs_{n}", "encrypted_content": blob})
        self.elements += reply
        for id, output, images in results:
            parts = [{"type": "input_text", "text": output}]
            parts += [{"type": "input_image", "image_url": URL}] * images
            output = parts if images else output
            self.elements.append({"type": "function_call_output", "call_id": id, "output": output})

    def _messages(self, results, reasoning, text, arguments):
        signature = ".".join(checks.binding(self.elements)) if reasoning else ""
        reply = [
            {"type": "thinking", "thinking": " hm" * reasoning, "signature": signature}
        ] * bool(reasoning)
        reply += [{"type": "text", "text": text}] * bool(text)
        reply += [
            {"type": "tool_use", "id": id, "name": "read", "input": arguments} for id, *_ in results
        ]
        self.elements.append({"role": "assistant", "content": reply})
        image = {"type": "image", "source": {"type": "base64", "data": IMAGE}}
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": id,
                "content": [{"type": "text", "text": output}, *[image] * images],
            }
            for id, output, images in results
        ]
        self.elements += [user(blocks)] * bool(blocks)

    def _chat(self, results, reasoning, text, arguments):
        function = {"name": "read", "arguments": json.dumps(arguments)}
        calls = [{"id": id, "type": "function", "function": function} for id, *_ in results]
        reply = {"role": "assistant", "content": text or None}
        reply |= {"tool_calls": calls} if calls else {}
        reply |= (
            {"reasoning_content": f"{len(self.elements)}{' hm' * reasoning}"} if reasoning else {}
        )
        self.elements.append(reply)
        image = {"type": "image_url", "image_url": {"url": URL}}
        for id, output, images in results:
            content = [{"type": "text", "text": output}, *[image] * images] if images else output
            self.elements.append({"role": "tool", "tool_call_id": id, "content": content})

    def _gemini(self, results, reasoning, text, arguments):
        thought = {"text": f"{len(self.elements)}{' hm' * reasoning}", "thought": True}
        signed = {"thoughtSignature": checks.THOUGHT_SIGNATURE}
        calls = [
            {"functionCall": {"id": id, "name": "read", "args": arguments}, **signed}
            for id, *_ in results
        ]
        parts = [thought] * bool(reasoning) + [{"text": text}] * bool(text) + calls
        self.elements.append({"role": "model", "parts": parts})
        image = {"inlineData": {"mimeType": "image/png", "data": IMAGE}}
        responses = [
            {
                "functionResponse": {
                    "id": id,
                    "name": "read",
                    "response": {"output": output},
                    "parts": [image] * images,
                }
            }
            for id, output, images in results
        ]
        self.elements += [{"role": "user", "parts": responses}] * bool(responses)
