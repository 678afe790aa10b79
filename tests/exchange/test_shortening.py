"""What an oversized request loses, as a strict backend sees it."""

import base64
import json
import re
from itertools import pairwise

import pytest

from rig import formats, samples
from rig.caller import HISTORY, TOOLS, user
from rig.histories import IMAGE, attachment
from rig.rescue import CUT, FOLD, HANDLE, Rescue

LOG = samples.logs(9000)
EVERY_API = pytest.mark.parametrize("api", HISTORY)
BINDS = "claude-opus-5-5"


def png(side, seed=0):
    return base64.b64encode(samples.noise(side, seed)).decode()


def pdf(api, pages, padding=0):
    return attachment(
        api, base64.b64encode(samples.pdf(pages, padding)).decode(), "application/pdf"
    )


@EVERY_API
def test_a_request_that_fits_is_untouched_and_unchanged_elements_keep_their_bytes(api):
    thread = Rescue(api, window=25_000)
    thread.history.step([LOG]).step([LOG])
    assert thread.sent() and thread.exchange.shortened_body is None
    thread.history.step([LOG])
    call = thread.sent(n=1.5)
    assert all(
        json.dumps(element).encode() in thread.bytes for element in thread.history.elements[-2:]
    )
    assert thread.bytes.endswith(b'"n": 1.5}') and call.text.endswith(LOG)
    assert [call.text.count(end) for end in (LOG[:200], LOG[-200:])] == [3, 3]


def test_a_marker_names_the_lines_that_are_missing():
    thread, lines = Rescue("chat", window=12_000), LOG.splitlines()
    thread.history.step([LOG]).step([LOG[:9000]])
    output = thread.sent().items[2]["content"]
    first, last = map(int, re.search(r"lines (\d+) to (\d+)", output).groups())
    assert [line for line in lines if line not in output] in (
        lines[first - 1 + skip_first : last - skip_last]
        for skip_first in (0, 1)
        for skip_last in (0, 1)
    )


@pytest.mark.parametrize("api", HISTORY)
def test_an_agent_that_sends_results_as_user_text_folds_and_gets_no_handle(api):
    thread = Rescue(api, "mistral-strict", window=6000)
    for n in range(40):
        thread.history.answer(f"Run {n}.").typed(samples.logs(400, n))
    text = thread.sent(tools=[]).text
    assert FOLD in text and "Run 39." in text and not HANDLE.search(text)


@EVERY_API
def test_calls_are_folded_and_never_cut_in_place(api):
    thread = Rescue(api, window=20_000)
    for n in range(9):
        thread.history.step(["Written."], argument=samples.prose(25_000 if n == 8 else 9000, n))
        text = thread.sent().text
        assert "shortened" not in text and CUT not in text and (FOLD in text) == (n > 1)


def test_a_large_newest_step_loses_only_what_it_must():
    thread = Rescue("messages", window=200_000)
    thread.history.step(["a"]).step([samples.logs(17_350, n) for n in range(12)])
    call = thread.sent()
    assert call.text.count(CUT) <= 2 and call.tokens > 185_000 and FOLD not in call.text


def test_the_first_message_goes_last_and_the_newest_typed_one_never():
    thread = Rescue("messages", first=f"Start. {LOG} End.", window=6000)
    assert thread.send().overflowed
    thread.history.answer().typed("What does it say?")
    text = thread.sent().text
    assert all(part in text for part in ("Start.", CUT, "End.", "What does it say?"))


@EVERY_API
def test_a_flattened_history_loses_its_middle(api):
    order = "You are performing a CONTEXT CHECKPOINT COMPACTION"
    text = Rescue(api, first=f"{order} {LOG} Thanks.", window=6000).sent().text
    assert all(part in text for part in (order, CUT, "Thanks."))


def test_a_chain_that_is_never_resent_gives_up_before_its_outputs_are_cut_to_nothing():
    thread, parent = Rescue("responses", window=12_000), {}
    for _ in range(4):
        thread.history.elements[:] = [user("Go.")]
        thread.history.step([LOG])
        if (call := thread.send(**parent)).error:
            break
        assert not HANDLE.search(call.text) or not parent
        assert formats.read(call.items[-1])[1] > 1800
        parent = {"previous_response_id": thread.exchange._thread.last_reply}
    assert call.overflowed


