"""Every row of the policy decides some request."""

import random

import pytest

from context_guard.core import guard, policy, setback
from context_guard.core.model import Habits, Unit
from context_guard.core.thresholds import Action
from rig.rules import AGENT, RECOVERS, SCRIPT, Driver, item

CLIENTS = [
    AGENT,
    RECOVERS | {"compacts_at": 90_000},
    RECOVERS | {"possible": {Action.COMPACT}},
    RECOVERS | {"possible": set()},
    SCRIPT,
    SCRIPT | {"thread": ""},
    {"habits": Habits(recovers_alone=True, summarises_unseen=True)},
    {"habits": Habits(recovers_alone=True, summarises_unseen=True), "possible": {Action.COMPACT}},
    {"habits": Habits(mends=frozenset({Unit.PAGES}))},
    {"habits": Habits(), "possible": {Action.PAUSE, Action.OVERFLOW, Action.RETRY}},
]
ODDITIES = [
    *[{}] * 12,
    {"model": "unheard-of"},
    {"self_managed": True},
    {"may_be_compaction": True},
    {"too_short_to_compact": True},
    {"tools": 300_000},
    {"parent": "r", "may_recall": True},
]


def converse(rng):
    """A short conversation in which the settings, the client and the backend are all random."""
    budget = 50_000 if rng.random() < 0.1 else None
    driver = Driver(
        rng.choice(["auto"] * 3 + ["pause", "compact", "rescue", "warn"]), budget=budget
    )
    client = rng.choice(CLIENTS) | {"attended": rng.random() < 0.5}
    for _ in range(12):
        tokens = rng.choice([60_000, 70_000, 85_000, 130_000])
        typed = rng.choice([0, 0, 5, tokens])
        shape = {"typed": typed, "output": rng.choice([0, tokens - 100]) * (typed < tokens)}
        shape |= {"items": [item("image", 9), item("image", 9)]} if rng.random() < 0.05 else {}
        kind = rng.choice(["turn"] * 3 + ["compaction"])
        verdict = driver.ask(tokens, kind, **client | shape | rng.choice(ODDITIES))
        if verdict.decision.action == "forward" and rng.random() < 0.6:
            driver.accept(verdict, asks_recall=True)
        elif verdict.decision.action == "forward":
            unit = rng.choice([*["tokens"] * 5, "images", "tools", "PDF pages"])
            driver.reject(verdict, unit=unit, certain=rng.random() < 0.9)


def loop(client):
    driver = Driver()
    for _ in range(7):
        driver.compact(9000, **client)
        driver.accept(driver.ask(9000, typed=0, **client), calls=7)
    driver.reject(driver.ask(9000, typed=0, **client))


@pytest.fixture(scope="module")
def fired():
    rows = set()

    def decide(table, case):
        decision = policy.decide(table, case)
        rows.add(next(row for row in table if row[:2] == decision and row[2](case)))
        return decision

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guard, "decide", decide)
        patch.setattr(setback, "decide", decide)
        loop(AGENT), loop(SCRIPT)
        for seed in range(1500):
            converse(random.Random(seed))
    return rows


def test_every_row_fires(fired):
    rows = *policy.ON_REQUEST, *policy.ON_REFUSAL, *policy.ON_SUSPICION
    assert [row[:2] for row in rows if row not in fired] == []
