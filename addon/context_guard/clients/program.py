"""What `ctxguard run` has to know of an agent in order to start it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import escape, glob
from itertools import pairwise, takewhile
from pathlib import Path
from string import Template
from typing import NamedTuple


class Launch(NamedTuple):
    """An agent's start, as it would be without the guard."""

    arguments: Sequence[str]
    environ: Mapping[str, str]
    folder: Path

    def files(self, *patterns: str) -> Iterator[Path]:
        """A pattern may hold variables. A relative one is sought in the folder and above it."""
        escaped = {name: escape(value) for name, value in self.environ.items() if value}
        for pattern in patterns:
            with suppress(KeyError, ValueError):
                named = Template(pattern).substitute(escaped)
                for folder in (self.folder, *self.folder.parents):
                    found = (folder / name for name in glob(named, root_dir=folder))  # noqa: PTH207
                    yield from filter(Path.is_file, found)  # A .env may be a secret store's pipe.
                    if Path(named).anchor:
                        break


class Additions(NamedTuple):
    """What the guard brings to a launch."""

    variables: Mapping[str, str]
    status_command: str | None
    """Prints a line for a status bar, unless nothing is stored."""


@dataclass(frozen=True, eq=False)
class Program:
    command: str
    tested_version: str
    hosts: tuple[str, ...]
    """Where its makers serve models."""
    config_files: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    """Globs for those that name a model's address, besides the SDKs' own."""
    also_runs_as: str = ""
    """A pattern for the paths of its processes that do not bear its name."""
    ca_variables: tuple[str, ...] = ("NODE_EXTRA_CA_CERTS",)
    results_as_text: bool = False
    """It may send the results of its actions as user messages."""
    errands: str = ""
    """Its subcommands and flags that talk to no model from here, with commas between them."""
    cost: str = ""
    """What it does alone and cannot do behind the guard, for `install` to say."""

    def is_errand(self, arguments: Sequence[str]) -> bool:
        """A word after a flag is taken for that flag's value, and so never for a subcommand."""
        errands = {"--help", "-h", "--version", *self.errands.split(", ")} - {""}
        own = [*takewhile("--".__ne__, arguments)]
        flags = {word for word in own if word.startswith("-")}
        words = [
            word
            for before, word in pairwise(["", *own])
            if word not in flags and (before not in flags or "=" in before)
        ]
        names = (flag.partition("=")[0] for flag in flags)
        return not errands.isdisjoint({*names, *words[:1], " ".join(words[:2])})

    def is_at(self, path: str) -> bool:
        named = re.fullmatch(rf"\.?{self.command}(?:\.\w+)?", Path(path.strip()).name)
        return bool(
            named or (self.also_runs_as and re.search(self.also_runs_as, Path(path).as_posix()))
        )

    def configuration(self, launch: Launch) -> Iterator[str]:
        """The texts in which it may be told of a base URL."""
        yield " ".join(launch.arguments)
        named = (value for flag, value in pairwise(launch.arguments) if flag == "--config")
        for path in launch.files(*self.config_files, *map(escape, named)):
            with suppress(OSError):
                yield path.read_text("utf-8", "replace")

    def variables(self, launch: Launch) -> Mapping[str, str]:
        """Its environment, with what its own settings add."""
        return launch.environ

    def obstacle(self, launch: Launch) -> str | None:
        """Why it would fail behind the guard, if it would."""
        return None

    def needed_arguments(self, arguments: Sequence[str]) -> Sequence[str]:
        """Those without which it would go round any guard."""
        return ()

    def extra_arguments(self, launch: Launch, additions: Additions) -> Sequence[str]:
        return self.needed_arguments(launch.arguments)

    def takes_cues(self, launch: Launch) -> bool:
        """False if its settings forbid it to compact by itself."""
        return True
