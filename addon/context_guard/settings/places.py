"""Where the settings file and the store are. `ctxguard line` loads this, so it imports little."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

DEFAULT_CONFDIR = Path("~/.mitmproxy")
IN_MEMORY = ":memory:"
OPTION_PREFIX = "ctxguard_"


def mitmproxy_files(confdir: Path) -> list[Path]:
    return [path for path in (confdir / "config.yaml", confdir / "config.yml") if path.is_file()]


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
