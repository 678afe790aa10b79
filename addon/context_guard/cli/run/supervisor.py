"""Starting a run's server, and starting it again on the same port if it dies."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError

from context_guard.cli.run import plan
from context_guard.cli.run.plan import Failed, Leaving, News, Passed, Plan, Ready, Warned
from context_guard.cli.run.tally import Tally
from context_guard.cli.setup import Problem

_RETRY_SECONDS = 0.5
_LEAVE_SECONDS = 10


class Supervisor:
    def __init__(self, first: Plan, port: int, confdir: Path) -> None:
        """Returns once the server listens. Raises OSError if it cannot be started."""
        self.port, self.tally = port, Tally()
        self.warnings: list[str] = []
        self._plan, self._confdir = first, confdir
        self._pid: int | None = None
        self._leaving: Leaving | None = None
        self._over = False
        self._lock = threading.Lock()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._start()
        news = next(self._news, Failed("it exited", by_the_user=False))
        if isinstance(news, Failed):
            self.process.wait()
            if news.by_the_user:
                raise Problem(news.cause)
            raise OSError(f"the guard could not start: {news.cause}")

    def watch_over(self, pid: int) -> None:
        self._pid, self._plan.resumes = pid, True
        self._tell(pid)
        self._listener.start()

    def finish(self) -> Leaving | None:
        """The server then leaves, or says whom it stays for."""
        with self._lock, suppress(OSError):
            self._over = True
            self._channel.shutdown(socket.SHUT_WR)
        if self._pid:
            self._listener.join(_LEAVE_SECONDS)
        if not (self._leaving and self._leaving.stays_for):
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_LEAVE_SECONDS)
            self.process.kill()
        return self._leaving

    def _start(self) -> None:
        # Bound here, so that a connection waits for a server that is starting, and is not refused.
        with socket.create_server(("127.0.0.1", self.port), backlog=1024) as listener:
            self.port = listener.getsockname()[1]
            self._channel, theirs = socket.socketpair()
            command = sys.executable, "-P", "-m", plan.SERVER_MODULE, str(self.port), self._confdir
            with theirs:
                self.process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=listener.fileno(),
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        self._news = _news_on(self._channel)
        self._tell(self._plan)

    def _tell(self, message: Plan | int) -> None:
        with suppress(OSError):  # That the server has died shows on the reading side.
            self._channel.sendall(plan.line(message))

    def _listen(self) -> None:
        was_ready = True
        while True:
            for news in self._news:
                match news:
                    case Ready():
                        was_ready = True
                    case Passed(entry):
                        self.tally.count(entry)
                    case Warned(text):
                        self.warnings.append(text)
                    case Leaving():
                        self._leaving = news
                        return
            self.process.wait()
            time.sleep(0 if was_ready else _RETRY_SECONDS)
            was_ready = False
            with self._lock, suppress(OSError):
                if self._over:
                    return
                self._channel.close()
                self._start()
                self._tell(self._pid or 0)


def _news_on(channel: socket.socket) -> Iterator[News]:
    with suppress(OSError, DecodeError), channel.makefile("rb") as lines:
        yield from map(plan.read_news.decode, lines)
