"""Listening in on `/models` replies."""

from contextlib import suppress

from mitmproxy import http

from context_guard.apis.catalog import CATALOG_ROUTE
from context_guard.apis.transcript import Transcript
from context_guard.apis.wire import Unreadable
from context_guard.exchange.runtime import Runtime
from context_guard.proxy import flows
from context_guard.proxy.http import decoded

_MOST_BYTES = 16 * 2**20


def asks_for_catalog(request: http.Request) -> bool:
    return request.method == "GET" and flows.path_of(request).endswith(CATALOG_ROUTE)


def read_catalog(runtime: Runtime, flow: http.HTTPFlow) -> None:
    if flow.response and flow.response.status_code == 200:
        with suppress(Unreadable):  # Plenty of sites have a /models page.
            runtime.read_catalog(flows.head_of(flow.request), decoded(flow.response))


class CatalogCall:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._copy = Transcript(_MOST_BYTES)

    def on_headers(self, response: http.Response) -> None:
        response.stream = self._copy.add

    async def on_end(self, flow: http.HTTPFlow) -> None:
        if flow.response:
            flow.response.raw_content = flow.response.raw_content or self._copy.whole
        read_catalog(self._runtime, flow)
