"""OpenAI's Responses API, over HTTP and WebSocket."""

import re
import time
from collections.abc import Sequence
from typing import ClassVar

from context_guard.apis import base, wire
from context_guard.apis.base import Answer, Fail, Fitted, Head, Outcome, Prompt, Rendered, Say
from context_guard.apis.errors import read_error
from context_guard.apis.responses_fit import fit_history
from context_guard.apis.responses_items import CALL_FIELDS, ItemTally, item_tokens
from context_guard.apis.tally import tool_tokens
from context_guard.apis.wire import Json, Unreadable
from context_guard.core.media import remember_reasoning
from context_guard.core.model import Content, Kind, Reply, Usage
from context_guard.core.verdict import FitPlan

_ENDINGS = "response.completed", "response.incomplete", "response.failed"
_CLIENT_CALLS = {
    *CALL_FIELDS,
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
}
_SYSTEM = "developer", "system"
_SYNTHETIC = {"ctxguard": "synthetic"}
# Without an underscore, so that a client leaves the id out when it resends the item.
_ITEM_ID = "ctxguard"


class ResponsesReader(base.Reader):
    notable = re.compile(rb'"(?:response(?:\.output_item\.done)?|error)"')

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._items: list[Json] = []

    def event(self, event: Json) -> Outcome | None:
        kind = event.get("type")
        if kind == "response.created":
            self.opened, self.id = True, event["response"].get("id") or ""
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDINGS:
            return self.whole(event["response"])
        elif kind == "error" or (kind is None and event.get("error")):
            return read_error(event)
        return None

    def whole(self, body: Json) -> Outcome:
        if body.get("error"):
            return read_error(body)
        unfinished = body.get("status") in ("failed", "cancelled", "queued", "in_progress")
        if unfinished or body.get("metadata") == _SYNTHETIC:
            return base.Failure()
        # The ChatGPT backend leaves `output` empty once it has streamed the items.
        items = self._items or wire.array(body, "output")
        usage = body.get("usage") or {}
        if reasoning := wire.count(usage.get("output_tokens_details") or {}, "reasoning_tokens"):
            blobs = [i.get("encrypted_content") for i in items if i.get("type") == "reasoning"]
            remember_reasoning([blob for blob in blobs if blob], reasoning)
        return Reply(
            Usage(wire.count(usage, "input_tokens"), wire.count(usage, "output_tokens")),
            ItemTally().add(items).makeup(),
            wire.identifier(body["id"]) if body.get("id") else "",
            several_passes=any(map(_is_hosted, items)),
            compacted=any(item.get("type") == "compaction" for item in items),
        )


class Responses(base.Api):
    routes: ClassVar = {
        "/responses": Kind.TURN,
        "/responses/compact": Kind.COMPACTION,
        "/responses/input_tokens": Kind.SIDE,
    }
    frames = base.Frames("response.create", b'"response.created"', b'"response.failed"')
    history = base.History.under("input", '"role"|"type": ?"(?:message"|reasoning"|[a-z_]+_call)')
    reader = ResponsesReader

    def read(self, head: Head, body: Json) -> Prompt:
        if "input" not in body and "model" not in body:
            raise Unreadable("it has neither input nor model")
        items, tools = _input(body), wire.array(body, "tools")
        tally = ItemTally().add(items)
        last = next((item for item in reversed(items) if not _is_context(item)), {})
        typed = last.get("role") == "user"
        parent = body.get("previous_response_id") or body.get("conversation")
        server_prunes = body.get("truncation") == "auto" or body.get("context_management")
        opening = base.opening(items)
        system = body.get("instructions") or base.last_with_role(opening, *_SYSTEM).get("content")
        content = Content(
            wire.label(body.get("model") or ""),
            tally.makeup(),
            preamble=tally.content(body.get("instructions")) + tool_tokens(tools),
            parent=wire.identifier(parent) if parent else None,
            newest_message=item_tokens(last) if typed else 0,
            uncertain=tally.uncertain or bool(body.get("prompt")),
            judged_whole=not server_prunes,
        )
        return Prompt(
            content,
            self._kind(head, body, last),
            system="".join(base.texts(system)[:1]),
            last_user_texts=base.texts(last.get("content")) if typed else [],
            opening=opening,
            length=len(items),
            tools=len(tools),
            previous_reply=body.get("previous_response_id") or "",
        )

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
            "metadata": _SYNTHETIC,
        }
        events: list[Json] = [{"type": "response.created", "response": response}]
        if isinstance(answer, Fail):
            error = {"code": answer.code, "message": answer.message}
            final = response | {"status": "failed", "error": error}
        else:
            final = response | {"status": "completed"} | _usage(answer)
            if answer.text:
                events += _message_events(answer.text)
                final["output"] = [events[-1]["item"]]
            if not answer.ends_turn:
                # Some clients read the first, others the second, as "there is more to come".
                final |= {"end_turn": False, "incomplete_details": {"reason": "unfinished"}}
        events.append({"type": f"response.{final['status']}", "response": final})
        return Rendered(final, [event | {"sequence_number": n} for n, event in enumerate(events)])

    def passing_line(self, text: str) -> Sequence[Json]:
        # An item that is never `done` is shown, but does not enter the history.
        added, _, delta, *_ = _message_events(text)
        return added, delta

    def fit(self, body: Json, estimate: int, plan: FitPlan) -> Fitted:
        fit = fit_history(_input(body), estimate - plan.budget, lossy=plan.lossy)
        return Fitted(body | {"input": fit.items}, fit.removed, fit.fits, fit.losses)

    def _kind(self, head: Head, body: Json, last: Json) -> Kind:
        if body.get("generate") is False:
            return Kind.SIDE
        if last.get("type") == "compaction_trigger":
            return Kind.COMPACTION
        return self.kind_at(head.path)


def _input(body: Json) -> list[Json]:
    if isinstance(body.get("input"), str):
        return [{"role": "user", "content": body["input"]}]
    return wire.array(body, "input")


def _is_context(item: Json) -> bool:
    """Clients append these after whatever really ends the request."""
    return item.get("role") in _SYSTEM or item.get("type") == "configuration_update"


def _is_hosted(item: Json) -> bool:
    kind = item.get("type") or ""
    if kind in _CLIENT_CALLS or item.get("execution") == "client":
        return False
    return kind.endswith(("_call", "_output"))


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


def _message_events(text: str) -> list[Json]:
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": _ITEM_ID, "type": "message", "role": "assistant"}
    begun = item | {"status": "in_progress", "content": []}
    done = item | {"status": "completed", "content": [part]}
    at = {"item_id": _ITEM_ID, "output_index": 0, "content_index": 0}
    return [
        {"type": "response.output_item.added", "output_index": 0, "item": begun},
        {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []},
        {"type": "response.output_text.done", **at, "text": text, "logprobs": []},
        {"type": "response.content_part.done", **at, "part": part},
        {"type": "response.output_item.done", "output_index": 0, "item": done},
    ]
