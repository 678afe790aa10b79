"""mitmproxy with the guard in it, set up for one run."""

import asyncio
import logging
import pickle
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from mitmproxy import certs, exceptions, options
from mitmproxy.proxy.mode_servers import ServerInstance
from mitmproxy.tools.dump import DumpMaster

from context_guard.apis import wire
from context_guard.cli import system
from context_guard.cli.run import trust
from context_guard.cli.run.addon import RunGuard
from context_guard.cli.run.chain import Chain
from context_guard.cli.run.channel import Briefing, Configured, News, Passed, Warned
from context_guard.cli.run.processes import Dependants
from context_guard.cli.setup import Problem
from context_guard.core.model import Labels

_LOG_FILE = "ctxguard.log"


class Proxy:
    def __init__(self, own: Briefing, tell: Callable[[News], None]) -> None:
        self._briefing, self._tell, self.ca = own, tell, own.ca
        self._confdir, self._scratch = Path(own.confdir), Path(own.scratch)
        self._running = asyncio.Event()

    @property
    def enabled(self) -> bool:
        return self._guard.lifecycle.runtime.settings.enabled

    def running(self) -> None:
        """mitmproxy's hook."""
        self._running.set()

    @asynccontextmanager
    async def serving(self, dependants: Dependants) -> AsyncIterator[Any]:
        self._confdir.mkdir(parents=True, exist_ok=True)
        log = RotatingFileHandler(
            self._confdir / _LOG_FILE, maxBytes=2**20, backupCount=1, encoding="utf-8", delay=True
        )
        logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", handlers=[log])
        self._guard, self.ca = self._new_guard(dependants), self.ca or self._made_ca()
        master, mode = self._master()
        instance: Any = ServerInstance.make(mode, master.addons.get("proxyserver"))
        run = asyncio.create_task(master.run())
        await self._running.wait()
        if self._briefing.ca:
            master.addons.get("tlsconfig").certstore = self._earlier_certstore()
        try:
            yield instance.handle_stream
        finally:
            master.shutdown()
            await run

    def _new_guard(self, dependants: Dependants) -> RunGuard:
        own, tell = self._briefing, self._tell
        guard = RunGuard(dependants, own.agent, own.launch, lambda text: tell(Warned(text)))
        folder, label = (wire.label(text, 500) for text in (str(own.launch.folder), own.label))
        agent = own.agent.command if own.agent else ""
        guard.lifecycle.runtime.labels = Labels(folder, label, self._scratch.name, agent=agent)
        guard.lifecycle.runtime.on_entry = lambda entry: tell(Passed(entry))
        guard.lifecycle.on_settings = lambda resolved: tell(Configured(pickle.dumps(resolved)))
        return guard

    def _made_ca(self) -> bytes:
        # Without the lock, each of several first runs would make a CA of its own.
        with system.locked(self._confdir / _LOG_FILE):
            certs.CertStore.from_store(self._confdir, options.CONF_BASENAME, options.KEY_SIZE)
        return (self._confdir / trust.KEY_FILE).read_bytes()

    def _earlier_certstore(self) -> certs.CertStore:
        """The command trusts the CA that it started with, whatever has since become of its file."""
        copy = self._scratch / "key.pem"
        copy.write_bytes(self.ca)
        try:
            return certs.CertStore.from_files(copy, self._scratch / "dhparam.pem")
        finally:
            copy.unlink()

    def _master(self) -> tuple[DumpMaster, str]:
        """The master listens on no port of its own, so its mode is returned apart."""
        own, lifecycle = self._briefing, self._guard.lifecycle
        chain, settings = Chain(own.variables), options.Options(confdir=str(self._confdir))
        master = DumpMaster(settings, with_termlog=False, with_dumper=False)
        last_good = own.last_good and pickle.loads(own.last_good)
        if last_good:
            lifecycle.apply(last_good)
        try:
            settings.update(
                allow_hosts=[host.pattern for host in own.hosts],
                connection_strategy="lazy",
                ssl_verify_upstream_trusted_ca=str(self._scratch / trust.ROOTS_FILE),
                ssl_verify_upstream_trusted_confdir=own.variables.get("SSL_CERT_DIR") or None,
                **chain.mitmproxy_options(),
            )
            settings.update_defer(**own.options)
            settings.set(*own.specs, defer=True)
            master.addons.add(chain, self._guard, self)
            lifecycle.load_settings(set())
            if settings.deferred:
                raise Problem(f"unknown option: {', '.join(settings.deferred)}")
        except (exceptions.OptionsError, TypeError) as error:
            cause = str(error).removeprefix("ctxguard: ")
            if not last_good:
                raise Problem(cause) from None
            self._tell(Warned(f"{cause}. The last good settings stayed."))
        if last_good and not last_good.config.exists():
            lifecycle.apply(last_good)
        mode, settings.mode = settings.mode[0], []
        return master, mode
