"""`ctxguard doctor`."""

import platform
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from cryptography import x509
from mitmproxy import options, version
from rich.table import Column, Table
from rich.text import Text

from context_guard import __version__
from context_guard.cli import local_server, system
from context_guard.cli.install import checks, wrappers
from context_guard.cli.run import processes
from context_guard.cli.run.hosts import MODEL_HOSTS, exemptions, exempts, variable
from context_guard.cli.run.trust import CA_FILE, CA_VARIABLES
from context_guard.cli.setup import Finding, Problem, Setup, console
from context_guard.clients import CLIENTS, PROGRAMS
from context_guard.proxy.bypass import bypasses
from context_guard.settings.errors import SettingsError
from context_guard.store import lookup

_COLOURS = {"ok": "green", "note": "yellow", "fail": "red"}


def examine(setup: Setup, environ: Mapping[str, str], url: str | None) -> bool:
    subjects = {
        "versions": _versions(),
        "settings": _settings(setup),
        "store": _store(setup),
        "CA": _certificate(setup.confdir / CA_FILE),
        "shell": _shell(setup.confdir / CA_FILE, environ),
        "wrappers": checks.of_wrappers(setup.confdir),
        "agents": chain(checks.of_proxies(), _recognition(setup)),
        "run": _guards(setup),
        "mitmproxy": _options(setup),
        "server": local_server.compare(setup, url) if url else iter(()),
    }
    table = Table("", "", Column(overflow="fold"), box=None, show_header=False)
    grades = set()
    for subject, check in subjects.items():
        with suppress(SettingsError):  # Reported once, under settings.
            for grade, text in check:
                table.add_row(Text(grade, _COLOURS[grade]), subject, text)
                grades.add(grade)
    console.print(table)
    return "fail" not in grades


def _versions() -> Iterator[Finding]:
    own = f"ctxguard {__version__}, mitmproxy {version.VERSION}, Python {platform.python_version()}"
    yield Finding("ok", own)
    if version.VERSION.startswith("11."):
        advice = "mitmweb 11 has CVE-2025-23217 and no content view. Reinstall on Python 3.12+."
        yield Finding("note", advice)
    for command, program in PROGRAMS.items():
        if path := wrappers.real_program(command):
            found = _version_of(path)
            if found == program.tested_version:
                yield Finding("ok", f"{command} {found}")
            else:
                tested = (
                    f"tested with {program.tested_version}. Check `ctxguard status` after a turn."
                )
                yield Finding("note", f"{command} {found}; {tested}")


def _version_of(command: str) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        run = subprocess.run([command, "--version"], capture_output=True, text=True, timeout=20)
        if match := re.search(r"\d+\.\d+\.\d+", run.stdout):
            return match[0]
    return "of unknown version"


def _settings(setup: Setup) -> Iterator[Finding]:
    try:
        resolved = setup.settings()
    except SettingsError as error:
        yield Finding("fail", f"{error}. The guard will not start until that is corrected.")
        return
    yield from (Finding("note", warning) for warning in resolved.warnings)
    if resolved.settings.enabled:
        yield Finding("ok", str(resolved.config) if resolved.config.exists() else "no YAML file")
    else:
        yield Finding("fail", f"enabled is false ({resolved.origins['enabled']}). Set it to true.")


def _store(setup: Setup) -> Iterator[Finding]:
    path = setup.settings().state
    try:
        with setup.store() as database:
            if database:
                database.check()
    except Problem as error:
        yield Finding("fail", f"{error}. Move it aside, or set `state` to another file.")
        return
    if path is None:
        yield Finding("note", "state is :memory:, so status and report will be empty. Unset it.")
    elif path.exists() and system.others_can_read(path):
        yield Finding("fail", f"other users can read it. Run: chmod 600 {path}")
    else:
        yield Finding(
            "ok", f"{path}" if path.exists() else f"{path} will be made at the first start"
        )


def _certificate(path: Path) -> Iterator[Finding]:
    renew = f"Delete mitmproxy-ca* in {path.parent}; the next start makes a new one."
    if not path.exists():
        yield Finding("note", f"{path} does not exist yet. The first start makes it.")
        return
    try:
        expiry = x509.load_pem_x509_certificate(path.read_bytes()).not_valid_after_utc
    except ValueError:
        yield Finding("fail", f"{path} is not a certificate. {renew}")
        return
    if expiry < datetime.now(UTC):
        yield Finding("fail", f"{path} expired on {expiry:%Y-%m-%d}. {renew}")
    else:
        yield Finding("ok", f"{path}, valid until {expiry:%Y-%m-%d}")


def _shell(ca: Path, environ: Mapping[str, str]) -> Iterator[Finding]:
    """For a guard started by hand. `ctxguard run` sets all of this itself."""
    if not re.search(r"127\.0\.0\.1|localhost", variable(environ, "https_proxy")):
        yield Finding("ok", "HTTPS_PROXY names no local proxy, as suits `install` and `run`")
        return
    for name in CA_VARIABLES:
        bundle = Path(environ.get(name, ""))
        if ca.exists() and bundle.is_file() and ca.read_bytes().strip() in bundle.read_bytes():
            yield Finding("ok", f"{name} holds the CA")
        else:
            yield Finding("note", f"{name} does not hold the CA. Run: export {name}={ca}")
    for entry in exemptions(environ):
        if exempts(entry, MODEL_HOSTS):
            yield Finding("fail", f"NO_PROXY lets {entry} bypass the guard. Take it out.")


def _recognition(setup: Setup) -> Iterator[Finding]:
    """An update can change the signs by which an agent's requests are known."""
    with suppress(Problem), setup.store() as database:  # A bad store is reported under its name.
        for client in CLIENTS:
            if database and client.program:
                db, command = database.connection, client.program.command
                last = lookup.last_row(db, lookup.latest_of_agent(db, command) or "")
                if last and last["client"] != client.name:
                    yield Finding(
                        "note",
                        f"{command}'s latest requests were not recognised. It is shortened at "
                        "its first refusal, but is not paused or cued. Update ctxguard.",
                    )


def _guards(setup: Setup) -> Iterator[Finding]:
    for pid, port in processes.servers(setup.confdir):
        names = ", ".join(processes.Dependants(port).names()) or "nothing"
        yield Finding("note", f"a guard (pid {pid}) is on port {port}, used by {names}")


def _options(setup: Setup) -> Iterator[Finding]:
    configured = options.Options()
    configured.add_option("stream_large_bodies", str | None, None, "")
    try:
        configured.update_known(**setup.mitmproxy_options())
        problems = list(bypasses(configured))
    except (TypeError, ValueError, re.error) as error:
        problems = [f"{error}. Correct it."]
    yield from (Finding("fail", f"in {setup.confdir / 'config.yaml'}: {text}") for text in problems)
    if not problems:
        yield Finding("ok", "no option in its config.yaml bypasses the guard")
