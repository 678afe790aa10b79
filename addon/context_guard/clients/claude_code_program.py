"""Starting Claude Code. Its settings can set variables, and those beat its environment."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from context_guard.clients.program import Additions, Launch, Program

Settings = dict[str, Any]

_USERS_FILES = (
    "$HOME/.claude.json",
    "$HOME/.claude/settings.json",
    "$CLAUDE_CONFIG_DIR/.claude.json",
    "$CLAUDE_CONFIG_DIR/settings.json",
)
_OTHER_FILES = (
    ".claude/settings*.json",
    "/etc/claude-code/managed-settings.json",
    "/Library/Application Support/ClaudeCode/managed-settings.json",
)
_NO_COMPACTION = "DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"


class ClaudeCodeProgram(Program):
    def configuration(self, launch: Launch) -> Iterator[str]:
        yield json.dumps(_variables(_others(launch)))

    def variables(self, launch: Launch) -> Mapping[str, str]:
        """Not a project's, which must not choose the guard's proxy or whom it trusts."""
        return {**launch.environ, **_variables(_users(launch))}

    def obstacle(self, launch: Launch) -> str | None:
        fixed = _others(launch) if _takes_settings(launch) else _all(launch)
        variables = _variables(fixed)
        for name in variables.keys() & self.ca_variables:
            return f"Claude Code's settings set {name}. Set it in your shell instead"
        if "CLAUDE_CODE_CLIENT_CERT" in {**self.variables(launch), **variables}:
            return "Claude Code uses a client certificate"
        return None

    def extra_arguments(self, launch: Launch, additions: Additions) -> Sequence[str]:
        beaten = additions.variables.keys() & _variables(_users(launch))
        added: Settings = {"env": {n: additions.variables[n] for n in beaten}} if beaten else {}
        headless = {"-p", "--print"} & {*launch.arguments}
        has_one = any("statusLine" in own for own in _all(launch))
        if additions.status_command and not headless and not has_one:
            line = {"type": "command", "command": additions.status_command}
            # The store can be a second behind the reply that makes it ask.
            added["statusLine"] = line | {"refreshInterval": 5}
        return ("--settings", json.dumps(added)) if added and _takes_settings(launch) else ()

    def takes_cues(self, launch: Launch) -> bool:
        """With auto-compact off, the cue is an error that ends the run."""
        sources = _all(launch)
        variables = {**launch.environ, **_variables(sources)}
        values = (variables.get(name, "").strip().lower() for name in _NO_COMPACTION)
        by_setting = any(own.get("autoCompactEnabled") is False for own in sources)
        return not (by_setting or any(value in ("1", "true", "yes", "on") for value in values))


def _takes_settings(launch: Launch) -> bool:
    """A subcommand has to come first, and only one --settings counts."""
    may_be_subcommand = launch.arguments and re.fullmatch(r"[a-z][a-z-]*", launch.arguments[0])
    return not (may_be_subcommand or _on_command_line(launch))


def _on_command_line(launch: Launch) -> list[str]:
    words = [part for word in launch.arguments for part in re.split(r"(?<=^--settings)=", word)]
    return [value for flag, value in pairwise(words) if flag == "--settings"]


def _all(launch: Launch) -> list[Settings]:
    return _users(launch) + _others(launch)


def _users(launch: Launch) -> list[Settings]:
    return [*_read(launch.files(*_USERS_FILES))]


def _others(launch: Launch) -> list[Settings]:
    users = {*launch.files(*_USERS_FILES)}
    given = (
        text if text.lstrip().startswith("{") else launch.folder / text
        for text in _on_command_line(launch)
    )
    return [*_read([*(path for path in launch.files(*_OTHER_FILES) if path not in users), *given])]


def _variables(sources: Iterable[Settings]) -> dict[str, str]:
    tables = [own["env"] for own in sources if isinstance(own.get("env"), dict)]
    return {name: str(value) for table in tables for name, value in table.items()}


def _read(sources: Iterable[Path | str]) -> Iterator[Settings]:
    for source in sources:
        with suppress(OSError, ValueError):
            if isinstance(source, str):
                value = json.loads(source)
            else:
                value = _parsed(source, source.stat().st_mtime_ns)
            if isinstance(value, dict):
                yield value


@lru_cache(maxsize=16)
def _parsed(path: Path, changed_at: int) -> Any:
    return json.loads(path.read_bytes())
