"""mitmproxy options under which traffic slips past the guard without a sign."""

import re
from collections.abc import Iterator
from typing import Any

from mitmproxy.proxy.mode_specs import ProxyMode, ReverseMode
from mitmproxy.utils.human import parse_size

from context_guard.apis.wire import MOST_BYTES
from context_guard.clients import PROGRAMS

_MAIN_HOSTS = [
    f"{host}:443" for program in PROGRAMS.values() for host in program.hosts if "*" not in host
]


def bypasses(options: Any) -> Iterator[str]:
    """What is wrong with each such option, and how to mend it."""
    if (parse_size(options.stream_large_bodies) or MOST_BYTES) < MOST_BYTES:
        yield "stream_large_bodies sends larger requests upstream unread. Unset it, or use 64m."
    if not options.websocket:
        yield "websocket is off, which hides Codex's turns. Set websocket=true."

    modes = [ProxyMode.parse(spec) for spec in options.mode]
    targets = [f"{m.address[0]}:{m.address[1]}" for m in modes if isinstance(m, ReverseMode)]
    hosts = targets or _MAIN_HOSTS
    if ignored := [host for host in hosts if _matches(options.ignore_hosts, host)]:
        yield f"ignore_hosts hides {', '.join(ignored)}. Take the pattern out."
    if options.allow_hosts and not any(_matches(options.allow_hosts, host) for host in hosts):
        yield f"allow_hosts matches none of {', '.join(hosts)}. Add your model's host."


def _matches(patterns: list[str], host: str) -> bool:
    return any(re.search(pattern, host, re.IGNORECASE) for pattern in patterns)
