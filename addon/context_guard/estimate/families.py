"""How each family of models counts, where that differs from o200k_base."""

import re
from functools import lru_cache
from typing import NamedTuple

from context_guard.estimate.media import Vision


class Family(NamedTuple):
    scale: float = 1
    """Its tokens per o200k token."""
    tool_prompt: int = 0
    """What the server adds to a request that has tools."""
    tool_framing: int = 6
    """The delimiters around a call, and around its output."""
    binds_reasoning: bool = False
    """It refuses reasoning once anything before that has changed."""
    forgets_reasoning: bool = False
    """Unless asked to keep it, the server strips the reasoning of earlier turns."""
    wants_reasoning: bool = False
    """It refuses a call that comes back with no reasoning at all."""
    vision: Vision = Vision()


_CLAUDE = Family(1.13, tool_prompt=500, tool_framing=22, vision=Vision(28, 1, 1568))
_CLAUDE_FROM_4_7 = _CLAUDE._replace(scale=1.4, vision=Vision(28, 1, 4784))
_FAMILIES = {
    r"claude-[a-z]+-(?:5[-.][1-9]|[6-9])(?!\d)": _CLAUDE_FROM_4_7._replace(binds_reasoning=True),
    r"claude-[a-z]+-(?:4[-.][7-9]|5)(?!\d)": _CLAUDE_FROM_4_7,
    r"claude-(?:opus-4[-.][56]|sonnet-4[-.]6)(?!\d)": _CLAUDE,
    r"claude": _CLAUDE._replace(forgets_reasoning=True),
    r"deepseek|kimi": Family(wants_reasoning=True),
}


@lru_cache
def family_of(model: str) -> Family:
    name = model.lower()
    return next((family for sign, family in _FAMILIES.items() if re.search(sign, name)), Family())
