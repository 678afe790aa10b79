import json
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import astuple, replace

import pytest

from context_guard.core.thread import Thread
from context_guard.core.windows import Basis, Scope
from context_guard.store.background import Store
from context_guard.store.database import KEEP_SECONDS, VERSION, Database
from context_guard.store.thread_state import Snapshot
from rig import ROOT, samples
from rig.caller import Caller
from rig.proxy import BIN, Proxy, wait_for
from rig.rescue import Rescue
from rig.rules import SCRIPT, Driver, item

FORMAT_1 = ROOT / "tests/fixtures/store-1.sql"
WRITTEN_BY_RELEASE_1 = ROOT / "tests/fixtures/store-1.db"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "guard").mkdir()
    return tmp_path / "guard" / "ctxguard.db"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def still_guards(proxy):
    caller = Caller(proxy.url)
    caller.say("say 7500")
    return caller.say("next").action == "pause"


def store_warnings(proxy):
    return [line for line in proxy.warnings if "ctxguard.db" in line]


def limits_of(thread):
    return [limit[:2] for own in thread.lessons.values() for limit in own.limits + own.pending]


def test_a_file_in_format_1_opens_whole(path):
    run_sql(path, FORMAT_1.read_text())
    with Database(path) as database:
        ledger, (thread,), windows = database.ledger(0), database.threads(0), database.windows()
    assert [(e.action, e.outcome) for e in ledger] == [
        ("forward", "ok"),
        ("pause", "held"),
        ("compact", "overflow"),
    ]
    assert (ledger[0].by_kind.total, ledger[0].output_tokens) == (ledger[0].tokens, 7506)
    assert (
        thread.meter.anchor.usage.output,
        thread.progress.cues,
        thread.progress.last_stop_percent,
    ) == (
        7506,
        1,
        100,
    )
    assert windows[Scope("127.0.0.1:9000", "gpt-5.5"), (Basis.STATED, "")].tokens == 5000


