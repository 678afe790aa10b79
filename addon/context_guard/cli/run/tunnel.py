"""A proxy that reads nothing. It stands in for a guard that fails after the agent has started."""

import asyncio
import re
from asyncio import StreamReader, StreamWriter
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext, suppress
from urllib.parse import urlsplit

from context_guard.cli.run.channel import Briefing
from context_guard.cli.run.processes import Dependants
from context_guard.cli.run.way_out import WayOut

_PER_CONNECTION = re.compile(rb"(?i)(?:proxy-[\w-]+:|connection:(?!.*upgrade))")


class Tunnel:
    ca, enabled = b"", False

    def __init__(self, own: Briefing) -> None:
        self._way = WayOut(own.variables)

    def serving(
        self, dependants: Dependants
    ) -> nullcontext[Callable[[StreamReader, StreamWriter], Awaitable[None]]]:
        return nullcontext(self._handle)

    async def _handle(self, reader: StreamReader, writer: StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            far_reader, far_writer = await self._open(await reader.readuntil(b"\r\n\r\n"), writer)
            with closing(far_writer):
                sending = asyncio.create_task(_copy(reader, far_writer))
                await _copy(far_reader, writer)
                sending.cancel()

    async def _open(self, head: bytes, client: StreamWriter) -> tuple[StreamReader, StreamWriter]:
        first, *headers = head.splitlines()[:-1]
        method, target, version = first.split()
        connects = method == b"CONNECT"
        url = urlsplit(f"//{target.decode()}" if connects else target.decode())
        headers = [header for header in headers if not _PER_CONNECTION.match(header)]
        if not connects and not any(h.lower().startswith(b"connection:") for h in headers):
            headers.append(b"Connection: close")  # Its next request may be for another host.
        proxy = None if self._way.is_direct(url.hostname or "") else self._way.url
        if proxy and (login := self._way.login):
            headers.append(b"Proxy-Authorization: Basic " + b64encode(login.encode()))
        far = proxy or url
        secure = far.scheme == "https"
        ends = await asyncio.open_connection(
            far.hostname, far.port or (443 if secure else 80), ssl=secure
        )
        if connects and not proxy:
            client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            path = url._replace(scheme="", netloc="").geturl().encode() or b"/"
            first = b" ".join([method, target if proxy else path, version])
            ends[1].write(b"\r\n".join([first, *headers, b"", b""]))
        return ends


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
