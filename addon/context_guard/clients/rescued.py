"""Agents that are known only by their command's name, and so only under `ctxguard run`."""

from functools import partial

from context_guard.clients.program import Program

_in_node = partial(Program, hosts=())
_in_go = partial(_in_node, ca_variables=("SSL_CERT_FILE",))
_in_python = partial(_in_node, ca_variables=("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))

RESCUED_PROGRAMS = (
    _in_python(
        "aider",
        "0.86.2",
        config_files=(".aider.conf.yml", "$HOME/.aider.conf.yml", ".env", "$HOME/.env"),
        errands="--list-models, --models, --upgrade, --update",
        url_variables=("*_API_BASE",),
        results_as_text=True,
    ),
    _in_python(
        "mini",
        "2.4.6",
        config_files=("$HOME/.config/mini-swe-agent/.env",),
        url_variables=("*_API_BASE",),
        results_as_text=True,
    ),
    _in_node(
        "cline",
        "3.0.76",
        config_files=("$HOME/.cline/data/settings/*.json",),
        also_runs_as="/node_modules/(?:cline|@cline/cli[^/]*)/(?!node_modules/)",
        errands="-V, auth, config, doctor, mcp, plugin, skill, update, version",
    ),
    _in_go(
        "crush",
        "0.46.1",
        config_files=("crush.json", ".crush.json", "$HOME/.config/crush/crush.json"),
        errands="-v, completion, dirs, help, login, logs, models, projects, stats, "
        "update-providers",
    ),
    _in_node(
        "cn",
        "1.5.47",
        config_files=("$HOME/.continue/config.yaml",),
        also_runs_as="/@continuedev/cli/(?!node_modules/)",
        errands="-v, checks",
    ),
    _in_node(
        "kimi",
        "2.1.0",
        hosts=("api.kimi.com", "api.kimi.ai"),
        config_files=("$KIMI_CODE_HOME/config.toml", "$HOME/.kimi-code/config.toml"),
        also_runs_as="/@moonshot-ai/kimi-code/(?!node_modules/)",
        errands="-V, doctor, export, fork, install-desktop, login, migrate, provider, session, "
        "update, upgrade, vis",
    ),
    _in_python(
        "vibe",
        "3.0.2",
        config_files=(".vibe/config.toml", "$HOME/.vibe/config.toml"),
        errands="-v, --setup",
    ),
)
