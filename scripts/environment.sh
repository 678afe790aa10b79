# Sourced by the scripts beside it. `environment EXTRAS` makes the virtual environment if it is
# missing or stale, and puts it first on PATH. PYTHON picks the interpreter and VENV the folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Prints the first of the other arguments that is a Python of which $1 is true. $2 says what that is.
first_python() {
    local candidate
    for candidate in "${@:3}"; do
        if "$candidate" -c "from sys import version_info as v; exit(not ($1))" 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python $2 was not found. Install it, or set PYTHON to it." >&2
    return 1
}

# Prints the path of exactly that version of Python.
python_named() {
    first_python True "$1" "python$1" "$(pyenv root 2>/dev/null)/versions/$1".*/bin/python
}

environment() {
    local venv=${VENV:-$root/.venv} extras=${1:-} python
    local stamp=$venv/installed-${extras:-base}
    if [ ! -x "$venv/bin/pip" ]; then
        # From 3.12 on, pip installs mitmproxy 12.
        python=$(first_python 'v >= (3, 11)' '3.11 or later' ${PYTHON:-python3.13 python3.12 python3 python3.11})
        "$python" -m venv "$venv"
    fi
    local pins=$root/constraints/mitmproxy-12.txt
    "$venv/bin/python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' || pins=${pins/%12.txt/11.txt}
    if ! cat "$root/pyproject.toml" "$pins" | cmp -s - "$stamp"; then
        echo "Installing into $venv ..." >&2
        "$venv/bin/pip" install --quiet --constraint "$pins" --editable "$root${extras:+[$extras]}" >&2
        cat "$root/pyproject.toml" "$pins" >"$stamp"
    fi
    export PATH="$venv/bin:$PATH"
}

# Installs the pinned clients for the rig, and from conda-forge a Node that is new enough for them.
real_clients() {
    local folder=$root/tests/rig/npm
    export PATH="$root/.cache/node/bin:$PATH"
    if ! node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
        hash micromamba || { echo "The clients need Node 22 or later." >&2 && return 1; }
        micromamba create --yes --quiet --prefix "$root/.cache/node" -c conda-forge nodejs=24.16.0 >&2
    fi
    if ! cmp -s "$folder/package-lock.json" "$folder/node_modules/.installed"; then
        (cd "$folder" && npm ci --no-audit --no-fund >&2)
        cp "$folder/package-lock.json" "$folder/node_modules/.installed"
    fi
    local name
    for name in frameworks aider mini vibe; do
        python_client $name
    done
    if [ ! -x "$root/.cache/crush/bin/crush" ] && hash micromamba; then
        micromamba create --yes --quiet --prefix "$root/.cache/crush" -c conda-forge crush=0.46.1 >&2
    fi
}

# Installs constraints/$1.txt in an environment of its own, since it would clash with mitmproxy's.
python_client() {
    local venv=$root/.cache/$1 pins=$root/constraints/$1.txt
    if ! cmp -s "$pins" "$venv/installed"; then
        "$(python_named 3.12)" -m venv "$venv"
        "$venv/bin/pip" install --quiet --no-deps --requirement "$pins" >&2
        cp "$pins" "$venv/installed"
    fi
}

# Installs the real llama-server and Ollama for the rig, from conda-forge.
real_servers() {
    local package
    # Apart, since in one prefix Ollama loads llama.cpp's ggml and crashes.
    for package in 'llama.cpp=9222=cpu*' 'ollama=0.24.0=cpu*'; do
        if [ ! -d "$root/.cache/${package%%=*}/bin" ] && hash micromamba; then
            micromamba create --yes --quiet --prefix "$root/.cache/${package%%=*}" -c conda-forge "$package" >&2
        fi
    done
}

# Runs a module of scripts/lab.
lab() {
    PYTHONPATH="$root/scripts:$root/tests" exec python -m "lab.$1" "${@:2}"
}
