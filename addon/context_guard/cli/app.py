"""The commands and their help. Each loads the module that does its work, and no other."""

import os
from pathlib import Path
from typing import Annotated

import typer

from context_guard import __version__
from context_guard.cli import config, line, show, status, system
from context_guard.cli.setup import Problem, Setup, console
from context_guard.settings.errors import SettingsError
from context_guard.settings.places import DEFAULT_CONFDIR

_ENTRY_SCRIPT = Path(__file__).parents[2] / "ctxguard.py"
_WEB_COLUMNS = "tls", "icon", "comment", "path", "method", "status", "size", "time"
_THREAD_HELP = "A thread's id or the end of it, a label, or a folder."
Thread = Annotated[str | None, typer.Argument(help=_THREAD_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
config_app = typer.Typer()
app.add_typer(config_app, name="config")


def run_app() -> None:
    system.write_utf8()
    try:
        app(prog_name="ctxguard")
    except (Problem, SettingsError, OSError) as error:
        raise SystemExit(f"ctxguard: {error}") from None


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ctxguard {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    context: typer.Context,
    confdir: Annotated[
        Path, typer.Option(help="mitmproxy's folder: the CA, ctxguard.yaml and ctxguard.db.")
    ] = DEFAULT_CONFDIR,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Keeps coding agents from dying at the edge of their context window.

    Start with: ctxguard install
    """
    context.obj = Setup(confdir.expanduser().absolute())


@app.command("run", context_settings={"allow_interspersed_args": False})
def _run(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(help="An agent, or any other command.")],
    host: Annotated[
        list[str] | None,
        typer.Option(help="Another model host to guard: a name, name:port or URL. Repeatable."),
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="OPTION=VALUE", help="A mitmproxy option. Repeatable."),
    ] = None,
    label: Annotated[
        str, typer.Option(help="A name for its threads, instead of the folder's.")
    ] = "",
) -> None:
    """Run one command behind a guard of its own.

    Only model hosts are decrypted, and only this command is told to trust the guard.
    """
    from context_guard.cli.run.entry import run

    raise typer.Exit(run(context.obj.confdir, command, host or [], set_ or [], label))


@app.command("install")
def _install(
    context: typer.Context,
    agents: Annotated[
        list[str] | None,
        typer.Argument(help="Commands. By default, every known agent on PATH."),
    ] = None,
) -> None:
    """Guard agents under their own names, in every new terminal."""
    from context_guard.cli.install.commands import install

    print(*install(context.obj.confdir, agents or []), sep="\n")


@app.command("uninstall")
def _uninstall(context: typer.Context) -> None:
    """Undo `install`. The settings and the store are kept."""
    from context_guard.cli.install.commands import uninstall

    print(*uninstall(context.obj.confdir), sep="\n")


@app.command("proxy", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def _proxy(
    context: typer.Context,
    web: Annotated[bool, typer.Option("--web", help="Start mitmweb instead of mitmdump.")] = False,
) -> None:
    """Start a guard on 127.0.0.1:8080. Other arguments go to mitmproxy."""
    from mitmproxy.tools.main import mitmdump, mitmweb

    arguments = ["-s", str(_ENTRY_SCRIPT), "--listen-host", "127.0.0.1"]
    if not any("confdir=" in argument for argument in context.args):
        arguments += ["--set", f"confdir={context.obj.confdir}"]
    if web:
        if "web_columns" not in " ".join([*context.args, *context.obj.mitmproxy_options()]):
            arguments += [f"--set=web_columns={column}" for column in _WEB_COLUMNS]
        mitmweb([*arguments, *context.args])
    else:
        # mitmdump would otherwise print a line for every WebSocket frame.
        mitmdump([*arguments, "--flow-detail", "0", *context.args])


@app.command("status")
def _status(
    context: typer.Context,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh until Ctrl-C.")] = False,
    as_json: Json = False,
) -> None:
    """Show how full each thread of the last 6 hours is."""
    status.show(context.obj, watch=watch, as_json=as_json)


@app.command("line")
def _line(context: typer.Context, thread: Thread = None) -> None:
    """Print one line for a status bar: by default, on the latest thread of this run or folder."""
    line.show(context.obj.confdir, thread)


@app.command("show")
def _show(context: typer.Context, thread: Thread = None, as_json: Json = False) -> None:
    """Show what fills one thread, and what the guard did about it."""
    show.show(context.obj, thread, as_json=as_json)


@app.command("report")
def _report(
    context: typer.Context,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path(
        "ctxguard-report.html"
    ),
    since: Annotated[str, typer.Option(help="A span such as 12h or 7d, or a date.")] = "",
    thread: Annotated[str | None, typer.Option(help=_THREAD_HELP)] = None,
) -> None:
    """Write an HTML page on what filled each thread, and which thresholds would suit."""
    from context_guard.cli.report import page

    text = page.render(context.obj, page.parse_since(since) if since else 0, thread)
    output.write_text(text, "utf-8")
    console.print(f"Wrote {output}", soft_wrap=True)


@app.command("doctor")
def _doctor(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Argument(help="A local model server, to ask for its loaded window.")
    ] = None,
) -> None:
    """Check the CA, settings, store and versions, and say how to mend what is wrong."""
    from context_guard.cli import doctor

    raise typer.Exit(0 if doctor.examine(context.obj, os.environ, url) else 1)


@config_app.callback(invoke_without_command=True)
def _config(context: typer.Context) -> None:
    """Show every setting and window with its source, or change one."""
    if context.invoked_subcommand is None:
        config.show(context.obj)


@config_app.command("set", context_settings={"ignore_unknown_options": True})
def _set(context: typer.Context, name: str, value: str) -> None:
    """Write a setting to the YAML file. A running guard picks it up.

    For example: hard_percent 75, or windows 'gpt-5*=200k', which adds to those already there.
    """
    config.change(context.obj, name, value)


@config_app.command("unset")
def _unset(context: typer.Context, name: str) -> None:
    """Take a setting out of the YAML file."""
    config.change(context.obj, name, None)


@config_app.command("forget")
def _forget(
    context: typer.Context, model: Annotated[str, typer.Argument(help="A name or a glob.")]
) -> None:
    """Forget what was learned about a model's window."""
    config.forget(context.obj, model)
