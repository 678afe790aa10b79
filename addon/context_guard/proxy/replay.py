"""Saved flows: log what the guard would have decided, and change neither them nor the store."""

from mitmproxy import http

from context_guard.apis import api_for
from context_guard.apis.base import Api, Frames
from context_guard.exchange import log
from context_guard.exchange.runtime import Runtime
from context_guard.exchange.stream import read_reply
from context_guard.proxy import flows
from context_guard.proxy.advisory import ACTION_HEADER
from context_guard.proxy.catalog import asks_for_catalog, read_catalog
from context_guard.proxy.http import begin_exchange, decoded
from context_guard.proxy.websocket import Conversation
from context_guard.settings.model import Settings


class Replay:
    def __init__(self, settings: Settings) -> None:
        self._now = 0.0
        self.runtime = Runtime(settings, clock=lambda: self._now)
        self.runtime.dry_run = True

    async def on_flow(self, flow: http.HTTPFlow) -> None:
        self._now = flow.request.timestamp_start
        api = api_for(flows.path_of(flow.request))
        if asks_for_catalog(flow.request):
            read_catalog(self.runtime, flow)
        elif api and api.frames and flow.websocket:
            await self._socket(api, api.frames, flow)
        elif api and flow.request.method == "POST":
            await self._call(api, flow)

    async def _call(self, api: Api, flow: http.HTTPFlow) -> None:
        exchange, response = await begin_exchange(self.runtime, api, flow.request), flow.response
        if response and ACTION_HEADER not in response.headers:
            read_reply(exchange, response.status_code, decoded(response))

    async def _socket(self, api: Api, frames: Frames, flow: http.HTTPFlow) -> None:
        assert flow.websocket
        conversation = Conversation(api, frames, flow)
        for message in flow.websocket.messages:
            self._now = message.timestamp
            try:
                if message.from_client:
                    await conversation.on_request(self.runtime, message.content)
                elif conversation.notable(message.content) and not message.dropped:
                    conversation.on_reply(message.content)
            except Exception as error:
                log.unread("a frame", error)
