"""The model gets back what was removed, and nobody else can ask for it."""

import json

import pytest

from context_guard.shortening.handles import Handle, read_call
from rig import formats, refusals, samples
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
        (json.dumps({"command": f"echo {ID} 2>&1"}), ()),
        (f'await tools.exec_command({{cmd: "echo {ID}", login: false}})', ()),
    ],
)
def test_reading_a_call(arguments, words):
    assert read_call(arguments) == (Handle(10, 5, 300), words)


def test_a_handle_works_at_once_on_a_guard_that_knows_nothing_of_the_thread():
    thread, text = after_a_cut("chat")
    thread.guard = Rescue("chat").guard
    assert fact(1) in said(thread.recall(HANDLE.search(text)[0], "fact-1-0"))


@pytest.mark.parametrize(
    ("line", "words"),
    [("alpha beta gamma delta", "Alpha beta gamma delta"), ("Die GRÖSSE ist 7", "Größe")],
)
def test_a_search_ranks_every_passage_in_any_letter_case(line, words):
    lines = [f"alpha beta {n}" for n in range(6000)]
    thread = Rescue("chat", window=20_000)
    thread.history.step(["\n".join([*lines[:5000], line, *lines[5000:]])]).step(["a"])
    page, _ = page_in(said(thread.recall(HANDLE.search(thread.sent().text)[0], words)))
    assert line in page.split("[from line")[1]


def test_one_long_line_in_a_fold_comes_back_in_full_pages():
    thread = Rescue("gemini", window=8000)
    thread.history.step(["x7Qz" * 12_500])
    handle, pages = HANDLE.search(thread.small_steps(60).sent().text)[0], []
    for _ in range(3):
        page, handle = page_in(said(thread.recall(handle)))
        pages.append(formats.count(page))
    assert min(pages) > 300


@pytest.mark.parametrize("edit", ["timestamp", "slide"])
@pytest.mark.parametrize("later_steps", [1, 60])
def test_a_handle_outlives_a_change_to_the_start_of_the_history(edit, later_steps):
    thread = Rescue("chat", window=12_000)
    thread.headers, elements = {"thread-id": "t"}, thread.history.elements
    thread.history.step(["a"]).step([LOG])
    handle = HANDLE.search(thread.small_steps(later_steps).sent().text)[0]
    if edit == "slide":
        del elements[1:3]
    else:
        elements[0]["content"] += " It is noon."
    assert fact(1) in said(thread.recall(handle, "fact-1-0"))


def test_two_threads_that_ask_with_one_handle_get_their_own_text():
    threads = [Rescue("chat", window=8000) for _ in range(2)]
    for step, thread in enumerate(threads):
        thread.guard, thread.headers = threads[0].guard, {"thread-id": str(step)}
        thread.history.step([fact(step)])
        thread.small_steps(60).sent()
    handle = HANDLE.search(threads[0].backend.calls[-1].text)[0]
    found = [said(thread.recall(handle, "fact")) for thread in threads]
    assert [[fact(n) in text for n in (0, 1)] for text in found] == [[True, False], [False, True]]


def test_a_page_that_was_cut_can_be_recalled_in_its_turn():
    thread, text = after_a_cut("chat")
    page, _ = page_in(said(thread.recall(HANDLE.search(text)[0])))
    at = len(thread.history.elements) - 1
    thread.history.step([samples.logs(4000, 3)]).step([samples.logs(3000, 4)]).step(
        [samples.logs(6000, 5)]
    )
    cut = thread.sent().items[at]["content"]
    line = page.splitlines()[len(page.splitlines()) // 2]
    assert line not in cut and line in said(thread.recall(HANDLE.findall(cut)[1]))


def test_once_a_recalled_image_has_been_rejected_the_model_is_told_in_words():
    thread = Rescue("messages", most_images=2)
    thread.history.answer().typed("Look.", *[attachment("messages", IMAGE)] * 3).step(["a"])
    handle = HANDLE.search(thread.sent().text)[0]
    thread.backend.fails = lambda call: formats.images(call.items[-1]) and refusals.invalid("No.")
    assert "cannot return an image" in said(thread.recall(handle))


def test_the_output_of_a_call_that_failed_gets_no_image():
    thread = Rescue("messages", most_images=2)
    thread.history.answer().typed("Look.", *[attachment("messages", IMAGE)] * 3).step(["a"])
    thread.history.step(["No such file."], argument=HANDLE.search(thread.sent().text)[0])
    thread.history.elements[-1]["content"][0]["is_error"] = True
    assert "cannot return an image" in thread.sent().text
    assert [call.overflowed for call in thread.backend.calls if call.error] == [True]