def released_file(path):
    """As the first release wrote it, but for its times, which would have expired."""
    shutil.copy(WRITTEN_BY_RELEASE_1, path)
    tables = "ledger", "threads", "windows"
    shift = f"{time.time()} - (SELECT max(at) FROM windows)"
    run_sql(path, "".join(f"UPDATE {table} SET at = at + {shift};" for table in tables))
    with closing(sqlite3.connect(path)) as database:
        return [database.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


@pytest.mark.parametrize("read_only", [True, False])
def test_a_file_that_the_first_release_wrote_opens_whole(path, read_only):
    old_ledger, old_threads, old_windows = released_file(path)
    before = path.read_bytes()
    with Database(path, read_only=read_only) as database:
        ledger, threads, windows = database.ledger(0), database.threads(0), database.windows()
    assert (path.read_bytes() == before) == read_only
    assert [entry[:22] for entry in ledger] == old_ledger and len(ledger) == 4
    assert {(*scope[:3], *slot, *fact) for (scope, slot), fact in windows.items()} == {*old_windows}
    assert {scope.account for scope, _ in windows} == {""} and len(windows) == 4

    for thread, (host, id, at, state) in zip(threads, old_threads, strict=True):
        old = json.loads(state)
        meter = json.loads(json.dumps(astuple(thread.meter)[:5]))
        meter[2] = meter[2] and [meter[2][0][:2], meter[2][1]]
        assert (thread.host, thread.id, thread.seen_at, thread.model) == (
            host,
            id,
            at,
            old["model"],
        )
        assert (meter, thread.progress.last_stop_percent) == (
            [*old["meter"].values()][:5],
            old["policy"]["mark"],
        )
    paused, refused = threads
    assert (paused.progress.phase, limits_of(paused)) == ("answered", [])
    assert limits_of(refused) == [
        ("tokens", json.loads(old_threads[1][3])["meter"]["rejected"] - 1)
    ]


def test_a_file_in_format_2_opens_whole(path):
    run_sql(path, (ROOT / "tests/fixtures/store-2.sql").read_text())
    with Database(path) as database:
        (_, refused), (thread,), windows = (
            database.ledger(0),
            database.threads(0),
            database.windows(),
        )
        assert database.salt(b"").hex().startswith("d57c28de")
    assert (refused.reason, refused.hard_tokens) == ("the backend refused the turn", None)
    assert (limits_of(thread), thread.labels.folder) == ([("tokens", 11_859)], "")
    assert sorted(fact.tokens for fact in windows.values()) == [48, 11_860]


@pytest.mark.parametrize(
    ("format", "id", "limit"),
    [(3, "cut", 20_000), (4, "stated", 20_000), (4, "inferred", 22_494), (5, "stated", 19_498)],
)
def test_a_shortened_thread_of_each_format_keeps_its_figures_and_its_limit(path, format, id, limit):
    run_sql(path, (ROOT / f"tests/fixtures/store-{format}.sql").read_text())
    with Database(path) as database:
        (thread,) = (thread for thread in database.threads(0) if thread.id == id)
        rows = [row for row in database.ledger(0) if row.thread == id]
    assert [row.outcome for row in rows[-2:]] == ["overflow", "ok"]
    assert thread.meter.anchor.usage.input == rows[-1].input_tokens and thread.by_tool.outputs
    assert thread.was_shortened and limits_of(thread) == [("tokens", limit)]

    program = Rescue("chat", thread.model, window=20_000)
    program.guard.now = rows[-1].at + 1
    program.guard.runtime.guard.threads.adopt(replace(thread, host="h"))
    program.headers = {"thread-id": id}
    program.history.step([samples.logs(30_000)]).step(["a"])
    assert "[ctxguard cut" in program.sent().text
    assert [call.overflowed for call in program.backend.calls] == [True, False], "one test"


def test_the_commands_read_that_file_before_any_guard_has(path):
    released_file(path)
    before, command = path.read_bytes(), [BIN / "ctxguard", "--confdir", path.parent]
    gauges = json.loads(subprocess.check_output([*command, "status", "--json"]))
    assert [gauge["thread"] for gauge in gauges] == ["refused", "paused"]
    assert re.search(rb"local +32,768 +catalog", subprocess.check_output([*command, "config"]))
    assert path.read_bytes() == before


def test_a_thread_comes_back_as_it_was_stored(path):
    driver = Driver()
    request = SCRIPT | {"thread": "", "typed": 0, "output": 110_000}
    driver.refused(
        120_000,
        limit=100_000,
        items=(items := [item("call", 9, "c"), item("output", 120_000, "c")]),
        **request,
    )
    thread = driver.guard.thread_of(driver.accept(driver.ask(0, items=items, **request)))
    with Database(path) as database:
        database.write((), [Snapshot.of(thread)], {})
        assert database.threads(0) == [thread] and limits_of(thread)


def test_a_thread_is_written_as_it_was_when_it_was_saved(path):
    thread, store = Thread("h", "t", time.time(), "before"), Store(path, b"salt")
    store.wait_until_loaded()
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        store.save([], [Thread("h", "first", time.time())], {})
        store.save([], [thread], {})
        thread.model = "after"
    store.close()
    with Database(path) as database:
        assert {stored.id: stored.model for stored in database.threads(0)}["t"] == "before"


def test_a_file_deleted_under_a_guard_gives_a_warning_and_a_new_one(guard, path):
    proxy = guard()
    Caller(proxy.url).say("hi")
    for file in path.parent.glob("ctxguard.db*"):
        file.unlink()
    wait_for(lambda: store_warnings(proxy))
    caller = Caller(proxy.url)
    caller.say("hi")
    assert proxy.ledger()[-1].thread == caller.thread and len(store_warnings(proxy)) == 1


def test_an_account_is_known_again_after_a_restart(guard, backend):
    backend.window, backend.overflow = 5000, "llama.cpp"

    def window(proxy, key, text="hi"):
        caller = Caller(proxy.url)
        caller.headers["x-api-key"] = key
        return caller.say(text).headers["x-ctxguard-window"]

    window(first := guard(), "a", "word " * 6000)
    first.stop()
    second = guard()
    assert [window(second, key) for key in "ab"] == ["5000", "272000"]


def test_rows_expire_after_30_days(path):
    run_sql(path, FORMAT_1.read_text())
    with Database(path) as database:
        written = database.ledger(0)[0].at
        database.expire(written + KEEP_SECONDS - 60)
        assert len(database.ledger(0)) == 3
        database.expire(written + KEEP_SECONDS + 60)
        assert not (database.ledger(0) or database.threads(0) or database.windows())


def test_the_file_is_in_wal_mode_with_a_version(guard, path):
    Caller(guard().url).say("hi")
    with closing(sqlite3.connect(path)) as database:
        found = database.execute("SELECT * FROM pragma_journal_mode, pragma_user_version")
        assert found.fetchone() == ("wal", VERSION)


def test_memory_keeps_nothing(guard, path):
    assert still_guards(guard(state=":memory:", windows="*=10k"))
    assert not path.exists()


def damage(path):
    run_sql(path, FORMAT_1.read_text())
    path.write_bytes(path.read_bytes()[:4096] + b"\xff" * (path.stat().st_size - 4096))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"my notes\n" * 500), "not a database"),
        (damage, "(corrupt|malformed)"),
        (lambda path: run_sql(path, FORMAT_1.read_text() + "PRAGMA user_version = 99;"), "newer"),
        (lambda path: run_sql(path, "CREATE TABLE recipes (name)"), "another program"),
    ],
)
def test_an_unusable_file_gives_one_warning_and_is_never_overwritten(guard, path, spoil, cause):
    spoil(path)
    before = path.read_bytes()
    proxy = guard(windows="*=10k")
    assert still_guards(proxy)
    proxy.stop()
    (warning,) = store_warnings(proxy)
    assert re.search(cause, warning)
    assert path.read_bytes() == before


