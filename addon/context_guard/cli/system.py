"""All that differs between Linux, macOS and Windows, apart from the wrappers' own text."""

import base64
import errno
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

WINDOWS = sys.platform == "win32"
HIDES_ENVIRONMENTS = sys.platform == "darwin"
"""macOS shows no environment for its own restricted programs, such as sh and curl."""
TERMINALS_LOG_IN = sys.platform == "darwin"
_STDERR = 2
_PR_SET_PDEATHSIG = 1

Command = Sequence[str]

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import winreg

    FROM_KEYBOARD = PASSED_ON = signal.SIGINT, signal.SIGBREAK

    def in_foreground() -> bool:
        return True  # A console sends Ctrl-C to every process on it.

    def start(command: Command, environ: Mapping[str, str]) -> subprocess.Popen[bytes]:
        """npm installs each program as a batch file, whose arguments cmd.exe reads first."""
        program = shutil.which(command[0], path=environ.get("PATH"))
        if program is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        words = [program, *command[1:]]
        if program.lower().endswith((".cmd", ".bat")):
            return subprocess.Popen(" ".join(map(_quoted_for_cmd, words)), env=environ)
        return subprocess.Popen(words, env=environ)

    def become(command: Command, environ: Mapping[str, str]) -> NoReturn:
        signal.signal(signal.SIGINT, lambda *_: None)
        raise SystemExit(start(command, environ).wait())

    def _start_apart(command: Command, _: Sequence[socket.socket]) -> subprocess.Popen[bytes]:
        quiet, flags = subprocess.DEVNULL, subprocess.CREATE_NO_WINDOW
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, creationflags=flags
        )

    def _shared(sock: socket.socket, pid: int) -> bytes:
        return sock.share(pid)

    def _received(token: bytes) -> socket.socket:
        return socket.fromshare(token)

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)

    def _stderr_is_writable() -> bool:
        return True

    def users_path() -> list[str]:
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment") as key:
            with suppress(FileNotFoundError):
                return str(winreg.QueryValueEx(key, "Path")[0]).split(";")
            return []

    def set_users_path(folders: Sequence[str]) -> None:
        with winreg.CreateKey(winreg.HKEY_CURRENT_USER, "Environment") as key:
            winreg.SetValueEx(key, "Path", 0, winreg.REG_EXPAND_SZ, ";".join(folders))
        # Until it hears of the change, Explorer gives new terminals the old PATH.
        to_all, setting_changed, unless_hung = 0xFFFF, 0x1A, 0x2
        ctypes.windll.user32.SendMessageTimeoutW(
            to_all, setting_changed, 0, "Environment", unless_hung, 1000, None
        )

else:
    import fcntl
    import select

    FROM_KEYBOARD = signal.SIGINT, signal.SIGQUIT
    PASSED_ON = (*FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

    def in_foreground() -> bool:
        with suppress(OSError), Path("/dev/tty").open() as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
        return False

    def start(command: Command, environ: Mapping[str, str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, env=environ, close_fds=False, preexec_fn=_tie_to_parent())

    def _tie_to_parent() -> Callable[[], object] | None:
        """Linux can kill a child the moment that its parent dies. Elsewhere the guard does that."""
        if sys.platform != "linux":
            return None
        import ctypes

        return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))

    def become(command: Command, environ: Mapping[str, str]) -> NoReturn:
        for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], list(command), environ)

    def _start_apart(command: Command, sockets: Sequence[socket.socket]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[sock.fileno() for sock in sockets],
            start_new_session=True,
        )

    def _shared(sock: socket.socket, _: int) -> bytes:
        return b"%d" % sock.fileno()

    def _received(token: bytes) -> socket.socket:
        return socket.socket(fileno=int(token))

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _stderr_is_writable() -> bool:
        return bool(select.select([], [_STDERR], [], 1)[1])

    def users_path() -> list[str]:
        raise OSError("only Windows stores a user's PATH")

    def set_users_path(folders: Sequence[str]) -> None:
        raise OSError("only Windows stores a user's PATH")


def start_server(command: Command, sockets: Sequence[socket.socket]) -> subprocess.Popen[bytes]:
    """Away from the terminal and its signals. It finds `sockets` with `received_sockets`."""
    process = _start_apart(command, sockets)
    tokens = b" ".join(base64.b64encode(_shared(sock, process.pid)) for sock in sockets)
    assert process.stdin
    with suppress(OSError), process.stdin:
        process.stdin.write(tokens)
    return process


def received_sockets() -> list[socket.socket]:
    return [_received(base64.b64decode(token)) for token in sys.stdin.buffer.read().split()]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        with suppress(OSError):  # Some network file systems have no such lock.
            _lock(file.fileno())
        yield


def say(text: str) -> None:
    """On stderr. Neither fails nor hangs, whatever has become of that."""
    with suppress(OSError):
        if _stderr_is_writable():
            os.write(_STDERR, f"ctxguard: {text}\n".encode(errors="replace"))


def write_utf8() -> None:
    """Windows gives a pipe a code page that has no room for a gauge."""
    if WINDOWS and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")


def others_can_read(path: Path) -> bool:
    """On Windows a file's mode says nothing of that."""
    return not WINDOWS and bool(path.stat().st_mode & 0o077)


def environment() -> Mapping[str, str]:
    """The agents' files are named under $HOME."""
    return {"HOME": str(Path.home()), **os.environ} if WINDOWS else os.environ


def _quoted_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w./:\\-]+", word):
        return word
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
