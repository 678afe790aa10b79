"""Any other program, such as a script on an official SDK, or an agent that has no module here."""

import re
from typing import ClassVar

from msgspec.structs import replace

from context_guard.apis import wire
from context_guard.apis.base import Head
from context_guard.apis.body import Body
from context_guard.clients.base import Client, say_notice
from context_guard.core.model import Origin, Request
from context_guard.core.thresholds import Action

_ID_NAMES = "thread-id", "thread_id", "session-id", "session_id", "conversation_id"
_SPEAKS_OF_A_SUMMARY = re.compile(r"summar|compact|condens|hand(?:ing|ed)?[ -]?(?:over|off)")
_ENDS = 20_000
"""The characters at each end of a long text that are searched."""


class Other(Client):
    name = "other"
    answers: ClassVar = {Action.PAUSE: say_notice, Action.OVERFLOW: say_notice}

    def claim(self, head: Head, body: Body, request: Request) -> Request:
        fields, metadata = body.fields, body.fields.get("metadata") or {}
        header = next(filter(None, map(head.headers.get, _ID_NAMES)), None)
        named = next(filter(None, map(metadata.get, _ID_NAMES)), None)
        hint = fields.get("prompt_cache_key") or named
        origin = Origin(
            self.name,
            wire.identifier(header) if header else "",
            hint=wire.digest(hint) if hint else "",
            hint_is_id=bool(named),
            automated=_is_automated(head, fields),
            opening_line_hashes=body.opening_line_hashes,
            may_be_compaction=_may_be_compaction(body),
        )
        return replace(request, origin=origin)


def _is_automated(head: Head, fields: wire.Json) -> bool:
    holders = fields.get("text"), fields.get("output_config")
    formats = [holder.get("format") for holder in holders if isinstance(holder, dict)]
    formats += fields.get("response_format"), fields.get("output_format")
    structured = any(isinstance(f, dict) and f.get("type") != "text" for f in formats)
    agents_sdk = head.headers.get("user-agent", "").startswith("Agents/")
    return structured or agents_sdk or bool(fields.get("tools"))


def _may_be_compaction(body: Body) -> bool:
    """No rule tells an unknown agent's compaction from a turn, so this errs towards yes."""
    ends = (text[:_ENDS] + text[-_ENDS:] for text in body.last_user_texts)
    no_calls = body.fields.get("tool_choice") in ("none", {"type": "none"})
    return no_calls or any(_SPEAKS_OF_A_SUMMARY.search(text.lower()) for text in ends)