def test_a_locked_file_stalls_nothing_and_is_caught_up_with_later(guard, path):
    proxy = guard(windows="*=10k")
    Caller(proxy.url).say("hi")
    with closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert still_guards(proxy)
        wait_for(lambda: store_warnings(proxy))
        assert still_guards(proxy)
    assert len(proxy.ledger()) == 5
    (warning,) = store_warnings(proxy)
    assert "locked" in warning


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_gives_one_warning(guard, path):
    import resource

    proxy = guard(windows="*=10k")
    Caller(proxy.url).say("hi")
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert still_guards(proxy)
    wait_for(lambda: store_warnings(proxy))
    assert still_guards(proxy)
    proxy.stop()
    assert len(store_warnings(proxy)) == 1
    with Database(path) as database:
        database.check()


def test_two_proxies_share_the_file(start, backend, tmp_path, path):
    backend.window, backend.overflow = 5000, "llama.cpp"
    first, second = (start(Proxy(tmp_path / name, backend.url, state=path)) for name in "ab")
    Caller(first.url).say("word " * 6000)
    probes = []

    def has_learned():
        probes.append(Caller(second.url).say("hi"))
        return probes[-1].headers["x-ctxguard-window"] == "5000"

    wait_for(has_learned)
    first.stop(), second.stop()
    with Database(path) as database:
        assert len(database.ledger(0)) == 1 + len(probes)
    assert not store_warnings(first) + store_warnings(second)


KILL_IN_A_WRITE = """
import os
from context_guard.store.database import Database

write = Database.write

def dying(self, entries, threads, windows):
    def rows():
        yield from [*entries] * 50_000  # Enough to spill out of the cache and into the file.
        os.kill(os.getpid(), 9)
    write(self, rows(), threads, windows)

Database.write = dying
"""


def test_kill_9_in_the_middle_of_a_write_leaves_the_store_intact(guard, path, tmp_path):
    proxy = guard(windows="*=10k")
    caller = Caller(proxy.url)
    caller.say("say 7500")
    proxy.stop()

    (tmp_path / "kill.py").write_text(KILL_IN_A_WRITE)
    doomed = guard("-s", tmp_path / "kill.py")
    Caller(doomed.url).say("hi")
    assert doomed.process.wait(60) == -signal.SIGKILL
    assert path.with_name("ctxguard.db-wal").stat().st_size > 100_000

    proxy = guard(windows="*=10k")
    caller.url = f"{proxy.url}/v1/responses"
    assert caller.say("next").action == "pause"
    assert (len(proxy.ledger()), store_warnings(proxy)) == (2, [])
