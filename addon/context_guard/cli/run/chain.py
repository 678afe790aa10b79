"""Going on through a proxy that the user already has."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from mitmproxy import connection, http

from context_guard.cli.run.hosts import Host, exemptions, exempts, variable
from context_guard.cli.setup import Problem


class Chain:
    """An addon that keeps to the user's NO_PROXY on the way out of the guard."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        found = (variable(environ, name) for name in ("https_proxy", "http_proxy", "all_proxy"))
        self._proxy = next(filter(None, found), None)
        self._exemptions = exemptions(environ)

    def mitmproxy_options(self) -> dict[str, Any]:
        if not self._proxy:
            return {}
        url = urlsplit(self._proxy if "://" in self._proxy else f"http://{self._proxy}")
        if url.scheme not in ("http", "https"):
            raise Problem(f"your proxy is {url.scheme}://, and the guard chains to http(s):// only")
        login = f"{unquote(url.username)}:{unquote(url.password or '')}" if url.username else None
        address = url.netloc.rpartition("@")[2]
        return {"mode": [f"upstream:{url.scheme}://{address}"], "upstream_auth": login}

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if self._proxy and any(exempts(entry, [Host(request.host)]) for entry in self._exemptions):
            flow.server_conn = connection.Server(address=(request.host, request.port))
            request.headers.pop("proxy-authorization", None)
