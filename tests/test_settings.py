import pytest

from context_guard.settings.errors import SettingsError
from context_guard.settings.sources import resolve
from rig import ROOT

CLEAN = "hard_percent: 75\nnotice: false\naction: warn\nwindows:\n  gpt-5*: 200000\n"


@pytest.fixture
def load(tmp_path):
    def load(content=None, options=None, **environ):
        if content is not None:
            raw = content.encode() if isinstance(content, str) else content
            (tmp_path / "ctxguard.yaml").write_bytes(raw)
        return resolve(options or {}, environ, tmp_path)

    return load


def test_defaults(load, tmp_path):
    resolved = load()
    on = dict.fromkeys(("enabled", "notice", "keep_messages", "recall", "mend"), True)
    unset = dict.fromkeys(("soft_tokens", "hard_tokens", "budget"))
    empty = {"windows": {}, "models": {}, "hosts": [], "state": "", "config": ""}
    figures = {"soft_percent": 65, "hard_percent": 69, "repeat_percent": 10, "action": "auto"}
    assert dict(resolved.settings) == on | unset | empty | figures
    assert resolved.state == tmp_path / "ctxguard.db"


def test_an_option_beats_a_variable_which_beats_the_file(load):
    file, variable = "hard_percent: 71", {"CTXGUARD_HARD_PERCENT": "72"}
    assert load(file).settings.hard_percent == 71
    assert load(file, **variable).settings.hard_percent == 72
    resolved = load(file, {"ctxguard_hard_percent": 69}, **variable)
    assert resolved.settings.hard_percent == 69
    assert resolved.origins["hard_percent"] == "option ctxguard_hard_percent"


def test_the_aliases_work_and_yield_to_our_names(load):
    aliases = {"GUARD_ENABLED": "0", "SOFT_PCT": "50", "HARD_PCT": "60"}
    environ = {f"CODEX_AUTH_CONTEXT_BUDGET_{name}": value for name, value in aliases.items()}
    settings = load(**environ, CTXGUARD_HARD_PERCENT="61").settings
    assert (settings.enabled, settings.soft_percent, settings.hard_percent) == (False, 50, 61)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}").encode("utf-16"),
        f"{CLEAN}# \ua0c2\n".encode("utf-16"),  # Its bytes are a no-break space in UTF-8.
        CLEAN.replace("\n", "  # why\n"),
        "---\n" + CLEAN + "soft_percent:\n",
        *(CLEAN.replace("75", form) for form in ("75%", "75 %", "'75'", '"75%"', "75.0", "075")),
        *(
            CLEAN.replace("200000", form)
            for form in ("200k", "200 K", "200,000", "0.2M", "200_000")
        ),
        *(CLEAN.replace("false", form) for form in ("no", "Off", "FALSE", "0")),
        CLEAN.replace("warn", "Warn").replace("gpt", "GPT"),
        CLEAN.replace("gpt-5*: 200000", "- gpt-5*=200k"),
    ],
)
def test_a_file_as_people_save_it(load, saved):
    assert load(saved).settings == load(CLEAN).settings


@pytest.mark.parametrize("content", ["", "\n", "# nothing yet\n", "---\n"])
def test_an_empty_file(load, content):
    assert load().settings == load(content).settings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("hard_precent: 70", "unknown setting 'hard_precent'; did you mean hard_percent?"),
        ("config: other.yaml", "unknown setting 'config'"),
        ("hard_percent: high", "hard_percent: 'high' is not a percentage"),
        ("hard_percent: 0.69", "hard_percent: '0.69' looks like a fraction; write 69"),
        ("hard_percent: nan", "hard_percent: 'nan' is not a percentage"),
        ("hard_percent:70", "with the space"),
        ("action: stop", "action: Input should be 'auto', 'pause', 'compact', 'rescue' or 'warn'"),
        ("enabled: maybe", "enabled: Input should be a valid boolean"),
        ("windows:\n  m: 200.000", "windows: m: '200.000' is not a token count"),
        ("windows: 200k", "windows: '200k' is not MODEL=TOKENS"),
        ("windows:\n\tm: 1", "line 2"),
        ("action: warn\naction: pause", "line 2: action is set twice"),
        ("# é".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, tmp_path, content, message):
    with pytest.raises(SettingsError) as error:
        load(content)
    assert str(error.value).startswith(str(tmp_path / "ctxguard.yaml"))
    assert message in str(error.value)


