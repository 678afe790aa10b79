"""The guard of one run. It minds the agent's own connections, and lets all others through."""

import asyncio
from collections.abc import Callable

from mitmproxy import connection, http, tls

from context_guard.apis import api_for
from context_guard.cli.run.processes import Dependants
from context_guard.clients.program import Launch, Program
from context_guard.proxy import flows
from context_guard.proxy.addon import ContextGuard
from context_guard.proxy.catalog import asks_for_catalog

_DISTRUST = "The client does not trust", "Certificate verify failed"
_CHALLENGE_HEADERS = "cf-mitigated", "x-vercel-mitigated", "x-amzn-waf-action"
_FORBIDDEN = 403


class RunGuard(ContextGuard):
    def __init__(
        self,
        dependants: Dependants,
        agent: Program | None,
        launch: Launch,
        warn: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._dependants, self._agent, self._launch, self._warn = dependants, agent, launch, warn
        self._from_a_tool: dict[str, bool] = {}
        self._left_alone: set[connection.Address | None] = set()
        self.lifecycle.runtime.on_warning, self.lifecycle.runtime.program = warn, agent

    async def tls_clienthello(self, data: tls.ClientHelloData) -> None:
        server, client = data.context.server, data.context.client
        data.ignore_connection = server.address in self._left_alone or await self._is_tool(client)

    def tls_failed_server(self, data: tls.TlsData) -> None:
        """The agent may know of a CA that the guard does not. Its next try is tunnelled."""
        address = data.context.server.address
        if address and any(sign in (data.conn.error or "") for sign in _DISTRUST):
            self._leave_alone(address, "a certificate was not trusted")

    tls_failed_client = tls_failed_server

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        """A bot check judges the guard's handshake. The agent's retry makes its own."""
        address = flow.request.host, flow.request.port
        if flow.client_conn.tls and flow.response and _is_bot_check(flow.response):
            self._leave_alone(address, "it answered the guard with a bot check")
            flow.kill()
            flows.close(flow, flow.client_conn)
        else:
            super().responseheaders(flow)

    async def request(self, flow: http.HTTPFlow) -> None:
        read = api_for(flows.path_of(flow.request)) or asks_for_catalog(flow.request)
        if read and not await self._is_tool(flow.client_conn):
            if agent := self._agent:
                self.lifecycle.runtime.uncued = set() if agent.takes_cues(self._launch) else {agent}
            await super().request(flow)

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        if not self._from_a_tool.get(flow.client_conn.id):
            super().websocket_start(flow)

    async def error(self, flow: http.HTTPFlow) -> None:
        await super().error(flow)
        if flow.killable and not flow.response:
            flow.kill()  # mitmproxy's own 502 would make a dead server look alive.

    def client_disconnected(self, client: connection.Client) -> None:
        self._from_a_tool.pop(client.id, None)

    def _leave_alone(self, address: connection.Address, cause: str) -> None:
        self._left_alone.add(address)
        self._warn(f"{address[0]} was left unguarded, since {cause}.")

    async def _is_tool(self, client: connection.Client) -> bool:
        if self._agent and client.id not in self._from_a_tool:
            is_tool_at, port = self._dependants.is_tool_at, client.peername[1]
            self._from_a_tool[client.id] = await asyncio.to_thread(is_tool_at, port, self._agent)
        return self._from_a_tool.get(client.id, False)


def _is_bot_check(response: http.Response) -> bool:
    headers = response.headers
    a_page = response.status_code == _FORBIDDEN and "html" in headers.get("content-type", "")
    challenged = any(headers.get(name) in ("challenge", "captcha") for name in _CHALLENGE_HEADERS)
    return challenged or (a_page and headers.get("server") == "cloudflare")
