"""What a call or a text is for, as far as its words show. Agents name their tools alike."""

import re

from context_guard.core.items import Part, Purpose

RECALL_PREFIX = "ctxguard-recall:"
NOTICE_PREFIX = "[ctxguard]"

_LONGEST_RECALL = 400
"""A longer call that holds a handle is a file being written, and asks for nothing."""
_LONGEST_POINTER = 1000
_PLANS = re.compile(r"(?:update|exit)_?plan(?:_?mode)?|todo_?write|(?:write|update)_todo.*|todo")
_BRIEFS = re.compile(r"(?:\w+_)?skill(?:_view)?|ask_?(?:user|follow).*|question|request_user_input")
_EDITS = re.compile(r"edit|write|replace|patch|create_?file|insert")
_PATH = re.compile(r'"(?:\w*path|(?:target_)?file(?:_?name)?)": ?"([^"\n]{1,300})"', re.IGNORECASE)
_PATCHED = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.{1,300}?)(?:\\n|\n)")
_ONLY_VIEWS = re.compile(r'"command": ?"view"')


def purpose_of_call(tool: str, arguments: str) -> Purpose:
    short = len(arguments) < _LONGEST_RECALL
    if short and RECALL_PREFIX in arguments:
        return Purpose.RECALL
    if _PLANS.fullmatch(tool.lower()):
        return Purpose.PLAN
    reads_skill = short and "/SKILL.md" in arguments  # Some agents load a skill as any other file.
    return Purpose.BRIEF if reads_skill or _BRIEFS.fullmatch(tool.lower()) else Purpose.NONE


def purpose_of_text(part: Part, text: str) -> Purpose:
    if part is Part.ASSISTANT and text.startswith(NOTICE_PREFIX):
        return Purpose.NOTICE
    # Some clients answer a second read of a file by pointing to the first.
    points = part is Part.OUTPUT and len(text) < _LONGEST_POINTER and "unchanged since" in text
    return Purpose.UNCHANGED if points else Purpose.NONE


def changed_files(tool: str, arguments: str) -> list[str]:
    """As the model wrote them. A patch may come through any tool, such as a shell."""
    if "*** Begin Patch" in arguments:
        return _PATCHED.findall(arguments)
    if _EDITS.search(tool.lower()) and not _ONLY_VIEWS.search(arguments):
        return _PATH.findall(arguments)
    return []
