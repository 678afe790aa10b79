"""CA bundles for one run. The system's trust store is read, and never written."""

import ssl
from collections.abc import Mapping
from pathlib import Path

import certifi

from context_guard.clients import PROGRAMS

CA_FILE, KEY_FILE = "mitmproxy-ca-cert.pem", "mitmproxy-ca.pem"
ROOTS_FILE, BUNDLE_FILE = "roots.pem", "bundle.pem"
"""In a run's own folder: what the user trusts already, and that with the guard's CA."""
CA_VARIABLES = tuple(dict.fromkeys(name for one in PROGRAMS.values() for name in one.ca_variables))
_ALSO_IF_SET = "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"


def already_trusted(environ: Mapping[str, str]) -> bytes:
    """The public roots, and any CA that the user has named, such as a company's."""
    named = (environ.get(name) for name in CA_VARIABLES + _ALSO_IF_SET)
    files = {certifi.where(), ssl.get_default_verify_paths().cafile, *named}
    paths = [Path(file) for file in files if file]
    return b"\n".join(path.read_bytes() for path in paths if path.is_file())


def trust_variables(environ: Mapping[str, str], bundle: Path) -> dict[str, str]:
    names = [*CA_VARIABLES, *(name for name in _ALSO_IF_SET if name in environ)]
    return dict.fromkeys(names, str(bundle))
