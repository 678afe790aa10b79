"""Writing replies of the Responses API."""

import time
from collections.abc import Callable, Sequence

from context_guard.apis import base, wire
from context_guard.apis.base import Answer, Error, Rendered, Say
from context_guard.apis.sizer import texts
from context_guard.apis.wire import Json

SYNTHETIC = {base.OWN_MARK: "synthetic"}


class ResponsesAppender(base.Appender):
    def __init__(self, addition: Callable[[str], str]) -> None:
        super().__init__(addition)
        self._output: list[Json] = []

    def event(self, event: Json) -> Sequence[Json] | None:
        if event.get("type") == "response.output_item.done":
            self._output.append(event["item"])
        elif event.get("type") in ("response.completed", "response.incomplete"):
            output = self._output or wire.array(event["response"], "output")
            if added := self._message(output):
                response = event["response"] | {"output": [*output, added[-1]["item"]]}
                first = event.get("sequence_number") or 0
                return _numbered([*added, event | {"response": response}], first)
        return None

    def whole(self, body: Json) -> Json | None:
        added = self._message(output := wire.array(body, "output"))
        return body | {"output": [*output, added[-1]["item"]]} if added else None

    def _message(self, output: list[Json]) -> list[Json]:
        only_text = all(element.get("type") in ("message", "reasoning") for element in output)
        text = self.addition(message_text(output)) if only_text else ""
        return message_events(text, len(output)) if text else []


class ResponsesWriter(base.Writer):
    appender = ResponsesAppender

    def render(self, answer: Answer, model: str) -> Rendered:
        response: Json = {
            "id": answer.id if isinstance(answer, Say) else "",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": False,
            "tool_choice": "auto",
            "tools": [],
            "metadata": SYNTHETIC,
        }
        events: list[Json] = [{"type": "response.created", "response": response}]
        if isinstance(answer, Error):
            error = {"code": answer.code, "message": answer.message}
            final = response | {"status": "failed", "error": error}
        else:
            final = response | {"status": "completed"} | _usage(answer)
            if answer.text:
                events += message_events(answer.text)
                final["output"] = [events[-1]["item"]]
            if not answer.ends_turn:
                # Some clients read the first, others the second, as "there is more to come".
                final |= {"end_turn": False, "incomplete_details": {"reason": "unfinished"}}
        events.append({"type": f"response.{final['status']}", "response": final})
        opening, *rest = _numbered(events)
        if isinstance(answer, Error) and not answer.in_stream:
            return Rendered({"error": final["error"]}, rest, [opening], status=400)
        return Rendered(final, rest, [opening])


def message_text(output: list[Json]) -> str:
    messages = (element for element in output if element.get("type") == "message")
    return "\n".join(text for message in messages for text in texts(message.get("content")))


def _numbered(events: list[Json], first: int = 0) -> list[Json]:
    return [event | {"sequence_number": n} for n, event in enumerate(events, first)]


def _usage(answer: Say) -> Json:
    if answer.input_tokens is None:
        return {}
    input_tokens = answer.input_tokens + answer.cached_tokens
    usage = {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.total_tokens or input_tokens,
    }
    return {"usage": usage}


def message_events(text: str, index: int = 0) -> list[Json]:
    id = base.fresh_id(
        "msg_"
    )  # Sent back in a history, a message with any other prefix is refused.
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": id, "type": "message", "role": "assistant"}
    begun = item | {"status": "in_progress", "content": []}
    done = item | {"status": "completed", "content": [part]}
    at = {"item_id": id, "output_index": index, "content_index": 0}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": begun},
        {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []},
        {"type": "response.output_text.done", **at, "text": text, "logprobs": []},
        {"type": "response.content_part.done", **at, "part": part},
        {"type": "response.output_item.done", "output_index": index, "item": done},
    ]
