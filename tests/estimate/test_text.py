import base64
import json
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mitmproxy import options, optmanager
from pydantic_core import core_schema

from context_guard.estimate.text import text_tokens
from rig import samples
from rig.formats import count

rng = random.Random(1)
ROWS = (f"{n},{rng.random() * 900:.2f},Lisbon,2024-03-{n % 28 + 1:02},true" for n in range(900))
KINDS = {
    "code": Path(optmanager.__file__).read_text("utf-8"),
    "long code": Path(core_schema.__file__).read_text("utf-8"),
    "prose": (Path(__file__).parents[1] / "fixtures" / "prose.txt").read_text("utf-8"),
    "JSON": json.dumps(optmanager.dump_dicts(options.Options())),
    "logs": samples.logs(20_000),
    "CSV": "\n".join(ROWS),
    "base64": base64.b64encode(rng.randbytes(30_000)).decode(),
}
LANGUAGES = {
    "de": "Der Zug nach Hamburg fährt heute später ab, weil die Strecke wegen eines Sturms gesperrt wurde. Reisende werden gebeten, sich am Schalter nach anderen Verbindungen zu erkundigen und ihr Gepäck nicht unbeaufsichtigt zu lassen.",
    "pl": "Pociąg do Krakowa odjedzie dziś później, ponieważ trasa została zamknięta z powodu burzy. Podróżnych prosimy o zgłoszenie się do kasy w sprawie innych połączeń oraz o niepozostawianie bagażu bez opieki.",
    "ru": "Поезд в Казань сегодня отправится позже, потому что путь закрыт из-за сильного ветра. Пассажиров просят обратиться в кассу, чтобы узнать о других рейсах, и не оставлять багаж без присмотра.",
    "ja": "本日の大阪行きの列車は、強風のため線路が閉鎖されており、出発が遅れる見込みです。ほかの列車をご利用になる場合は窓口にお問い合わせください。荷物から目を離さないようお願いします。",
    "zh": "由于大风导致线路封闭，今天开往上海的列车将推迟出发。请旅客到售票处查询其他车次，并注意保管好自己的行李，如有问题请及时联系车站的工作人员。",
}  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_within_a_tenth_of_o200k(kind):
    assert text_tokens(KINDS[kind]) == pytest.approx(count(KINDS[kind]), rel=0.10)


@pytest.mark.parametrize("language", LANGUAGES)
def test_other_languages_within_15_percent(language):
    text = LANGUAGES[language]
    assert text_tokens(text) == pytest.approx(count(text), rel=0.15)


def test_a_long_text_is_sampled_along_its_whole_length():
    text = KINDS["prose"] * 200 + KINDS["base64"] * 5
    assert text_tokens(text) == pytest.approx(count(text), rel=0.10)


def test_the_end_of_a_text_counts_whatever_its_length():
    for length in range(200, 20_000, 37):
        blank, dense = " " * length, KINDS["base64"][: length // 2]
        added = text_tokens(blank[len(dense) :] + dense) - text_tokens(blank)
        assert added == pytest.approx(count(dense), rel=0.5), length


@pytest.mark.parametrize("character", "xA=~ ")
def test_a_run_of_one_character_is_cheap_but_not_free(character):
    assert 0 < text_tokens(character * 80_000) <= 10_000


@given(st.text(st.characters(), min_size=1))
def test_any_text_has_a_plausible_size(text):
    assert 1 <= text_tokens(text) <= 3 * len(text.encode(errors="replace"))
