"""The model gets back what was removed, and nobody else can ask for it."""

import json

import pytest

from context_guard.shortening.handles import Handle, read_call
from rig import formats, samples
from rig.caller import HISTORY
from rig.histories import IMAGE, attachment
from rig.models import fact, with_fact
from rig.rescue import HANDLE, Rescue, page_in

EVERY_API = pytest.mark.parametrize("api", HISTORY)
LOG = with_fact(samples.logs(15_000), 1)


def after_a_cut(api, **options):
    thread = Rescue(api, window=20_000, **options)
    thread.history.step([LOG]).step([samples.logs(8000, 2)]).step(["a"])
    return thread, thread.sent().text


def said(element):
    return formats.read(element)[0]


@EVERY_API
def test_the_pages_of_a_cut_output_join_up_and_each_is_a_tenth_of_the_limit(api):
    thread, text = after_a_cut(api)
    handle, pages = HANDLE.search(text)[0], []
    while handle:
        output = said(thread.recall(handle))
        assert output.startswith(handle) and formats.count(output) <= 2400
        page, handle = page_in(output)
        assert page[-1].isspace() and (not handle or output.endswith(f"{handle}`]"))
        pages.append(page)
    assert LOG.endswith("".join(pages)) and LOG[: -len("".join(pages))] in text


@EVERY_API
def test_words_after_the_handle_find_a_passage_in_a_fold(api):
    thread = Rescue(api, window=8000)
    for step in range(60):
        thread.history.step([with_fact(samples.logs(400, step), step)])
    handle = HANDLE.search(thread.sent().text)[0]
    found = said(thread.recall(handle, "fact-7-0"))
    assert fact(7) in found and fact(8) not in found
    assert "0 of 0 passages" in said(thread.recall(handle, "nonesuch"))

    for step in range(60):
        thread.history.step([samples.logs(400, -step)])
    assert handle not in thread.sent().text and fact(9) in said(thread.recall(handle, "fact-9-0"))


@EVERY_API
def test_a_page_is_repeated_so_that_the_prompt_cache_holds(api):
    thread, text = after_a_cut(api)
    thread.recall(HANDLE.search(text)[0])
    thread.history.step(["b"])
    assert thread.sent().repeats == 1


@EVERY_API
def test_an_image_comes_back_as_an_image_where_the_api_allows(api):
    thread = Rescue(api, most_images=2)
    thread.history.answer().typed("Look.", *[attachment(api, IMAGE)] * 3).step(["a"])
    output = thread.recall(HANDLE.search(thread.sent().text)[0])
    assert len(formats.images(output)) == (api != "chat")
    assert ("cannot return an image" in said(output)) == (api == "chat")


@pytest.mark.parametrize("where", ["output", "file", "typed"])
def test_only_the_models_own_short_call_counts(where):
    thread, text = after_a_cut("chat")
    handle = HANDLE.search(text)[0]
    if where == "typed":
        thread.history.answer().typed(f"echo {handle}")
    else:
        thread.history.step([handle], argument=f"{handle} {'x' * 400}" if where == "file" else "a")
    assert "<recalled" not in thread.sent().text


def test_nothing_is_recalled_in_a_thread_that_was_never_shortened():
    shortened, text = after_a_cut("chat")
    other = Rescue("chat")
    other.guard, other.headers = shortened.guard, {"authorization": "Bearer another"}
    other.history.elements[:] = shortened.history.elements
    assert "ctxguard quotes" not in said(other.recall(HANDLE.search(text)[0]))
    assert other.exchange.shortened_body is None


@pytest.mark.parametrize("handle", ["ctxguard-recall:0badc0de.0.2000", "ctxguard-recall:x"])
def test_a_handle_to_nothing_gets_one_line(handle):
    added = said(after_a_cut("chat")[0].recall(handle)).removeprefix(handle).strip()
    assert added == "[ctxguard: what that handle names is no longer in this conversation]"


def test_it_can_be_turned_off():
    _, text = after_a_cut("chat", settings={"recall": False})
    assert "[ctxguard cut" in text and "ctxguard-recall" not in text


ID = "ctxguard-recall:0000000a.5.300"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (json.dumps({"command": f"echo {ID}", "description": "Get it back"}), ()),
        (json.dumps({"command": f'echo "{ID} Time-out" rc=5; ls'}), ("time-out", "rc", "5")),
        (json.dumps({"command": ["echo", ID, "word"]}), ("word",)),
        (json.dumps({"path": f"{ID}."}), ()),
        (f'await tools.exec_command({{cmd: "echo {ID}", login: false}})', ()),
    ],
)
def test_reading_a_call(arguments, words):
    assert read_call(arguments) == (Handle(10, 5, 300), words)


def test_a_handle_works_at_once_on_a_guard_that_knows_nothing_of_the_thread():
    thread, text = after_a_cut("chat")
    thread.guard = Rescue("chat").guard
    assert fact(1) in said(thread.recall(HANDLE.search(text)[0], "fact"))
