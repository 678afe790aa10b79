"""Keeping the runtime, and its store, in line with the settings."""

import time
from collections.abc import Callable

from mitmproxy import ctx, exceptions
from mitmproxy.proxy import server

from context_guard.apis.wire import MOST_BYTES
from context_guard.core.threads import Threads
from context_guard.exchange.keeper import Keeper
from context_guard.exchange.log import logger
from context_guard.exchange.runtime import Runtime
from context_guard.proxy.bypass import bypasses
from context_guard.proxy.options import Sources
from context_guard.settings.errors import SettingsError
from context_guard.settings.model import Settings, as_text
from context_guard.settings.sources import OPTIONS, Resolved
from context_guard.store.background import Store

_OWN_OPTIONS = {*OPTIONS, "confdir"}
_IDLE_SECONDS = 6 * 3600


class Lifecycle:
    def __init__(self) -> None:
        self.runtime = Runtime(Settings(enabled=False))
        self.sources = Sources(self._reload)
        self._resolved: Resolved | None = None
        self.on_settings: Callable[[Resolved], None] = lambda _: None
        self._running = False
        self._forgotten_at = 0.0
        self._refused = ""
        """Why the last edit was refused, until mitmproxy has taken it back."""

    def active(self) -> Runtime | None:
        """The runtime under the latest settings, unless the guard is disabled."""
        if self.sources.file_changed():
            self._reload()
        return self.runtime if self.runtime.settings.enabled else None

    def configure(self, updated: set[str]) -> None:
        if updated >= _OWN_OPTIONS:  # The script has been loaded.
            self._reload()
        elif updated & _OWN_OPTIONS:
            self.load_settings(updated & OPTIONS.keys())

    def load_settings(self, edited: set[str]) -> None:
        """Raising makes mitmproxy undo the edit that was just made."""
        try:
            self.sources.take_edits(edited, self.runtime.settings if self._running else None)
            self.apply(self.sources.read())
            if self._refused:  # mitmweb itself shows only a red border.
                settings = self.runtime.settings
                stays = (
                    f"{OPTIONS[o]} is {as_text(getattr(settings, OPTIONS[o]))}" for o in edited
                )
                logger.warning(
                    f"ctxguard: {self._refused}. Whatever the field reads, {', '.join(stays)}."
                )
                self._refused = ""
        except SettingsError as error:
            self._refused = str(error) if self._running else ""
            raise exceptions.OptionsError(f"ctxguard: {error}") from None

    def start(self) -> None:
        self._running = True
        if not ctx.options.stream_large_bodies:
            # mitmproxy then forwards what is too large to read, rather than holding all of it.
            ctx.options.update(stream_large_bodies=str(MOST_BYTES))
        for problem in bypasses(ctx.options):
            self.runtime.warn_once(problem, problem)
        self._attach_store()
        if self.runtime.store:
            self.runtime.store.wait_until_loaded()

    def stop(self) -> None:
        self._running = False
        self._attach_store()

    def _reload(self) -> None:
        try:
            self.apply(self.sources.read())
        except SettingsError as error:
            if self._resolved:
                logger.warning(f"ctxguard: {error}. The last good settings stay.")
            else:
                logger.error(f"ctxguard: {error}")  # mitmproxy exits on an error at start-up.

    def apply(self, resolved: Resolved) -> None:
        for warning in resolved.warnings:
            if not self._resolved or warning not in self._resolved.warnings:
                logger.warning(f"ctxguard: {warning}")
        if not resolved.settings.enabled:
            self.runtime.guard.threads, self._forgotten_at = Threads(), time.time()
            self.runtime.keeper = Keeper()
        self._resolved = resolved
        self.on_settings(resolved)
        self.runtime.apply(resolved.settings)
        self._attach_store()

    def _attach_store(self) -> None:
        # With -n nothing listens, and a replay must leave the store alone.
        serving = self._running and self.runtime.settings.enabled and ctx.options.server
        path = self._resolved.state if serving and self._resolved else None
        store = self.runtime.store
        if path != (store and store.path):
            if store:
                store.close()
            salt, since = self.runtime.salt, self._forgotten_at
            self.runtime.store = Store(path, salt, threads_since=since) if path else None


def outwait_slow_replies() -> None:
    """mitmproxy cuts a connection after ten silent minutes, and a model may think for longer."""
    if "tcp_timeout" not in ctx.options:  # A constant until mitmproxy 12.
        vars(server)["TCP_TIMEOUT"] = _IDLE_SECONDS
    elif not ctx.options.has_changed("tcp_timeout"):
        ctx.options.update(tcp_timeout=_IDLE_SECONDS)
