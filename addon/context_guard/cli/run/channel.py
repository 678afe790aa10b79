"""What the two processes of a run tell each other, as lines of JSON."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder, encode

from context_guard.cli import system
from context_guard.cli.run.hosts import Host
from context_guard.clients import agent_named
from context_guard.clients.program import Launch, Program
from context_guard.store.ledger import Entry

SERVER_MODULE = "context_guard.cli.run.server"


class Briefing(Struct):
    """The first line that a server reads. The second is the command's process id."""

    command: list[str]
    hosts: list[Host]
    options: dict[str, Any]
    """The guard's own, from mitmproxy's config.yaml."""
    specs: list[str]
    confdir: str
    scratch: str
    """A folder of the run's own, whose name is also the run's id."""
    label: str
    last_good: bytes = b""
    """The settings and the CA of a server that died, for the one that takes over."""
    ca: bytes = b""
    tunnels: bool = False
    """No guard could start, so the server only passes connections on."""

    @property
    def agent(self) -> Program | None:
        return agent_named(self.command[0])

    @property
    def launch(self) -> Launch:
        return Launch(self.command[1:], system.environment(), Path.cwd())

    @property
    def variables(self) -> Mapping[str, str]:
        """The environment that the command would have had alone."""
        return self.agent.variables(self.launch) if self.agent else self.launch.environ


class Ready(Struct, tag=True):
    ca: bytes = b""


class Configured(Struct, tag=True):
    settings: bytes
    """Pickled. Only another server reads them."""


class Failed(Struct, tag=True):
    cause: str
    by_the_user: bool


class Passed(Struct, tag=True):
    entry: Entry


class Warned(Struct, tag=True):
    text: str


class Leaving(Struct, tag=True):
    enabled: bool
    stays_for: list[str]
    """The processes that still depend on the server."""


News = Ready | Configured | Failed | Passed | Warned | Leaving
read_news: Decoder[News] = Decoder(News)


def line(message: Briefing | News | int) -> bytes:
    return encode(message) + b"\n"


def address(port: int) -> str:
    return f"http://127.0.0.1:{port}"
