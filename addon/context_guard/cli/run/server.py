"""The process that serves a run's port, for as long as the command or its jobs need it."""

import asyncio
import os
import shutil
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import NoReturn, Protocol

from msgspec.json import decode

from context_guard.cli import system
from context_guard.cli.run import channel
from context_guard.cli.run.channel import Briefing, Failed, Leaving, News, Ready
from context_guard.cli.run.processes import Dependants
from context_guard.cli.run.tunnel import Tunnel
from context_guard.cli.setup import Problem
from context_guard.settings.errors import SettingsError

_LONGEST_BRIEFING = 2**24
_GRACE_CHECKS, _GRACE_SECONDS = 5, 0.1
"""An agent's helpers take a moment to follow it out."""
_LINGER_SECONDS = 2


class Service(Protocol):
    """A guard, or a tunnel."""

    ca: bytes

    @property
    def enabled(self) -> bool: ...

    def serving(
        self, dependants: Dependants
    ) -> AbstractAsyncContextManager[
        Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
    ]: ...


class Server:
    def __init__(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._reader, self._writer, self._dependants = reader, writer, Dependants(port)

    def tell(self, news: News) -> None:
        if not self._writer.is_closing():
            self._writer.write(channel.line(news))

    async def serve(self, service: Service, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        async with service.serving(self._dependants) as handle:
            attending = asyncio.create_task(self._attend(service))
            signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(attending.cancel))
            self.tell(Ready(service.ca))
            await asyncio.start_server(handle, sock=listener)
            await asyncio.wait([attending])

    async def _attend(self, service: Service) -> None:
        """Until the command has ended, and with it the last process that has this port."""
        with suppress(ValueError, ConnectionError):
            self._dependants.follow(int(await self._reader.readline()))
        while not await self._run_has_ended():
            await asyncio.to_thread(self._dependants.note_descendants)
        # If it still runs, `run` was killed in its place. Its background jobs live on.
        self._dependants.kill_command()
        for _ in range(_GRACE_CHECKS):
            if not (names := await self._names()):
                break
            await asyncio.sleep(_GRACE_SECONDS)
        self.tell(Leaving(service.enabled, names))
        while names:
            await asyncio.sleep(_LINGER_SECONDS)
            # A process that is just then starting another program shows no environment.
            names = await self._names() or await self._names()

    async def _run_has_ended(self) -> bool:
        try:
            await asyncio.wait_for(self._reader.read(), _LINGER_SECONDS)
        except OSError as error:
            return not isinstance(error, TimeoutError)
        return True

    async def _names(self) -> list[str]:
        return await asyncio.to_thread(self._dependants.names)


def _service(own: Briefing, tell: Callable[[News], None]) -> Service:
    if own.tunnels:
        return Tunnel(own)
    from context_guard.cli.run.proxy import Proxy  # A tunnel must work though mitmproxy does not.

    return Proxy(own, tell)


async def main(port: int) -> NoReturn:
    channel, listener = system.received_sockets()
    reader, writer = await asyncio.open_connection(sock=channel, limit=_LONGEST_BRIEFING)
    own, server = decode(await reader.readline(), type=Briefing), Server(port, reader, writer)
    try:
        await server.serve(_service(own, server.tell), listener)
        if reader.at_eof():
            shutil.rmtree(own.scratch, ignore_errors=True)
    except Exception as error:
        server.tell(Failed(str(error), isinstance(error, Problem | SettingsError)))
    with suppress(OSError):
        await writer.drain()
    os._exit(0)  # The store is closed, and `run` should not wait while Python unloads mitmproxy.


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))  # The confdir comes after it, for `doctor` to find.
