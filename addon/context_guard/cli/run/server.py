"""The guard's process. Its stdin is a socket to `run`, and its stdout the port to serve."""

import asyncio
import fcntl
import logging
import os
import shutil
import signal
import socket
import sys
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

import psutil
from mitmproxy import certs, exceptions, options
from mitmproxy.proxy.mode_servers import ServerInstance
from mitmproxy.tools.dump import DumpMaster
from msgspec.json import decode

from context_guard.apis import wire
from context_guard.cli.run import plan, processes, trust
from context_guard.cli.run.addon import RunGuard
from context_guard.cli.run.chain import Chain
from context_guard.cli.run.plan import Failed, Leaving, News, Passed, Plan, Ready, Warned
from context_guard.cli.setup import Problem, Setup
from context_guard.clients import agent_named
from context_guard.clients.program import Launch
from context_guard.core.model import Labels
from context_guard.settings.errors import SettingsError

_LOG_FILE = "ctxguard.log"
_LONGEST_PLAN = 2**24
_GRACE_CHECKS, _GRACE_SECONDS = 5, 0.1
"""An agent's helpers take a moment to follow it out."""
_LINGER_SECONDS = 2


class Server:
    def __init__(
        self, own: Plan, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._plan, self._port, self._reader, self._writer = own, port, reader, writer
        self._confdir, self._scratch = Path(own.confdir), Path(own.scratch)
        launch = Launch(own.command[1:], os.environ, Path.cwd())
        agent = agent_named(own.command[0])
        self._environ = agent.variables(launch) if agent else os.environ
        self._guard = RunGuard(port, agent, launch, lambda text: self.tell(Warned(text)))
        self._guard.lifecycle.runtime.on_entry = lambda entry: self.tell(Passed(entry))
        folder, label = (wire.label(text, 500) for text in (str(launch.folder), own.label))
        self._guard.lifecycle.runtime.labels = Labels(folder, label, self._scratch.name)
        self._running = asyncio.Event()

    def running(self) -> None:
        """mitmproxy's hook."""
        self._running.set()

    def tell(self, news: News) -> None:
        if not self._writer.is_closing():
            self._writer.write(plan.line(news))

    async def serve(self, listener: socket.socket, setup: Setup) -> None:
        log = RotatingFileHandler(
            self._confdir / _LOG_FILE, maxBytes=2**20, backupCount=1, delay=True
        )
        logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", handlers=[log])
        self._make_bundle()
        master, mode = self._master(setup)
        instance: Any = ServerInstance.make(mode, master.addons.get("proxyserver"))
        attending = asyncio.create_task(self._attend(instance, listener))
        attending.add_done_callback(lambda _: master.shutdown())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, master.shutdown)
        await master.run()
        if self._reader.at_eof():
            shutil.rmtree(self._scratch, ignore_errors=True)

    async def _attend(self, instance: Any, listener: socket.socket) -> None:
        """Until the command has ended, and with it the last process that has this port."""
        await self._running.wait()
        await asyncio.start_server(instance.handle_stream, sock=listener)
        self.tell(Ready())
        command = None
        with suppress(ValueError, psutil.Error, ConnectionError):
            self._guard.command_pid = int(await self._reader.readline())
            command = psutil.Process(self._guard.command_pid)
        with suppress(ConnectionError):
            await self._reader.read()

        async def dependants() -> list[str]:
            return await asyncio.to_thread(processes.names_of_dependants, self._port, command)

        for _ in range(_GRACE_CHECKS):
            if not (names := await dependants()):
                break
            await asyncio.sleep(_GRACE_SECONDS)
        self.tell(Leaving(self._guard.lifecycle.runtime.settings.enabled, names))
        self._writer.close()
        while names:
            await asyncio.sleep(_LINGER_SECONDS)
            # A process that is just then starting another program shows no environment.
            names = await dependants() or await dependants()

    def _make_bundle(self) -> None:
        folder = os.open(self._confdir, os.O_RDONLY)
        with suppress(OSError):  # Some network file systems have no such lock.
            fcntl.flock(folder, fcntl.LOCK_EX)  # Or each of several first runs makes its own CA.
        certs.CertStore.from_store(self._confdir, options.CONF_BASENAME, options.KEY_SIZE)
        os.close(folder)
        if not self._plan.resumes:
            parts = self._confdir / trust.CA_FILE, self._scratch / trust.ROOTS_FILE
            (self._scratch / trust.BUNDLE_FILE).write_bytes(b"".join(map(Path.read_bytes, parts)))

    def _master(self, setup: Setup) -> tuple[DumpMaster, str]:
        """The master listens on no port of its own, so its mode is returned apart."""
        chain = Chain(self._environ)
        settings = options.Options(confdir=str(self._confdir))
        master = DumpMaster(settings, with_termlog=False, with_dumper=False)
        try:
            settings.update(
                allow_hosts=[host.pattern for host in self._plan.hosts],
                connection_strategy="lazy",
                ssl_verify_upstream_trusted_ca=str(self._scratch / trust.ROOTS_FILE),
                ssl_verify_upstream_trusted_confdir=self._environ.get("SSL_CERT_DIR") or None,
                **chain.mitmproxy_options(),
            )
            settings.update_defer(**setup.guard_options())
            settings.set(*self._plan.specs, defer=True)
            master.addons.add(chain, self._guard, self)
            self._guard.lifecycle.load_settings(set())
            if settings.deferred:
                raise Problem(f"unknown option: {', '.join(settings.deferred)}")
        except (exceptions.OptionsError, TypeError) as error:
            if not self._plan.resumes:
                raise Problem(str(error).removeprefix("ctxguard: ")) from None
            master.addons.remove(master.addons.get("errorcheck"))
        mode, settings.mode = settings.mode[0], []
        return master, mode


async def main(port: int, confdir: Path) -> None:
    channel, listener = socket.socket(fileno=os.dup(0)), socket.socket(fileno=os.dup(1))
    for stream in (0, 1):
        os.dup2(2, stream)
    reader, writer = await asyncio.open_connection(sock=channel, limit=_LONGEST_PLAN)
    server = Server(decode(await reader.readline(), type=Plan), port, reader, writer)
    try:
        await server.serve(listener, Setup(confdir))
    except Exception as error:
        server.tell(Failed(str(error), isinstance(error, Problem | SettingsError)))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), Path(sys.argv[2])))
