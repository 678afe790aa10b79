"""The guard without mitmproxy: bytes in, an exchange out."""

import asyncio
import json
import time

from context_guard.apis import api_for
from context_guard.apis.base import Head
from context_guard.apis.bodies import Bodies
from context_guard.exchange.exchange import Exchange, Replaceable
from context_guard.exchange.runtime import Runtime
from context_guard.exchange.stream import read_reply
from context_guard.settings.model import Settings
from context_guard.shortening import Shortener
from context_guard.store.thread_state import Snapshot
from rig.caller import GEMINI_PATH, PATHS
from rig.formats import sse

_PATHS = PATHS | {"gemini": GEMINI_PATH}


def encoded(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def read(api, body, bodies=None):
    """A body, and the request in it."""
    head = Head("h", _PATHS.get(api, api), {})
    body = (bodies or Bodies()).read(api_for(head.path), head, encoded(body))
    return body, body.request(head)


def shortened(body, request, *limits):
    """The engine alone: the body to send under those limits."""
    _, history = Shortener().shorten(body, request, limits)
    return body.with_history(history) if history else body.data


class Offline:
    def __init__(self, **settings):
        self.now = time.time()
        self.runtime = Runtime(Settings(**settings), lambda: self.now)

    def restart(self):
        """Only what the store would hold is left."""
        before, self.runtime = self.runtime, Runtime(self.runtime.settings, lambda: self.now)
        self.runtime.salt = before.salt
        for thread in before.guard.threads._threads.values():
            self.runtime.guard.threads.adopt(Snapshot.of(thread).thread())
        facts = before.guard.windows._facts.items()
        self.runtime.guard.windows.apply(
            {(scope, slot): fact for scope, own in facts for slot, fact in own.items()}
        )

    def forget_limits(self):
        for thread in self.runtime.guard.threads._threads.values():
            for lessons in thread.lessons.values():
                lessons.forget()

    def ask(self, path, body, headers=None, host="h"):
        """`path` may be the name of an API."""
        self.now += 0.01
        head = Head(host, _PATHS.get(path, path), headers or {})

        async def begin():
            parsed = await self.runtime.read(api_for(head.path), head, encoded(body))
            return await Exchange.begin(self.runtime, head, parsed, Replaceable.STATUS)

        return asyncio.run(begin())


def reply(exchange, sent):
    """A list is a stream of events."""
    read_reply(exchange, 200, b"".join(map(sse, sent)) if isinstance(sent, list) else encoded(sent))
    return exchange
