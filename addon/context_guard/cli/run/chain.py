"""An addon that takes mitmproxy out through the user's own proxy, keeping to their NO_PROXY."""

from collections.abc import Mapping
from typing import Any

from mitmproxy import connection, http

from context_guard.cli.run.way_out import WayOut


class Chain:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._way = WayOut(environ)

    def mitmproxy_options(self) -> dict[str, Any]:
        if not (url := self._way.url):
            return {}
        address = url.netloc.rpartition("@")[2]
        return {"mode": [f"upstream:{url.scheme}://{address}"], "upstream_auth": self._way.login}

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        if self._way.url and self._way.is_direct(request.host):
            flow.server_conn = connection.Server(address=(request.host, request.port))
            request.headers.pop("proxy-authorization", None)
