"""The hosts that `ctxguard run` decrypts, and the proxy variables that lead to them."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address, ip_network
from typing import NamedTuple

from context_guard.cli.setup import Problem
from context_guard.clients import PROGRAMS
from context_guard.clients.program import Launch, Program
from context_guard.settings import values
from context_guard.settings.table import bundled_table


class Host(NamedTuple):
    name: str
    port: int | None = None

    @property
    def pattern(self) -> str:
        """For mitmproxy's `allow_hosts`."""
        name = re.escape(self.name).replace(r"\*", r"[^:]+")
        return rf"^\[?{name}\]?:{self.port or '[0-9]+'}$"


# Those of which each region, resource or customer has its own.
_CLOUD_HOSTS = (
    "*.api.openai.com",
    "*.openai.azure.com",
    "*.services.ai.azure.com",
    "*.cognitiveservices.azure.com",
    "bedrock-runtime.*.amazonaws.com",
    "bedrock-runtime-fips.*.amazonaws.com",
    "bedrock-runtime.*.api.aws",
    "*.bedrock-runtime.*.vpce.amazonaws.com",
    "bedrock-mantle.*.api.aws",
    "aws-external-anthropic.*.api.aws",
    "aiplatform.googleapis.com",
    "*-aiplatform.googleapis.com",
    "aiplatform.*.rep.googleapis.com",
)
_AGENTS_HOSTS = (name for program in PROGRAMS.values() for name in program.hosts)
MODEL_HOSTS = [*map(Host, sorted({*_AGENTS_HOSTS, *bundled_table().hosts, *_CLOUD_HOSTS}))]


_URL_VARIABLES = (
    *("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "ANTHROPIC*_BASE_URL"),
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    *(pattern for program in PROGRAMS.values() for pattern in program.url_variables),
)
# TOML, JSON with or without comments, .env files and command lines all say it much alike.
_BASE_URL = re.compile(
    r"""(?:base[_-]?url|api[_-]?base|"api"|"endpoint")["']?\s*[:= ]\s*["']?(https?://[^\s"',]+)""",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"(?:\{env:|\$\{?)(\w+)\}?")


def configured_hosts(launch: Launch, agent: Program | None) -> list[Host]:
    """Those of the base URLs in the environment, and in the agent's own configuration."""
    variables = agent.variables(launch) if agent else launch.environ
    urls = [
        value
        for name, value in variables.items()
        if any(fnmatchcase(name, pattern) for pattern in _URL_VARIABLES)
    ]
    for text in agent.configuration(launch) if agent else ():
        urls += _BASE_URL.findall(_REFERENCE.sub(lambda name: variables.get(name[1], ""), text))
    return [*filter(None, map(_host_in, urls))]


def parse_host(text: str) -> Host:
    if host := _host_in(text):
        return host
    raise Problem(f"--host {text!r} is not a name, name:port or URL")


def _host_in(text: str) -> Host | None:
    address = values.address(text)
    return Host(*address) if address else None


def variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name.lower()) or environ.get(name.upper()) or ""


def exemptions(environ: Mapping[str, str]) -> list[str]:
    return variable(environ, "no_proxy").replace(",", " ").split()


def exempts(entry: str, hosts: Iterable[Host]) -> bool:
    """Whether a NO_PROXY entry might cover one of `hosts`. Programs differ, so read it widely."""
    suffix = re.sub(r"(?<!:):\d+$", "", entry.lower()).lstrip("*.").strip("[]")
    for host in hosts:
        with suppress(ValueError):
            if ip_address(host.name) in ip_network(suffix, strict=False):
                return True
        if not suffix or f".{host.name}".endswith(f".{suffix}"):
            return True
    return False
