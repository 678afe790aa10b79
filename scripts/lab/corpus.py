"""Text to fit the estimator on, and text from other sources to judge it on.

Nearly all of it is read from Debian 12 packages, which are downloaded and never installed.
"""

import base64
import gettext
import json
import random
import re
import subprocess
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

Reader = Callable[[Path], str]


def plain(path: Path) -> str:
    return path.read_text("utf-8", errors="ignore")


def minified(path: Path) -> str:
    return json.dumps(json.loads(plain(path)), separators=(",", ":"))


def encoded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def paragraphs(path: Path) -> str:
    found = re.findall(r'<(?:p|div class="para")>(.*?)</(?:p|div)>', plain(path), re.DOTALL)
    return "\n".join(" ".join(re.sub(r"<[^>]*>", "", text).split()) for text in found)


def translations(path: Path) -> str:
    with path.open("rb") as file:
        catalog = gettext.GNUTranslations(file)._catalog  # type: ignore[attr-defined]
    return "\n".join(text for key, text in catalog.items() if key)


@dataclass(frozen=True)
class Source:
    kind: str
    package: str
    pattern: str
    read: Reader = plain

    def text(self, cache: Path, limit: int) -> str:
        """Up to `limit` characters, spread over the source's files."""
        files = sorted(p for p in unpack(self.package, cache).rglob(self.pattern) if p.is_file())
        random.Random(0).shuffle(files)
        share = max(limit // len(files), 6000)
        text = ""
        for file in files:
            text += self.read(file)[:share] + "\n"
            if len(text) >= limit:
                break
        return text[:limit]


def unpack(package: str, cache: Path) -> Path:
    if not (cache / package).exists():
        cache.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", package], cwd=cache, check=True)
        subprocess.run(["dpkg-deb", "-x", next(cache.glob(f"{package}_*")), cache / package])
    return cache / package


HELP_LANGUAGES = "ca cs da de el es fa fi fr he hi hr hu id it ja ko lv nl pl pt_BR ru sr sv uk vi"
GTK_LANGUAGES = HELP_LANGUAGES + " ar bg bn nb ro sk ta th tr zh_CN zh_TW"
MANUAL_LANGUAGES = "bg ca cs da de es fr hr hu it ja ko nb nl pl pt ru sk sr sv tr uk vi"
TUTOR_LANGUAGES = "bg ca cs da de el es fr hr hu it ja ko nl no pl pt ru sk sr sv tr uk vi zh_cn"

FITTING = [
    Source("code", "libpython3.11-stdlib", "*.py"),
    Source("code", "python3-sklearn", "*.py"),
    Source("code", "libc6-dev", "*.h"),
    Source("code", "golang-1.19-src", "*.go"),
    Source("code", "golang-1.19-src", "*.golden"),
    Source("code", "node-lodash", "*.js"),
    Source("code", "node-typescript", "*.ts"),
    Source("code", "libjs-jquery", "*.min.js"),
    Source("code", "librust-regex-dev", "*.rs"),
    Source("code", "cmake-data", "*.cmake"),
    Source("code", "python3-django", "*.html"),
    Source("code", "crowdsec", "*.yaml"),
    Source("prose", "fortunes", "*.u8"),
    Source("prose", "python3.11-doc", "*.rst.txt"),
    Source("prose", "crowdsec", "*.md"),
    Source("prose", "gnome-user-docs", "C/*/*.page", paragraphs),
    Source("JSON", "python3-botocore", "*.json"),
    Source("JSON", "python3-botocore", "*.json", minified),
    Source("JSON", "iso-codes", "iso_*.json"),
    Source("JSON", "python3-vega-datasets", "*.json", minified),
    Source("CSV", "ieee-data", "*.csv"),
    Source("CSV", "python3-statsmodels", "*.csv"),
    Source("base64", "ca-certificates", "*.crt"),
    Source("base64", "python3.11-doc", "*.png", encoded),
    *(Source(x, "gnome-user-docs", f"{x}/*/*.page", paragraphs) for x in HELP_LANGUAGES.split()),
    *(Source(x, "libgtk-3-common", f"{x}/*/*.mo", translations) for x in GTK_LANGUAGES.split()),
    *(Source(x, "coreutils", f"{x}/*/*.mo", translations) for x in MANUAL_LANGUAGES.split()),
    # Software's own vocabulary tokenizes unusually well, so add text about other things.
    *(Source(x, f"fortunes-{x}", "*.u8") for x in ("cs", "de", "es", "it", "pl", "ru")),
    Source("zh", "fortunes-zh", "song100"),
    # The two Chinese scripts share their lead bytes, so telling them apart takes more text.
    *(
        Source(x, package, f"{x}/*/*.mo", translations)
        for x in ("zh_CN", "zh_TW")
        for package in ("coreutils", "libglib2.0-data", "gnupg-l10n", "bash", "dpkg")
    ),
]

HELD_OUT = [
    Source("code", "perl-modules-5.36", "*.pm"),
    Source("code", "libruby3.1", "*.rb"),
    Source("code", "node-express", "*.js"),
    Source("code", "librust-tokio-dev", "*.rs"),
    Source("code", "fail2ban", "*.py"),
    Source("prose", "git-doc", "*.txt"),
    Source("prose", "perl-doc", "perlfaq*.pod"),
    Source("prose", "vim-runtime", "usr_*.txt"),
    Source("prose", "debian-reference-en", "*.html", paragraphs),
    Source("JSON", "node-mdn-data", "*.json"),
    Source("JSON", "node-mdn-data", "*.json", minified),
    Source("JSON", "cmake-data", "*.json"),
    Source("logs", "fail2ban", "*.log"),
    Source("CSV", "python3-sklearn", "*.csv"),
    Source("CSV", "distro-info-data", "*.csv"),
    Source("CSV", "python3-vega-datasets", "*.csv"),
    Source("base64", "gnome-user-docs", "*.png", encoded),
    Source("base64", "perl-doc", "*.gz", encoded),
    *(Source(x, "vim-runtime", f"tutor.{x}.utf-8") for x in TUTOR_LANGUAGES.split()),
    *(
        Source(x, f"debian-reference-{x}", "*.html", paragraphs)
        for x in ("de", "es", "fr", "id", "it", "ja", "pt", "zh-cn", "zh-tw")
    ),
    # The sources above guided the choice of features. These did not.
    Source("code", "tcllib", "*.tcl"),
    Source("code", "libeigen3-dev", "*.h"),
    Source("prose", "debian-policy", "*.rst.txt"),
    Source("JSON", "node-caniuse-db", "features-json/*.json"),
    *(
        Source(x, "debian-handbook", f"{x}-*/*.html", paragraphs)
        for x in ("ar", "de", "es", "fa", "fr", "ja", "nb", "pt", "ru", "zh")
    ),
]


def generated_logs(lines: int = 1500) -> Iterator[str]:
    """Logs in common formats, to fit on: packages ship too few real ones."""
    rng = random.Random(0)
    events = ["request completed", "connection reset by peer", "cache miss", "retrying upload"]
    names = ["worker", "scheduler", "api.users", "db.pool", "auth", "billing-service"]
    formats = [
        "2025-{a:02}-{b:02}T{a:02}:{c:02}:{c:02}.{n}Z INFO [{name}] {event} id={id} took={n}ms",
        '10.{a}.{c}.{b} - - [{b}/Mar/2025:{a:02}:{c:02}:{b:02} +0000] "GET /{name}/{n}" 200 {n}',
        "Mar {b:2} {a:02}:{c:02}:{b:02} node{a} {name}[{n}]: {event} from 172.16.{a}.{c} port {n}",
        '{{"ts":17{n}{n}.{c},"level":"warn","logger":"{name}","msg":"{event}","trace":"{id.hex}"}}',
        "tests/{name}/test_{name}.py::test_case_{n} PASSED [{c:3}%]",
        "-rw-r--r-- 1 root root {n:6} Mar {b:2} {a:02}:{c:02} lib{name}_{a}.{b}.{c}-{a}_amd64.deb",
    ]
    for form in formats:
        yield "\n".join(
            form.format(
                a=rng.randint(1, 12),
                b=rng.randint(1, 28),
                c=rng.randint(0, 59),
                n=rng.randint(100, 9999),
                id=uuid.UUID(int=rng.getrandbits(128)),
                name=rng.choice(names),
                event=rng.choice(events),
            )
            for _ in range(lines)
        )
