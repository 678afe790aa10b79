"""What `shorten` chooses, as each API carries it out."""

import json
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from context_guard.core.items import DROP, Part
from context_guard.core.model import Unit
from context_guard.core.shorten import Goal, Licence, shorten, size_of
from rig import samples
from rig.caller import HISTORY
from rig.histories import History
from rig.offline import read

TEXTS = [
    samples.logs(10),
    samples.logs(700),
    "语言 😀 " * 300 + samples.prose(2000),
    samples.logs(9000),
]
LOG = TEXTS[3]
EVERY_API = pytest.mark.parametrize("api", HISTORY)
MODEL = "claude-opus-5-5"  # It binds its thinking.


def body_of(history):
    model = MODEL if history.api == "messages" else "m"
    return read(history.api, {"model": model, HISTORY[history.api]: history.elements, "n": 1.50})


def shortened(history, excess, licence=Licence.COMPACTION, unit=Unit.TOKENS, headroom=0):
    body, request = body_of(history)
    goal = Goal(unit, excess, licence, headroom)
    changes, _ = shorten(request.items, goal, {}, binds_reasoning=request.binds_reasoning)
    return json.loads(body.changed(changes))[HISTORY[history.api]], request.items, changes


def fates(items, changes, part):
    names = {None: "whole", DROP: "dropped"}
    return [names.get(changes.get(item.key), "cut") for item in items if item.part is part]


@st.composite
def histories(draw, api):
    text, thought = st.sampled_from(TEXTS), st.sampled_from([0, 1000])
    history = History(api, draw(text))
    for _ in range(draw(st.integers(1, 6))):
        if draw(st.integers(0, 3)):
            outputs, images = draw(st.lists(text, min_size=1, max_size=3)), draw(st.integers(0, 2))
            words = draw(st.sampled_from(["", "Looking."]))
            history.step(
                outputs, images=images, reasoning=draw(thought), text=words, argument=draw(text)
            )
        else:
            history.answer(reasoning=draw(thought)).typed(draw(text))
    return history


@EVERY_API
@settings(max_examples=60)
@given(st.data(), st.floats(0, 1), st.sampled_from(Licence), st.sampled_from([*Unit][:3]))
def test_what_always_holds(api, data, share, licence, unit):
    history = data.draw(histories(api))
    body, request = body_of(history)
    size = sum(size_of(item, unit) for item in request.items)
    goal = Goal(unit, int(size * share), licence)
    changes, removed = shorten(request.items, goal, {}, binds_reasoning=request.binds_reasoning)
    sent = body.changed(changes)
    after, again = read(api, sent)
    elements = [after.element(at) for at in range(len(after.counts))]

    assert history.complaint(elements) is None, "it is a valid request"
    left = sum(size_of(item, unit) for item in again.items)
    slack = {Unit.TOKENS: 10, Unit.BYTES: 100, Unit.IMAGES: 0}[unit] * len(changes)
    assert left <= size - removed + slack, "it is as small as was said"
    if removed < goal.excess:
        everything = shorten(request.items, goal._replace(excess=10**9), {})
        assert everything.removed < goal.excess, "it says so only if it cannot fit"
    assert goal.excess or sent == body.data, "a request that fits is untouched"
    assert sent == body_of(history)[0].changed(dict(reversed(changes.items()))), "the same bytes"
    assert sent.endswith(b'], "n": 1.5}')

    rest = iter(body.items)
    for element, count in zip(history.elements, body.counts, strict=True):
        items = list(islice(rest, count))
        orphan = history.reasoning_of.get(element.get("id"))
        if not any(item.key in changes for item in items) and not orphan:
            assert json.dumps(element).encode() in sent, "unchanged items keep their bytes"
    spared = [Part.USER, Part.ASSISTANT, *[Part.CALL] * (licence is not Licence.COMPACTION)]
    assert not [item for item in request.items if item.part in spared and item.key in changes]
    if licence is not Licence.COMPACTION:
        assert "dropped" not in fates(request.items, changes, Part.OUTPUT)


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_earlier_reasoning_goes_first_and_only_as_much_as_is_needed(api):
    history = History(api).step([LOG], reasoning=1000).answer(reasoning=1000).typed("Go on.")
    _, items, changes = shortened(history.step([LOG], reasoning=1000), 500)
    assert fates(items, changes, Part.REASONING) == ["dropped", "whole", "whole"]
    assert len(changes) == 1


def test_the_order_to_compact_does_not_make_this_turns_reasoning_old():
    history = History("responses").answer(reasoning=1000).typed("Summarise.")
    assert not shortened(history, 500, Licence.OLD_REASONING)[2]


@EVERY_API
def test_images_go_before_any_text_and_the_model_is_told(api):
    history = History(api).step([LOG]).step(["a"], images=2)
    elements, items, changes = shortened(history, 10_000, Licence.TURN, Unit.BYTES)
    assert fates(items, changes, Part.IMAGE) == ["dropped", "whole"] and len(changes) == 1
    assert json.dumps(elements).count("[ctxguard removed an image here]") == 1


@EVERY_API
def test_a_limit_on_images_costs_no_text(api):
    history = History(api).step([LOG], images=1)
    _, items, changes = shortened(history, 5, Licence.TURN, Unit.IMAGES)
    assert [item.part for item in items if item.key in changes] == [Part.IMAGE]


@EVERY_API
@pytest.mark.parametrize("licence", [Licence.TURN, Licence.COMPACTION])
def test_older_outputs_lose_their_middle_and_the_newest_stays(api, licence):
    history = History(api).step([LOG]).step([LOG]).step([LOG])
    elements, items, changes = shortened(history, 14_000, licence)
    assert fates(items, changes, Part.OUTPUT) == ["cut", "cut", "whole"]
    sent = json.dumps(elements)
    assert [sent.count(json.dumps(end)[1:-1]) for end in (LOG[:200], LOG[-200:])] == [3, 3]
    assert sent.count("[ctxguard cut") == 2


@EVERY_API
def test_a_newest_output_that_cannot_stay_is_cut_rather_than_all_else_dropped(api):
    history = History(api).step(["small"]).step([LOG * 5])
    _, items, changes = shortened(history, 30_000)
    assert fates(items, changes, Part.OUTPUT) == ["whole", "cut"]


def test_nothing_harsh_is_done_for_headroom():
    history = History("chat").step([LOG]).step([LOG])
    _, items, changes = shortened(history, 1000, headroom=10**6)
    assert [changes.get(item.key) for item in items if item.part is Part.OUTPUT] == [500, None]


@EVERY_API
def test_a_flattened_history_loses_its_middle(api):
    history = History(api, f"Summarise: {LOG} Thanks.")
    (message,), _, _ = shortened(history, 5000)
    assert all(part in json.dumps(message) for part in ("Summarise:", "[ctxguard cut", "Thanks."))
    assert shortened(history, 5000, Licence.TURN)[0] == history.elements


def test_thinking_goes_only_where_it_follows_a_new_change():
    history = History("messages").step(["a"], reasoning=9).step([LOG], reasoning=9)
    _, items, changes = shortened(history.step(["b"], reasoning=9), 5000, Licence.TURN)
    assert fates(items, changes, Part.REASONING) == ["whole", "whole", "dropped"]

    _, request = body_of(history.step([LOG], reasoning=9).step(["c"]))
    settled = {key: min(keep, 500) for key, keep in changes.items()}
    later, _ = shorten(
        request.items, Goal(Unit.TOKENS, 3000, Licence.TURN), settled, binds_reasoning=True
    )
    assert fates(request.items, later, Part.REASONING) == ["whole", "whole", "dropped", "whole"]
