"""A real mitmdump or mitmweb, in its own process."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil

from context_guard.store.database import Database
from rig import ROOT

BIN = Path(sys.executable).parent
ADDON = ROOT / "addon" / "ctxguard.py"
LOOPBACK_ONLY = Path(__file__).with_name("loopback_only.py")


def wait_for(condition, seconds=25):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.03)
    return result


def free_port():
    with closing(socket.create_server(("127.0.0.1", 0))) as listener:
        return listener.getsockname()[1]


def bare_environment(home, **extra):
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **extra}


def cpu_seconds(proxy):
    process = psutil.Process(proxy.process.pid)
    return sum(sum(p.cpu_times()[:2]) for p in (process, *process.children(recursive=True)))


def memory_mib(proxy, peak=False):
    status = Path(f"/proc/{proxy.process.pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024


class Proxy:
    """In reverse mode if given an `upstream`. Other keywords are ctxguard's settings."""

    def __init__(
        self, confdir, upstream=None, *arguments, tool="mitmdump", scripts=(ADDON,), **settings
    ):
        self.confdir = Path(confdir)
        self.confdir.mkdir(parents=True, exist_ok=True)
        self.command = [BIN / tool, "--listen-host", "127.0.0.1", "-p", "0"]
        self.command += ["--set", f"confdir={confdir}", "--set", "flow_detail=0"]
        self.command += ["--mode", f"reverse:{upstream}"] if upstream else ["-s", LOOPBACK_ONLY]
        for script in scripts:
            self.command += ["-s", script]
        for name, value in settings.items():
            self.command += ["--set", f"ctxguard_{name}={value}"]
        self.command += arguments

    def __enter__(self):
        self._log = self.confdir / f"proxy-{time.monotonic_ns()}.txt"
        environment = bare_environment(self.confdir, PYTHONUNBUFFERED="1")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=environment)
        try:
            self.port = int(wait_for(self._listening)[1])
        except BaseException:
            self.stop()
            raise
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()

    @property
    def ca(self):
        return self.confdir / "mitmproxy-ca-cert.pem"

    @property
    def log(self):
        return self._log.read_text()

    @property
    def warnings(self):
        return re.findall(r"\] ctxguard: (.*)", self.log)

    def ledger(self):
        """Stops the proxy, so that every row is there."""
        self.stop()
        with Database(self.confdir / "ctxguard.db", read_only=True) as database:
            return database.ledger(0)

    def _listening(self):
        if self.process.poll() is not None:
            raise RuntimeError(self.log)
        return re.search(r"listening at 127.0.0.1:(\d+)", self.log)
