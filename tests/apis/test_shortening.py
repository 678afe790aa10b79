"""What `shorten` chooses, as each API carries it out."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from context_guard.core.changes import DROP, UNLINK
from context_guard.core.items import Part
from context_guard.core.limits import size_of
from context_guard.core.model import Kind, Unit
from context_guard.core.shortening import plan
from context_guard.core.shortening.goals import Goal
from context_guard.core.shortening.passes import passes_for
from rig import samples
from rig.caller import HISTORY
from rig.histories import History
from rig.offline import read, rewritten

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


def shortened(history, excess, kind=Kind.COMPACTION, unit=Unit.TOKENS, headroom=0, earlier=()):
    body, request = body_of(history)
    goal = Goal(unit, excess, passes_for(unit), headroom)
    changes = plan(replace(request, kind=kind), goal, dict(earlier)).changes
    return json.loads(rewritten(body, request, changes))[HISTORY[history.api]], request, changes


def fates(request, changes, part):
    names = {UNLINK: "whole", DROP: "dropped"}
    places = (p for item, p in zip(request.items, request.places, strict=True) if item.part is part)
    return [names.get(changes.get(place, UNLINK), "cut") for place in places]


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
@given(st.data(), st.floats(0, 1), st.sampled_from([*Kind][:2]), st.sampled_from([*Unit][:3]))
def test_what_always_holds(api, data, share, kind, unit):
    history = data.draw(histories(api))
    size = sum(size_of(item, unit) for item in body_of(history)[1].items)
    elements, request, changes = shortened(history, int(size * share), kind, unit)
    assert history.complaint(elements) is None, "it is a valid request"
    assert int(size * share) or elements == history.elements, "a request that fits is untouched"
    spared = [Part.USER, Part.ASSISTANT, *[Part.CALL] * (kind is Kind.TURN)]
    assert {fate for part in spared for fate in fates(request, changes, part)} == {"whole"}


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_earlier_reasoning_goes_first_and_only_as_much_as_is_needed(api):
    history = History(api).step([LOG], reasoning=1000).answer(reasoning=1000).typed("Go on.")
    _, request, changes = shortened(history.step([LOG], reasoning=1000), 500)
    assert fates(request, changes, Part.REASONING) == ["dropped", "whole", "whole"]
    assert fates(request, changes, Part.OUTPUT) == ["whole", "whole"]


def test_the_order_to_compact_does_not_make_this_turns_reasoning_old():
    history = History("responses").answer(reasoning=1000).typed("Summarise.")
    assert not shortened(history, 500, Kind.COMPACTION)[2]


@EVERY_API
def test_images_go_before_any_text_and_the_model_is_told(api):
    history = History(api).step([LOG]).step(["a"], images=2)
    elements, request, changes = shortened(history, 10_000, Kind.TURN, Unit.BYTES)
    assert fates(request, changes, Part.IMAGE) == ["dropped", "whole"] and len(changes) == 1
    assert json.dumps(elements).count("[ctxguard removed an image here]") == 1


@EVERY_API
def test_a_limit_on_images_costs_no_text(api):
    history = History(api).step([LOG], images=1)
    _, request, changes = shortened(history, 5, Kind.TURN, Unit.IMAGES)
    assert fates(request, changes, Part.IMAGE) == ["dropped"] and len(changes) == 1


@EVERY_API
@pytest.mark.parametrize("kind", [Kind.TURN, Kind.COMPACTION])
def test_older_outputs_lose_their_middle_and_the_newest_stays(api, kind):
    history = History(api).step([LOG]).step([LOG]).step([LOG])
    elements, request, changes = shortened(history, 14_000, kind)
    assert fates(request, changes, Part.OUTPUT) == ["cut", "cut", "whole"]
    sent = json.dumps(elements)
    assert [sent.count(json.dumps(end)[1:-1]) for end in (LOG[:200], LOG[-200:])] == [3, 3]
    assert sent.count("[ctxguard cut") == 2


@EVERY_API
def test_a_newest_output_that_cannot_stay_is_cut_rather_than_all_else_dropped(api):
    history = History(api).step(["small"]).step([LOG * 5])
    _, request, changes = shortened(history, 30_000)
    assert fates(request, changes, Part.OUTPUT) == ["whole", "cut"]


def test_nothing_harsh_is_done_for_headroom():
    history = History("chat").step([LOG]).step([LOG])
    _, request, changes = shortened(history, 1000, headroom=10**6)
    assert fates(request, changes, Part.OUTPUT) == ["cut", "whole"]


@EVERY_API
def test_a_flattened_history_loses_its_middle(api):
    history = History(api, f"Summarise: {LOG} Thanks.")
    (message,), _, _ = shortened(history, 5000)
    assert all(part in json.dumps(message) for part in ("Summarise:", "[ctxguard cut", "Thanks."))
    assert shortened(history, 5000, Kind.TURN)[0] == history.elements


def test_thinking_goes_only_where_it_follows_a_new_change():
    history = History("messages").step(["a"], reasoning=9).step([LOG], reasoning=9)
    _, request, changes = shortened(history.step(["b"], reasoning=9), 5000, Kind.TURN)
    assert fates(request, changes, Part.REASONING) == ["whole", "whole", "dropped"]

    history.step([LOG], reasoning=9).step(["c"])
    settled = {place: min(keep, 500) for place, keep in changes.items()}
    _, request, later = shortened(history, 3000, Kind.TURN, earlier=settled)
    assert fates(request, later, Part.REASONING) == ["whole", "whole", "dropped", "whole"]
