"""Telling from a tool's name which MCP server it belongs to."""

import re
from collections import Counter
from collections.abc import Collection

from context_guard.core.model import Unit
from context_guard.core.verdict import Verdict

_MCP_TOOL = re.compile(r"mcp__(.+?)(?:__|$)")
"""As Claude Code, Codex and Qwen Code name them."""
_GEMINI_TOOL = re.compile(r"mcp_([^_]+)_([^_]+$)?")
_MOST_NAMED = 3


def servers_of(tools: Collection[str]) -> dict[str, str]:
    """Gemini CLI joins server and tool with one underscore, which either name may hold too. So
    its server is named only if one of the tools leaves no doubt."""
    joined = {tool: match for tool in tools if (match := _GEMINI_TOOL.match(tool))}
    sure = {match[1] for match in joined.values() if match[2]}
    servers = {tool: match[1] for tool, match in joined.items() if match[1] in sure}
    return servers | {tool: match[1] for tool in tools if (match := _MCP_TOOL.match(tool))}


def largest_tools(verdict: Verdict) -> str:
    """If tools are what the request was refused for, a sentence on where most of them are from."""
    by_number = verdict.refusal is not None and verdict.refusal.unit is Unit.TOOLS
    if not (by_number or (verdict.refusal and verdict.tools_too_large)):
        return ""
    sizes: Counter[str] = Counter()
    servers = servers_of(verdict.by_tool.definitions)
    for tool, tokens in verdict.by_tool.definitions.items():
        server = servers.get(tool)
        if server or not by_number:
            sizes[f"the MCP server {server}" if server else tool] += 1 if by_number else tokens
    unit = "tools" if by_number else "tokens"
    named = [f"{name} ({size:,} {unit})" for name, size in sizes.most_common(_MOST_NAMED)]
    return f". Of its tools, the most come from {', '.join(named)}" if named else ""
