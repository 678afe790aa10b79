"""Where the settings file and the store are. `line` and the wrappers load this, so it is light."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

DEFAULT_CONFDIR = Path("~/.mitmproxy")
IN_MEMORY = ":memory:"
OPTION_PREFIX = "ctxguard_"
ENABLED_ALIAS = "CODEX_AUTH_CONTEXT_BUDGET_GUARD_ENABLED"
_FALSE = "false", "f", "no", "n", "off", "0"


def mitmproxy_files(confdir: Path) -> list[Path]:
    return [path for path in (confdir / "config.yaml", confdir / "config.yml") if path.is_file()]


def mitmproxy_texts(confdir: Path) -> dict[str, Any]:
    return {
        key: value for path in mitmproxy_files(confdir) for key, value in read_texts(path).items()
    }


def is_switched_off(environ: Mapping[str, str], confdir: Path) -> bool:
    options = mitmproxy_texts(confdir)
    enabled = _named("enabled", options, environ) or environ.get(ENABLED_ALIAS)
    if not enabled and (config := config_path(options, environ, confdir)).exists():
        enabled = read_texts(config).get("enabled")
    return str(enabled).strip().lower() in _FALSE


def config_path(options: Mapping[str, Any], environ: Mapping[str, str], confdir: Path) -> Path:
    return Path(_named("config", options, environ) or confdir / "ctxguard.yaml").expanduser()


def state_path(
    options: Mapping[str, Any], environ: Mapping[str, str], confdir: Path
) -> Path | None:
    named, folder = _named("state", options, environ), Path()
    if not named and (config := config_path(options, environ, confdir)).exists():
        named, folder = read_texts(config).get("state"), config.parent
    if named == IN_MEMORY:
        return None
    return folder / Path(str(named)).expanduser() if named else confdir / "ctxguard.db"


def read_texts(path: Path) -> dict[str, Any]:
    from context_guard.settings.yaml_text import NOTHING, read_mapping

    return {name: value for name, value in read_mapping(path).items() if value not in NOTHING}


def _named(name: str, options: Mapping[str, Any], environ: Mapping[str, str]) -> Any:
    return options.get(OPTION_PREFIX + name) or environ.get((OPTION_PREFIX + name).upper())
