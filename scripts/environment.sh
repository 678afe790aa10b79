# Sourced by the scripts beside it. `environment EXTRAS` makes the virtual environment if it is
# missing or stale, and puts it first on PATH. PYTHON picks the interpreter and VENV the folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Prints the first of its arguments that is at least Python 3.$1.
first_python() {
    local minor=$1 candidate
    shift
    for candidate in "$@"; do
        if "$candidate" -c "import sys; sys.exit(sys.version_info < (3, $minor))" 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "ctxguard needs Python 3.$minor or later here, and found none. Set PYTHON to one." >&2
    return 1
}

environment() {
    local venv=${VENV:-$root/.venv} extras=${1:-} python
    local stamp=$venv/pyproject-${extras:-base}.toml
    if [ ! -x "$venv/bin/pip" ]; then
        # From 3.12 on, pip installs mitmproxy 12.
        python=$(first_python 11 ${PYTHON:-python3.13 python3.12 python3 python3.11})
        "$python" -m venv "$venv"
    fi
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing into $venv ..." >&2
        "$venv/bin/pip" install --quiet --editable "$root${extras:+[$extras]}" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH="$venv/bin:$PATH"
}

# Installs the pinned Codex, Claude Code and OpenCode for the rig.
real_clients() {
    local folder=$root/tests/rig/npm
    if ! cmp -s "$folder/package.json" "$folder/node_modules/.installed"; then
        (cd "$folder" && npm install --no-package-lock --no-audit --no-fund >&2)
        cp "$folder/package.json" "$folder/node_modules/.installed"
    fi
}

# Runs a module of scripts/lab.
lab() {
    PYTHONPATH="$root/scripts:$root/tests" exec python -m "lab.$1" "${@:2}"
}
