"""Keeping a run's port served: by a guard, by another if that dies, or else by a plain tunnel."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError

from context_guard.cli import system
from context_guard.cli.run import channel
from context_guard.cli.run.channel import (
    Briefing,
    Configured,
    Failed,
    Leaving,
    News,
    Passed,
    Ready,
    Warned,
)
from context_guard.cli.run.tally import Tally
from context_guard.cli.setup import Problem

_RETRY_SECONDS = 0.5
_LEAVE_SECONDS = 10


class Supervisor:
    def __init__(self, first: Briefing, port: int, confdir: Path) -> None:
        """The port listens at once, so a connection waits for the server, and is never refused."""
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.port: int = self._socket.getsockname()[1]
        self.tally, self.briefing, self._confdir = Tally(), first, confdir
        self.warnings: list[str] = []
        self._pid: int | None = None
        self._leaving: Leaving | None = None
        self._ready = self._over = False
        self._failure = Failed("it exited", by_the_user=False)
        self._lock = threading.Lock()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._start()

    def wait_until_ready(self) -> None:
        for news in self._news:
            self._hear(news)
            if self._ready:
                return
        self._process.wait()
        self._socket.close()
        if self._failure.by_the_user:
            raise Problem(self._failure.cause)
        raise OSError(f"the guard could not start: {self._failure.cause}")

    def watch_over(self, pid: int) -> None:
        self._pid = pid
        self._tell(pid)
        self._listener.start()

    def finish(self) -> Leaving | None:
        """The server then leaves, or says whom it stays for."""
        if not self._ready and not self._is_needed():
            self._over = True
            self._process.terminate()  # It has served nobody, so there is nothing to wait for.
        with self._lock, suppress(OSError):
            self._over = True
            self._channel.shutdown(socket.SHUT_WR)
        if self._pid:
            self._listener.join(_LEAVE_SECONDS)
        if not (self._leaving and self._leaving.stays_for):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_LEAVE_SECONDS)
            self._process.kill()
        return self._leaving

    def _is_needed(self) -> bool:
        from context_guard.cli.run.processes import Dependants  # Kept off the agent's start.

        return bool(Dependants(self.port).names())

    def _start(self) -> None:
        self._channel, theirs = socket.socketpair()
        command = (
            sys.executable,
            "-P",
            "-m",
            channel.SERVER_MODULE,
            str(self.port),
            str(self._confdir),
        )
        self._process = system.start_server(command, (theirs, self._socket))
        self._ready, self._news = False, _news_on(self._channel)
        threading.Thread(target=_close_after, args=(self._process, theirs), daemon=True).start()
        self._tell(self.briefing)

    def _tell(self, message: Briefing | int) -> None:
        with suppress(OSError):  # That the server has died shows on the reading side.
            self._channel.sendall(channel.line(message))

    def _listen(self) -> None:
        while True:
            for news in self._news:
                self._hear(news)
                if self._leaving:
                    return
            if self.briefing.tunnels:
                time.sleep(_RETRY_SECONDS)
            with self._lock, suppress(OSError):
                if self._over:
                    return
                if not self._ready and not self.briefing.tunnels:
                    self.briefing.tunnels = True
                    self.warnings.append(f"the guard could not start: {self._failure.cause}")
                self._channel.close()
                self._start()
                self._tell(self._pid or 0)

    def _hear(self, news: News) -> None:
        match news:
            case Ready(ca):
                self._ready, self.briefing.ca = True, ca
            case Configured(settings):
                self.briefing.last_good = settings
            case Failed():
                self._failure = news
            case Passed(entry):
                self.tally.count(entry)
            case Warned(text):
                self.warnings.append(text)
            case Leaving():
                self._leaving = news


def _close_after(process: subprocess.Popen[bytes], its_end: socket.socket) -> None:
    """On Windows a socket has to stay open here until the server has taken it."""
    process.wait()
    its_end.close()


def _news_on(connection: socket.socket) -> Iterator[News]:
    with suppress(OSError, DecodeError), connection.makefile("rb") as lines:
        yield from map(channel.read_news.decode, lines)
