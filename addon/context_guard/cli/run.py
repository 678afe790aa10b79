"""`ctxguard run`. The guard lives in this process, so it cannot be left behind."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from tempfile import TemporaryDirectory

from mitmproxy import exceptions, options
from mitmproxy.tools.dump import DumpMaster

from context_guard.cli import trust
from context_guard.cli.chain import Chain
from context_guard.cli.hosts import MODEL_HOSTS, Host, exemptions, exempts, parse_host
from context_guard.cli.setup import Problem, Setup
from context_guard.clients import PROGRAMS
from context_guard.exchange.runtime import Totals
from context_guard.proxy.addon import ContextGuard

_LOG_FILE = "ctxguard.log"
_FROM_KEYBOARD = "SIGINT", "SIGQUIT"
_PASSED_ON = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run(setup: Setup, command: list[str], hosts: list[str], specs: list[str]) -> int:
    setup.settings()  # A bad setting is reported here, on the terminal.
    guarded = [*MODEL_HOSTS, *map(parse_host, hosts)]
    setup.confdir.mkdir(parents=True, exist_ok=True)
    handler = RotatingFileHandler(setup.confdir / _LOG_FILE, maxBytes=2**20, backupCount=1)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", handlers=[handler])
    guard = ContextGuard()
    with TemporaryDirectory(prefix="ctxguard-") as scratch:
        launch = _Launch(setup, guard, guarded, Path(scratch))
        code = asyncio.run(launch.run(command, specs))
    runtime = guard.lifecycle.runtime
    line = (
        summary(runtime.totals) if runtime.settings.enabled else "disabled, so nothing was guarded"
    )
    if runtime.totals.truncated:
        print(f"ctxguard: warning: {runtime.totals.truncated}", file=sys.stderr)
    print(f"ctxguard: {line}", file=sys.stderr)
    return code


def summary(totals: Totals) -> str:
    if not totals.requests:
        return (
            "warning: no model traffic passed through the guard. "
            "If the model is on another host, name it with --host."
        )
    peak = totals.peak
    use = f"peak {peak.tokens:,} tokens" if peak else "side requests only"
    if peak and peak.window:
        use += f" ({peak.percent:.0f}% of {peak.window:,})"
    done = ", ".join(f"{count} {action}" for action, count in totals.interventions.items())
    if totals.shortened:
        done += f"; shortened by up to {totals.shortened:,} tokens".removeprefix("; " * (not done))
    requests = f"{totals.requests} request{'s' * (totals.requests > 1)}"
    return f"{use} in {requests}; interventions: {done or 'none'}"


class _Launch:
    def __init__(self, setup: Setup, guard: ContextGuard, hosts: list[Host], scratch: Path) -> None:
        self._setup, self._guard, self._hosts = setup, guard, hosts
        self._roots, self._bundle = scratch / "roots.pem", scratch / "bundle.pem"
        self._ready = asyncio.Event()

    def running(self) -> None:
        """mitmproxy's hook: it is listening."""
        self._ready.set()

    async def run(self, command: list[str], specs: list[str]) -> int:
        self._roots.write_bytes(trust.already_trusted(os.environ))
        master = self._master(specs)
        serving = asyncio.create_task(master.run())
        await asyncio.wait(
            [serving, asyncio.create_task(self._ready.wait())], return_when=asyncio.FIRST_COMPLETED
        )
        try:
            port = master.addons.get("proxyserver").listen_addrs()[0][1]
            return await _supervise(_with_proxy_arguments(command), self._environment(port))
        finally:
            master.shutdown()
            await serving

    def _master(self, specs: list[str]) -> DumpMaster:
        chain = Chain(os.environ)
        settings = options.Options(confdir=str(self._setup.confdir))
        master = DumpMaster(settings, with_termlog=False, with_dumper=False)
        try:
            settings.update(
                listen_host="127.0.0.1",
                listen_port=0,
                allow_hosts=[host.pattern for host in self._hosts],
                connection_strategy="lazy",
                ssl_verify_upstream_trusted_ca=str(self._roots),
                **chain.mitmproxy_options(),
            )
            settings.update_defer(**self._setup.guard_options())
            settings.set(*specs, defer=True)
            master.addons.add(chain, self._guard, self)
            self._guard.lifecycle.load_settings()
        except (exceptions.OptionsError, TypeError) as error:
            raise Problem(str(error).removeprefix("ctxguard: ")) from None
        if settings.deferred:
            raise Problem(f"unknown option: {', '.join(settings.deferred)}")
        return master

    def _environment(self, port: int) -> dict[str, str]:
        own_ca = (self._setup.confdir / trust.CA_FILE).read_bytes()
        self._bundle.write_bytes(own_ca + self._roots.read_bytes())
        kept = [entry for entry in exemptions(os.environ) if not exempts(entry, self._hosts)]
        url = f"http://127.0.0.1:{port}"
        proxy = {"https_proxy": url, "http_proxy": url, "no_proxy": ",".join(kept)}
        return {
            **os.environ,
            **proxy,
            **{name.upper(): value for name, value in proxy.items()},
            **trust.trust_variables(os.environ, self._bundle),
        }


def _with_proxy_arguments(command: list[str]) -> list[str]:
    program = PROGRAMS.get(Path(command[0]).stem)
    needed = [word for word in program.proxy_arguments if word not in command] if program else []
    return [command[0], *needed, *command[1:]]


async def _supervise(command: list[str], environment: dict[str, str]) -> int:
    def pass_on(number: signal.Signals) -> None:
        # The terminal sends these to the child too, and a second Ctrl-C means "quit" to an agent.
        if not (number.name in _FROM_KEYBOARD and _in_foreground()):
            child.send_signal(number)

    # Before the child exists, so that no signal can slip in between.
    for number in (signal.Signals[name] for name in _PASSED_ON):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup: let it be inherited.
            asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        print(f"ctxguard: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None
    code = await asyncio.to_thread(child.wait)
    return code if code >= 0 else 128 - code


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open() as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
