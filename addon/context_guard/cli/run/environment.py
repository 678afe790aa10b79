"""The command's environment, and the way back to the user's own for an agent's shell."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from shlex import quote

from context_guard.cli import system
from context_guard.cli.install.wrappers import STARTED_VARIABLE
from context_guard.cli.run import trust
from context_guard.cli.run.hosts import Host, exemptions, exempts
from context_guard.clients.program import Program

_ZSH_FILES = ".zprofile", ".zshrc", ".zlogin"


def for_any_command(
    environ: Mapping[str, str], url: str, hosts: list[Host], bundle: Path
) -> dict[str, str]:
    proxy = _proxy_variables(environ, url, hosts)
    lower_case = {name.lower(): value for name, value in proxy.items()}
    return proxy | lower_case | trust.trust_variables(environ, bundle)


def for_agent(
    environ: Mapping[str, str], url: str, hosts: list[Host], bundle: Path, agent: Program
) -> dict[str, str]:
    """As few as the agent needs, since whatever it starts without a shell inherits them."""
    needed = {
        name: value
        for name, value in for_any_command(environ, url, hosts, bundle).items()
        if name in ("HTTPS_PROXY", "HTTP_PROXY", *agent.ca_variables)
        or (name.lower().endswith("_proxy") and name in environ)
    }
    if system.WINDOWS:
        return needed
    # The agent's own command lines are no shim, so a wrapper must not skip the program for them.
    needed |= {STARTED_VARIABLE: environ[STARTED_VARIABLE]} if STARTED_VARIABLE in environ else {}
    theirs = {name: value for name, value in environ.items() if name != STARTED_VARIABLE}
    return needed | _shell_hooks(theirs, needed, bundle.parent)


def _proxy_variables(environ: Mapping[str, str], url: str, hosts: list[Host]) -> dict[str, str]:
    kept = [entry for entry in exemptions(environ) if not exempts(entry, hosts)]
    return {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": ",".join(kept)}


def _shell_hooks(environ: Mapping[str, str], ours: dict[str, str], folder: Path) -> dict[str, str]:
    """Files that bash and zsh read at their start, and that undo `ours` for a command line.

    A script keeps them, since it may be a wrapper that is about to start the agent.
    """
    for_bash = folder / "bash_env"
    hooks = {"BASH_ENV": str(for_bash), "ZDOTDIR": str(folder)}
    undo = [
        'if [ -n "${BASH_EXECUTION_STRING-}${ZSH_EXECUTION_STRING-}" ]; then',
        *_restoring(environ, ours | hooks),
        "fi",
    ]
    zsh_home = Path(environ.get("ZDOTDIR") or environ.get("HOME", ""))
    scripts = {
        for_bash: [*undo, _sourcing(environ.get("BASH_ENV", ""))],
        folder / ".zshenv": [
            *undo,
            *_restoring(environ, {"ZDOTDIR": str(folder)}),
            _sourcing(str(zsh_home / ".zshenv")),
        ],
    }
    for path, lines in scripts.items():
        path.write_text("\n".join([*lines, ""]), errors="surrogateescape")
    for name in _ZSH_FILES:  # For an agent that looks for them itself.
        (folder / name).symlink_to(zsh_home / name)
    # A first-level bash with a socket for stdin thinks that rshd ran it, and skips BASH_ENV.
    level = {"SHLVL": "1"} if environ.get("SHLVL", "0") == "0" else {}
    return hooks | level


def _restoring(environ: Mapping[str, str], ours: Mapping[str, str]) -> Iterator[str]:
    """A value that is no longer ours was set on purpose, by a profile or by the agent."""
    for name, value in ours.items():
        undo = f"export {name}={quote(environ[name])}" if name in environ else f"unset {name}"
        yield f'[ "${{{name}-}}" != {quote(value)} ] || {undo}'


def _sourcing(path: str) -> str:
    return f"[ ! -r {quote(path)} ] || . {quote(path)}"