class TestOtherLimits:
    @EVERY_API
    @pytest.mark.parametrize("limits", [{"image_bytes": 20_000}, {"pixels": 70}])
    def test_one_image_goes_and_no_other(self, api, limits):
        thread, large = Rescue(api, limits=limits), attachment(api, png(90))
        thread.history.step([LOG], images=1).step(["a"], attached=[large]).step(["b"], images=1)
        call = thread.sent()
        assert [*map(formats.data_of, formats.images(call.items))] == [IMAGE] * 2
        assert LOG in call.text and "removed an image here]" in call.text

    @EVERY_API
    def test_one_pdf_goes_and_no_other(self, api):
        thread = Rescue(api, limits={"pages": 100})
        thread.history.answer().typed("Read.", pdf(api, 3), pdf(api, 120)).answer().typed("Well?")
        assert formats.files(thread.sent().items) == [pdf(api, 3)]

    @EVERY_API
    def test_four_pdfs_go_as_far_as_they_must_and_the_step_stays(self, api):
        thread = Rescue(api, most_bytes=350_000)
        thread.history.step(["Read."], attached=[pdf(api, 1, 100_000 + n) for n in range(4)])
        call = thread.sent()
        assert len(call.items) == 3 and 1 <= len(formats.files(call.items)) <= 2

    @EVERY_API
    def test_of_three_new_images_and_a_limit_of_two_one_goes(self, api):
        thread = Rescue(api, most_images=2)
        thread.history.answer().typed("Look.", *(attachment(api, png(20, n)) for n in range(3)))
        assert len(formats.images(thread.sent().items)) == 2

    @EVERY_API
    def test_one_string_is_cut(self, api):
        thread = Rescue(api, limits={"string": 30_000})
        thread.history.step([LOG], argument='"x" ' * 9000, reasoning=9).step([LOG * 2])
        text = thread.sent().text
        assert text.count(CUT) == 2 and LOG in text

    @EVERY_API
    def test_too_many_items_are_folded_and_nothing_is_cut(self, api):
        thread = Rescue(api, limits={"items": 40})
        thread.small_steps(50)
        thread.history.step([LOG]).step(["a"])
        call = thread.sent()
        assert len(call.items) > 20 and FOLD in call.text and LOG in call.text

    def test_a_request_above_a_minutes_tokens_is_shortened_for_that_thread_alone(self):
        thread = Rescue("chat", "gpt-4o", limits={"per_minute": 20_000})
        for _ in range(6):
            thread.history.step([LOG])
            thread.sent()
        assert thread.backend.rejections == 2, "it is met once, and tested once"
        assert thread.exchange.verdict.window.tokens == 128_000

    @pytest.mark.parametrize(
        ("api", "key"), [("chat", "max_tokens"), ("responses", "max_output_tokens")]
    )
    @pytest.mark.parametrize("asked", [30_000, 15_000])
    def test_the_output_limit_is_lowered_before_any_input_is_lost(self, api, key, asked):
        thread = Rescue(api, window=30_000, counts_output=True)
        thread.history.step([LOG]).step([LOG])
        call = thread.sent(**{key: asked})
        assert call.items == thread.history.elements and 10_000 < call.body[key] < 12_000
        thread.history.step([LOG]).step([LOG])
        assert thread.sent(**{key: asked}).body[key] >= 3000

    def test_if_a_lower_output_limit_does_not_help_the_first_error_passes(self):
        thread = Rescue("chat", first=samples.prose(29_000), window=30_000, counts_output=True)
        thread.backend.scale = 1.01
        assert "30000 in the completion" in thread.send(max_tokens=30_000).error["message"]

    def test_too_many_tools_are_named_by_their_servers(self):
        thread = Rescue("chat", limits={"tools": 5})
        thread.headers = {"x-opencode-session-id": "s"}
        names = [*(f"mcp__jira__{n}" for n in range(6)), "mcp__docs__a"]
        thread.send(tools=[*TOOLS, *({"name": name} for name in names)])
        message = thread.answer.body["error"]["message"]
        assert "more tools than" in message and "jira (6 tools), the MCP server docs" in message
        assert len(thread.backend.calls) == 1


