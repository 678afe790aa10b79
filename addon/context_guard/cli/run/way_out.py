"""The proxy that the user already has, by which a run's traffic goes on."""

import urllib.request
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from context_guard.cli.run.hosts import Host, exemptions, exempts, variable
from context_guard.cli.setup import Problem

_LOOPBACK = "localhost", "127.0.0.0/8", "::1"


class WayOut:
    def __init__(self, environ: Mapping[str, str]) -> None:
        found = (variable(environ, name) for name in ("https_proxy", "http_proxy", "all_proxy"))
        named = next(filter(None, found), None)
        # On macOS and Windows this also reads the system's settings.
        proxy = named or urllib.request.getproxies().get("https")
        self._from_the_system = not named
        self._exemptions = [*exemptions(environ), *(() if named else _LOOPBACK)]
        self.url = urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        if self.url and self.url.scheme not in ("http", "https"):
            if named:
                scheme = self.url.scheme
                raise Problem(f"your proxy is {scheme}://, and the guard chains to http(s):// only")
            self.url = None

    @property
    def login(self) -> str | None:
        url = self.url
        return (
            f"{unquote(url.username)}:{unquote(url.password or '')}"
            if url and url.username
            else None
        )

    def is_direct(self, host: str) -> bool:
        if not self.url or any(exempts(entry, [Host(host)]) for entry in self._exemptions):
            return True
        return self._from_the_system and bool(urllib.request.proxy_bypass(host))
