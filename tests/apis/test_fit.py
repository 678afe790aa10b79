import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from context_guard.apis.responses_fit import fit_history
from context_guard.apis.responses_items import item_tokens
from rig import samples
from rig.caller import tool_step, user

TRIGGER = {"type": "compaction_trigger"}
IMAGE = {"type": "input_image", "image_url": "https://example.com/a.png"}
TEXTS = [samples.logs(tokens) for tokens in (10, 700, 3000, 12_000)]


def reasoning(id, tokens=1000):
    return {"type": "reasoning", "id": id, "encrypted_content": "z" * int(1088 + 6.15 * tokens)}


def size(items):
    return sum(map(item_tokens, items))


@st.composite
def histories(draw):
    text = st.sampled_from(TEXTS)
    items = [{"role": "developer", "content": "Rules."}, user(draw(text))]
    for n in range(draw(st.integers(0, 8))):
        shape = draw(st.sampled_from(["calls", "calls", "calls", "answer", "summary"]))
        if shape == "summary":
            items.append({"type": "compaction", "encrypted_content": "s" * 3000})
            continue
        items.append(reasoning(f"rs_{n}"))
        if shape == "answer":
            items += [{"role": "assistant", "id": f"msg_{n}", "content": "Done."}, user(draw(text))]
            continue
        ids = [f"{n}_{k}" for k in range(draw(st.integers(1, 3)))]
        for id in ids:
            call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "f"}
            items.append(call | {"arguments": json.dumps({"text": draw(text)})})
        for id in ids:
            output = draw(text | st.just([IMAGE, {"type": "input_text", "text": TEXTS[1]}]))
            items.append({"type": "function_call_output", "call_id": id, "output": output})
    return [*items, draw(st.sampled_from([TRIGGER, user("Summarise.")]))]


def ids(items, kind, key="call_id"):
    return [item[key] for item in items if item.get("type") == kind]


@given(histories(), st.floats(0, 1), st.booleans())
def test_what_always_holds(items, share, lossy):
    before, excess = copy.deepcopy(items), int(size(items) * share)
    fit = fit_history(items, excess, lossy=lossy)
    assert items == before

    assert size(fit.items) == size(items) - fit.removed
    assert fit.fits == (fit.removed >= excess)
    if lossy and not fit.fits:
        left = {call_id[0] for call_id in ids(fit.items, "function_call")}
        assert left == {call_id[0] for call_id in ids(items, "function_call")[-1:]}, (
            "but the newest step"
        )

    def protected(history):
        spoken = [i for i in history if i.get("role") or i["type"].startswith("compaction")]
        return [{key: value for key, value in item.items() if key != "id"} for item in spoken]

    assert protected(fit.items) == protected(items)
    assert ids(fit.items, "function_call") == ids(fit.items, "function_call_output")

    last_user = max(at for at, item in enumerate(items[:-1]) if item.get("role") == "user")
    this_turn, kept = ids(items[last_user:], "reasoning", "id"), ids(fit.items, "reasoning", "id")
    for call in (item for item in fit.items if item.get("type") == "function_call"):
        json.loads(call["arguments"])
        its_reasoning = f"rs_{call['call_id'][0]}"
        assert ("id" in call) == (its_reasoning in kept)
        assert its_reasoning in kept or its_reasoning not in this_turn
    if not lossy:
        assert [i for i in fit.items if "output" in i] == [i for i in items if "output" in i]


@given(histories(), st.integers(-1000, 0))
def test_a_request_that_fits_is_untouched(items, excess):
    assert fit_history(items, excess, lossy=True) == (items, 0, True, "")


def test_earlier_reasoning_goes_first_and_only_as_much_as_is_needed():
    first, second = tool_step(TEXTS[3], "a"), tool_step(TEXTS[3], "b")
    items = [user("1"), reasoning("rs_1"), *first, reasoning("rs_2"), *second, user("2"), TRIGGER]
    assert fit_history(items, 500, lossy=True).items == items[:1] + items[2:]


def test_images_go_before_any_text():
    items = [user("1"), *tool_step(TEXTS[3], "a"), *tool_step([IMAGE], "b"), TRIGGER]
    fit = fit_history(items, 1000, lossy=True)
    assert (fit.items[2], fit.losses) == (items[2], "images removed: 1")


def test_older_outputs_lose_their_middle_and_the_newest_stays():
    log = TEXTS[3]
    items = [user("1"), *tool_step(log, "a"), *tool_step(log, "b"), *tool_step(log, "c"), TRIGGER]
    oldest, _, newest = (i["output"] for i in fit_history(items, 20_000, lossy=True).items[2:7:2])
    assert oldest.startswith(log[:200]) and oldest.endswith(log[-200:])
    assert "[ctxguard cut" in oldest
    assert newest == log


def test_a_newest_output_that_cannot_stay_is_cut_rather_than_all_else_dropped():
    items = [user("1"), *tool_step("small", "a"), *tool_step(TEXTS[3] * 5, "b"), TRIGGER]
    fit = fit_history(items, 30_000, lossy=True)
    assert fit.fits and fit.items[:4] == items[:4]