class TestEditsThatProvidersAccept:
    def test_dropping_the_oldest_thinking_leaves_the_rest(self):
        thread = Rescue("messages", BINDS, window=12_000)
        thread.history.answer(reasoning=12_000).typed("Go on.").step(["a"], reasoning=9)
        kinds = [m["content"][0]["type"] for m in thread.sent().items if m["role"] == "assistant"]
        assert kinds == ["text", "thinking"] and thread.backend.rejections == 1

    def test_thinking_goes_only_where_it_follows_a_new_change(self):
        thread = Rescue("messages", BINDS, window=12_000)
        thread.history.step(["a"], reasoning=9).step([LOG], reasoning=9).step(
            [LOG[:9000]], reasoning=9
        )
        thread.sent()
        thread.history.step(["c"], reasoning=9)
        kinds = [m["content"][0]["type"] for m in thread.sent().items if m["role"] == "assistant"]
        assert kinds == ["thinking", "thinking", "tool_use", "thinking"]

    def test_a_turn_in_manual_mode_keeps_the_step_that_has_its_thinking(self):
        thread = Rescue("messages", "claude-opus-4-5", window=8000)
        thread.history.step(["a"], reasoning=9).elements[1]["content"][0]["signature"] = "sealed"
        thread.small_steps(40)
        call = thread.sent(thinking={"type": "enabled"})
        assert FOLD in call.text and call.items[1] == thread.history.elements[1]

    @pytest.mark.parametrize("kind", ["web_search_call", "mcp_call", "local_shell_call"])
    def test_a_call_that_needs_its_id_keeps_its_reasoning(self, kind):
        thread = Rescue("responses", window=12_000)
        elements = thread.history.answer(reasoning=3000).elements
        elements.insert(2, {"type": kind, "id": "own_1"})
        thread.history.reasoning_of["own_1"] = elements[1]["id"]
        thread.history.typed("Go on.").step([LOG]).step([LOG[:2000]])
        assert thread.sent().items[1:4] == elements[1:4]

    @pytest.mark.parametrize("field", ["thinking_blocks", "reasoning_opaque", "reasoning_details"])
    def test_claudes_signed_reasoning_over_chat_does_not_outlive_an_earlier_cut(self, field):
        thread = Rescue("chat", "anthropic/claude-opus-5.5", window=12_000)
        for output in LOG, LOG[:9000]:
            thread.history.step([output]).elements[-2][field] = [{"signature": "s"}]
        assert [field in message for message in thread.sent().items[1::2]] == [True, False]

    @pytest.mark.parametrize("wall", range(1500, 9000, 350))
    def test_a_fold_leaves_no_citation_late_result_or_system_message_astray(self, wall):
        thread = Rescue("messages", window=wall)
        elements = thread.history.elements
        for n in range(8):
            elements.append({"role": "system", "content": f"Reminder {n}."})
            thread.history.step([samples.logs(300, n)]).elements[-2]["content"].insert(
                0, {"type": "server_tool_use", "id": f"srv_{n}", "name": "web_search", "input": {}}
            )
            found = {"type": "web_search_tool_result", "tool_use_id": f"srv_{n}"}
            cited = {"type": "text", "text": samples.prose(800, n), "citations": [{"url": "u0"}]}
            elements.append(
                {"role": "assistant", "content": [found | {"content": [{"url": f"u{n}"}]}, cited]}
            )
            thread.history.typed(f"Question {n}.")
        thread.small_steps(3)
        text = thread.sent().text
        assert FOLD in text and "Reminder 7." in text

    def test_a_step_that_loads_tools_is_not_folded(self):
        thread = Rescue("messages", window=6000)
        loaded = {"type": "tool_reference", "tool_name": "deploy"}
        thread.small_steps(2)
        thread.history.step(["Found."], attached=[loaded])
        step = thread.history.elements[-2:]
        thread.small_steps(40)
        assert thread.sent().items[1:3] == step

    def test_a_gemini_image_takes_its_reference_along_and_leaves_no_text_after_a_response(self):
        thread, named = Rescue("gemini", most_images=1), attachment("gemini", png(20))
        named["inlineData"]["displayName"] = "a.png"
        last = thread.history.step(["a"], attached=[named]).elements[-1]["parts"]
        last[0]["functionResponse"]["response"]["image"] = {"$ref": "a.png"}
        last += [attachment("gemini", png(side)) for side in (30, 10)]
        call = thread.sent()
        assert call.text.count("removed an image") == 2 and len(formats.images(call.items)) == 1

    def test_a_gemini_image_with_a_signature_stays(self):
        thread = Rescue("gemini", most_images=1)
        drawn = attachment("gemini", png(20)) | {"thoughtSignature": "c2ln"}
        thread.history.answer().elements[-1]["parts"].append(drawn)
        thread.history.typed("Like this.", attachment("gemini", png(30)))
        assert formats.images(thread.sent().items) == [drawn]


def test_the_prompt_cache_breaks_seldom():
    thread = Rescue("chat", window=20_000)
    for _ in range(150):
        thread.small_steps(1)
        thread.sent()
    accepted = [call.items for call in thread.backend.calls if not call.error]
    assert 3 <= sum(now[: len(before)] != before for before, now in pairwise(accepted)) <= 10


@pytest.mark.parametrize("limit", [{"most_bytes": 20_000}, {"window": 10_000}])
def test_a_second_try_cuts_the_newest_output_further_and_does_not_fold_it(limit):
    thread = Rescue("responses", **limit)
    thread.history.step([samples.logs(15_000)])
    assert 5000 < thread.sent().tokens < 10_000 and thread.backend.rejections == 2
