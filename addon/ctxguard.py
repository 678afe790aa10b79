"""The script for mitmproxy to load: `mitmdump -s addon/ctxguard.py`."""

try:
    from context_guard.proxy.addon import the_guard
except ModuleNotFoundError as error:
    raise ImportError(
        f"ctxguard needs {error.name}, which this mitmproxy lacks. Start it with scripts/run, "
        "or add what it needs: pipx inject mitmproxy msgspec pydantic PyYAML xxhash zstandard"
    ) from None

addons = [the_guard()]
