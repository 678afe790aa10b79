"""Telling from a tool's name which MCP server it belongs to."""

import re
from collections import Counter

from context_guard.core.model import Unit
from context_guard.core.verdict import Verdict

# As Claude Code, Codex and Qwen Code name them. Gemini CLI joins server and tool with a single
# underscore, which either name may hold too, so its servers cannot be told.
_MCP_TOOL = re.compile(r"mcp__(.+?)(?:__|$)")
_MOST_NAMED = 3


def server_of(tool: str) -> str | None:
    match = _MCP_TOOL.match(tool)
    return match[1] if match else None


def largest_tools(verdict: Verdict) -> str:
    """If tools are what the request was refused for, a sentence on where most of them are from."""
    by_number = verdict.refusal is not None and verdict.refusal.unit is Unit.TOOLS
    if not (by_number or (verdict.refusal and verdict.tools_too_large)):
        return ""
    sizes: Counter[str] = Counter()
    for tool, tokens in verdict.by_tool.definitions.items():
        server = server_of(tool)
        if server or not by_number:
            sizes[f"the MCP server {server}" if server else tool] += 1 if by_number else tokens
    unit = "tools" if by_number else "tokens"
    named = [f"{name} ({size:,} {unit})" for name, size in sizes.most_common(_MOST_NAMED)]
    return f". Of its tools, the most come from {', '.join(named)}" * bool(named)