def test_a_mistyped_variable_or_a_missing_named_file_is_an_error(load):
    with pytest.raises(SettingsError, match="did you mean CTXGUARD_HARD_PERCENT"):
        load(CTXGUARD_HARD_PCT="70")
    with pytest.raises(SettingsError, match=r"nowhere\.yaml: No such file"):
        load(CTXGUARD_CONFIG="nowhere.yaml")


@pytest.mark.parametrize("text", ["a=200,000,b=64k", "a=200k b=64,000", "a = 200000; b = 64k"])
def test_several_windows_in_one_variable(load, text):
    assert load(CTXGUARD_WINDOWS=text).settings.windows == {"a": 200_000, "b": 64_000}


@pytest.mark.parametrize(
    ("soft", "hard", "used"), [(80, 70, (69, 70)), (-5, 3, (0, 10)), (65, 250, (65, 100))]
)
def test_thresholds_are_clamped_with_a_warning(load, soft, hard, used):
    resolved = load(f"soft_percent: {soft}\nhard_percent: {hard}")
    assert (resolved.settings.soft_percent, resolved.settings.hard_percent) == used
    assert resolved.warnings


def test_a_file_in_format_1_opens_whole(load, tmp_path):
    resolved = load((ROOT / "tests/fixtures/settings-1.yaml").read_bytes())
    windows = {"gpt-5*": 200_000, "local": 65_536}
    figures = {"soft_percent": 60, "hard_percent": 72.5, "repeat_percent": 5, "action": "compact"}
    given = figures | {"enabled": True, "windows": windows, "notice": False}
    assert {name: getattr(resolved.settings, name) for name in given} == given
    assert resolved.state == tmp_path / "elsewhere.db"


@pytest.mark.parametrize(
    "source",
    [
        {"content": "models:\n  Claude-*:\n    hard_tokens: 300k\n    action: Warn\n  idle:\n"},
        {"content": "models: {claude-*: {hard_tokens: '300,000', action: warn}}"},
        {"CTXGUARD_MODELS": "claude-*:hard_tokens=300,000, action=warn"},
        {"CTXGUARD_MODELS": "claude-*: hard_tokens=300k; claude-*.action=warn"},
        {"CTXGUARD_MODELS": '{"claude-*": {"hard_tokens": 300000, "action": "warn"}}'},
        {"options": {"ctxguard_models": ["claude-*:hard_tokens=0.3M", "claude-*: {action: warn}"]}},
    ],
)
def test_models_from_every_source(load, source):
    assert load(**source).settings.models == {
        "claude-*": {"hard_tokens": 300_000, "action": "warn"}
    }


def test_a_models_name_may_hold_a_colon_or_a_dot(load):
    settings = load(CTXGUARD_MODELS="qwen2.5:7b:soft_tokens=8k", CTXGUARD_HARD_TOKENS="9k").settings
    own = settings.thresholds_for("qwen2.5:7b")
    assert (own.soft_tokens, own.hard_tokens) == (8000, 9000)


def test_a_budget_may_be_set_for_single_models_and_has_to_leave_room(load):
    settings = load(b"budget: 150k\nmodels: {gpt-*: {budget: none}, a: {budget: 80 000}}").settings
    budgets = [settings.thresholds_for(model).budget for model in ("m", "gpt-5", "a")]
    assert budgets == [150_000, None, 80_000]
    with pytest.raises(SettingsError, match="budget: 150 tokens is too small to work in"):
        load(b"budget: 150")


@pytest.mark.parametrize(
    "text", ["a.lan, b.lan:81", "[a.lan, 'b.lan:81']", "\n- a.lan\n- b.lan:81"]
)
def test_hosts_as_people_list_them(load, text):
    assert load(f"hosts: {text}".encode()).settings.hosts == ["a.lan", "b.lan:81"]
    with pytest.raises(SettingsError, match="'a:b' is not a name, name:port or URL"):
        load(b"hosts: a:b")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("hard_tokens: 70%", "hard_tokens: '70%' is not a token count"),
        ("models:\n  gpt: 300k", "gpt: expected settings under it"),
        ("models:\n  gpt:\n  hard_tokens: 300k", "hard_tokens: expected settings under it"),
        ("models:\n  gpt:\n    hard_token: 300k", "did you mean hard_tokens"),
        ("models:\n  gpt:\n    action: stop", "gpt: action"),
        ("models: hard_tokens=3k", "not MODEL:NAME=VALUE"),
    ],
)
def test_a_bad_threshold_is_named(load, content, said):
    with pytest.raises(SettingsError, match=said):
        load(content)
