"""One conversation, written in each API."""

import base64
import json

from rig import checks, formats, samples
from rig.caller import user

IMAGE = base64.b64encode(samples.noise(64)).decode()


def attachment(api, data, mime="image/png"):
    """`data` is in base64."""
    url, is_image = f"data:{mime};base64,{data}", mime.startswith("image")
    source = {"type": "base64", "media_type": mime, "data": data}
    image, file = {
        "responses": (
            {"type": "input_image", "image_url": url},
            {"type": "input_file", "file_data": url},
        ),
        "chat": (
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "file", "file": {"file_data": url}},
        ),
        "messages": ({"type": "image", "source": source}, {"type": "document", "source": source}),
        "gemini": ({"inlineData": {"mimeType": mime, "data": data}},) * 2,
    }[api]
    return image if is_image else file


class History:
    def __init__(self, api, first="Do the task.", model="m"):
        self.api, self.model, self.elements, self.reasoning_of = api, model, [], {}
        self.as_sent = None
        """What the backend last saw, if that differs. New thinking is bound to it."""
        self.typed(first)

    def typed(self, text, *attached):
        content = [self._text(text), *attached]
        message = user(content if attached else text)
        self.elements.append(
            {"role": "user", "parts": content} if self.api == "gemini" else message
        )
        return self

    def system(self, text):
        """Gemini has no such message."""
        role = "developer" if self.api == "responses" else "system"
        self.elements.append({"role": role, "content": text})
        return self

    def answer(self, text="Done.", reasoning=0):
        return self.step([], reasoning=reasoning, text=text)

    def step(
        self, outputs, *, images=0, reasoning=0, text="", argument="a", attached=(), tool="read"
    ):
        """A reply with a call for each output, and those outputs. The last has the attachments."""
        ids = [f"call_{len(self.elements)}_{n}" for n in range(len(outputs))]
        attached = [*attached, *[attachment(self.api, IMAGE)] * images]
        own = [attached * (id == ids[-1]) for id in ids]
        results = list(zip(ids, outputs, own, strict=True))
        arguments = argument if isinstance(argument, dict) else {"text": argument}
        getattr(self, f"_{self.api}")(results, reasoning, text, arguments, tool)
        return self

    def complaint(self, elements):
        return checks.complaint(self.api, elements, {"model": self.model}, self.reasoning_of)

    def _text(self, text):
        kinds = {"responses": {"type": "input_text"}, "gemini": {}}
        return kinds.get(self.api, {"type": "text"}) | {"text": text}

    def _responses(self, results, reasoning, text, arguments, tool):
        n, call = len(self.elements), {"name": tool, "arguments": json.dumps(arguments)}
        reply = [
            {"type": "message", "role": "assistant", "id": f"msg_{n}", "content": text}
        ] * bool(text)
        reply += [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, **call} for id, *_ in results
        ]
        if reasoning:
            self.reasoning_of |= {element["id"]: f"rs_{n}" for element in reply}
            thought = {"encrypted_content": formats.seal(tokens=reasoning)}
            if "deepseek" in self.model:
                thought = {"content": [{"type": "reasoning_text", "text": " hm" * reasoning}]}
            reply.insert(0, {"type": "reasoning", "id": f"rs_{n}", **thought})
        self.elements += reply
        for id, output, attached in results:
            output = [self._text(output), *attached] if attached else output
            self.elements.append({"type": "function_call_output", "call_id": id, "output": output})

    def _messages(self, results, reasoning, text, arguments, tool):
        signature = ".".join(checks.binding(self.as_sent or self.elements)) if reasoning else ""
        reply = [
            {"type": "thinking", "thinking": " hm" * reasoning, "signature": signature}
        ] * bool(reasoning)
        reply += [{"type": "text", "text": text}] * bool(text)
        reply += [
            {"type": "tool_use", "id": id, "name": tool, "input": arguments} for id, *_ in results
        ]
        self.elements.append({"role": "assistant", "content": reply})
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": [self._text(output), *attached]}
            for id, output, attached in results
        ]
        self.elements += [user(blocks)] * bool(blocks)

    def _chat(self, results, reasoning, text, arguments, tool):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        calls = [{"id": id, "type": "function", "function": function} for id, *_ in results]
        reply = {"role": "assistant", "content": text or None}
        reply |= {"tool_calls": calls} if calls else {}
        reply |= (
            {"reasoning_content": f"{len(self.elements)}{' hm' * reasoning}"} if reasoning else {}
        )
        self.elements.append(reply)
        for id, output, attached in results:
            content = [self._text(output), *attached] if attached else output
            self.elements.append({"role": "tool", "tool_call_id": id, "content": content})

    def _gemini(self, results, reasoning, text, arguments, tool):
        thought = {"text": f"{len(self.elements)}{' hm' * reasoning}", "thought": True}
        signed = {"thoughtSignature": checks.THOUGHT_SIGNATURE}
        calls = [
            {"functionCall": {"id": id, "name": tool, "args": arguments}, **signed}
            for id, *_ in results
        ]
        parts = [thought] * bool(reasoning) + [{"text": text}] * bool(text) + calls
        self.elements.append({"role": "model", "parts": parts})
        responses = [
            {"id": id, "name": tool, "response": {"output": output}, "parts": attached}
            for id, output, attached in results
        ]
        parts = [{"functionResponse": response} for response in responses]
        self.elements += [{"role": "user", "parts": parts}] * bool(parts)
