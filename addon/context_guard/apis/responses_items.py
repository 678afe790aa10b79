"""The items of a Responses conversation, and their sizes."""

from collections.abc import Iterable

from context_guard.apis.tally import ITEM_TOKENS, Tally, tool_tokens
from context_guard.apis.wire import Json
from context_guard.core.media import encrypted_tokens
from context_guard.core.text import text_tokens

CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
OUTPUTS = "function_call_output", "custom_tool_call_output"


class ItemTally(Tally):
    def add(self, items: Iterable[Json]) -> "ItemTally":
        for item in items:
            kind = item.get("type") or "message"
            if kind in OUTPUTS:
                self.tool_output += ITEM_TOKENS + self.content(item.get("output"))
            elif kind in CALL_FIELDS:
                self.messages += 2 * ITEM_TOKENS + text_tokens(item.get(CALL_FIELDS[kind]) or "")
            elif kind == "reasoning":
                blob = item.get("encrypted_content")
                plain = item.get("content")
                self.reasoning += encrypted_tokens(blob) if blob else self.content(plain)
            elif kind == "message" and item.get("role") in ("developer", "system"):
                self.instructions += ITEM_TOKENS + self.content(item.get("content"))
            elif kind == "message":
                self.uncertain |= "content" not in item  # A bare id refers to a stored item.
                self.messages += ITEM_TOKENS + self.content(item.get("content"))
            else:
                self._add_rare(kind, item)
        return self

    def part(self, part: Json) -> int:
        if part.get("type") in ("input_image", "computer_screenshot"):
            return self.image(part.get("image_url"), part.get("detail"))
        if part.get("type") in ("input_file", "input_audio"):
            return self.attachment()
        return self.unknown(part)

    def _add_rare(self, kind: str, item: Json) -> None:
        if kind == "additional_tools":
            self.instructions += tool_tokens(item.get("tools") or [])
        elif kind == "item_reference":
            self.messages += self.attachment()
        elif kind == "image_generation_call":
            self.image(item.get("result"))
        elif kind == "computer_call_output":
            self.tool_output += self.part(item["output"])
        elif kind.endswith("_output"):
            self.tool_output += ITEM_TOKENS + self.unknown(item)
        else:
            self.messages += ITEM_TOKENS + self.unknown(item)


def item_tokens(item: Json) -> int:
    return ItemTally().add([item]).makeup().total
