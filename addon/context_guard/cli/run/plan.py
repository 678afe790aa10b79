"""What the two processes of a run tell each other, as lines of JSON."""

from msgspec import Struct
from msgspec.json import Decoder, encode

from context_guard.cli.run.hosts import Host
from context_guard.store.ledger import Entry

SERVER_MODULE = "context_guard.cli.run.server"


class Plan(Struct):
    """The first line that a server reads. The second is the command's process id."""

    command: list[str]
    hosts: list[Host]
    specs: list[str]
    confdir: str
    scratch: str
    """A folder of the run's own, whose name is also the run's id."""
    label: str
    resumes: bool = False
    """It takes over from a server that died, and has to serve whatever is wrong."""


class Ready(Struct, tag=True):
    pass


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


News = Ready | Failed | Passed | Warned | Leaving
read_news: Decoder[News] = Decoder(News)


def line(message: Plan | News | int) -> bytes:
    return encode(message) + b"\n"


def address(port: int) -> str:
    return f"http://127.0.0.1:{port}"
