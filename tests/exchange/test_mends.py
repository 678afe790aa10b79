"""A history with one bad item is mended, and nothing else is ever tried on."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from context_guard.apis.base import Head
from context_guard.apis.bodies import Bodies
from context_guard.core.mends import OF_STRUCTURE, Defect, Mend
from context_guard.display import story
from context_guard.exchange.exchange import Original, Redirect, Replaceable
from context_guard.shortening.mending import Mender
from rig import bedrock, formats, wedges
from rig.caller import HISTORY, TOOLS, codex_metadata
from rig.histories import IMAGE, History, attachment
from rig.offline import Offline, read
from rig.wedges import EVERY_API, FOREIGN

CLAUDE_CODE = {"x-claude-code-session-id": "s", "x-claude-code-request-class": "main"}
CONVERSE = "/model/m/converse"
CASES = [
    *(
        (api, breaks)
        for api in EVERY_API
        for breaks in (
            *(wedges.no_result, wedges.no_call, wedges.broken_arguments, wedges.half_a_character),
            *(wedges.foreign_reasoning, wedges.no_reasoning),
            *(wedges.broken_image, wedges.mistyped_image, wedges.bitmap),
        )
    ),
    *((api, wedges.blank_text) for api in EVERY_API[1:]),
    ("messages", wedges.repeated_id),
    ("messages", wedges.odd_id),
    ("responses", wedges.odd_id),
]


class Session:
    """A thread under `rescue`, and a backend that rejects whatever `judge` complains of."""

    def __init__(self, history, error=None, headers=None, **settings):
        self.history, self.guard = history, Offline(**{"action": "rescue"} | settings)
        self.error, self.headers, self.fields, self.upstream = error, headers or {}, {}, []
        self.entries = []
        self.guard.runtime.on_entry = self.entries.append

    def judge(self, items):
        return wedges.complaint(self.history.api, items, self.history.model)

    def send(self):
        """The status and the body that reach the client."""
        api = self.history.api
        body = {"model": self.history.model, "tools": TOOLS, HISTORY[api]: self.history.elements}
        while True:
            exchange = self.guard.ask(api, body | self.fields, self.headers)
            sent = json.loads(exchange.shortened_body or json.dumps(body))[HISTORY[api]]
            self.upstream.append(sent)
            status, reply = 200, {"choices": [{"message": {"content": "OK"}}]}
            reply |= {"content": [{"type": "text", "text": "OK"}], "output": []}
            reply |= {"usage": {"input_tokens": 90, "prompt_tokens": 90}}
            reply |= {"usageMetadata": {"promptTokenCount": 90}}
            if complaint := self.judge(sent):
                status, reply = self.error or (400, {"error": {"message": complaint}})
            answer = exchange.on_body(status, raw := json.dumps(reply).encode(), Replaceable.STATUS)
            if not isinstance(answer, Redirect):
                return tuple(answer) if isinstance(answer, Original) else (status, raw)

    def requests_until(self, status):
        before = len(self.upstream)
        assert self.send()[0] == status
        return len(self.upstream) - before

    def goes_on(self):
        """The wedge is mended, and the next turn meets no error, after a restart too."""
        assert 2 <= self.requests_until(200) <= 4
        self.history.answer().typed("And now?")
        assert self.requests_until(200) == 1
        self.guard.restart()
        assert self.requests_until(200) == 1


def said(elements):
    """What the user typed and the model answered, in order."""
    text = json.dumps(elements)
    words = "Do the task.", "First I read.", "All read.", "Go on."
    return sorted((text.index(one), one) for one in words if one in text)


@pytest.mark.parametrize(("api", "breaks"), CASES)
def test_each_defect_is_mended_in_one_resend_and_told(api, breaks):
    session = Session(wedges.wedged(api, breaks))
    session.goes_on()
    rejected, mended = map(story.event, session.entries[:2])
    complaint = session.judge(session.upstream[0])
    assert [one for _, one in said(session.upstream[1])] == [
        one for _, one in said(session.upstream[0])
    ]
    assert (mended["what"], len(mended["losses"])) == ("mended the history", 1)
    assert complaint[:12] in rejected["why"] and complaint[:12] in mended["why"]


def test_a_stray_result_is_quoted_and_a_mistyped_image_is_kept():
    session = Session(wedges.wedged("messages", wedges.no_call))
    wedges.mistyped_image(session.history, None)
    session.goes_on()
    sent = json.dumps(session.upstream[-1])
    assert "five" in sent and IMAGE in sent and "image/jpeg" not in sent


@pytest.mark.parametrize("api", EVERY_API)
def test_new_reasoning_and_a_new_copy_of_an_image_pass(api):
    session = Session(wedges.wedged(api, wedges.foreign_reasoning))
    wedges.good_image(session.history, None)
    faults = session.judge
    session.judge = lambda items: faults(items) or (formats.images(items) and "Invalid image")
    assert session.requests_until(200) == 3
    session.judge, session.history.as_sent = faults, session.upstream[-1]
    before = len(session.history.elements)
    session.history.step(["c"], reasoning=5, images=1)
    new = session.history.elements[before:]
    assert session.requests_until(200) == 1 and session.upstream[-1][-len(new) :] == new
    assert len(formats.images(session.upstream[-1])) == 1


@pytest.mark.parametrize(("bad", "requests", "left"), [(1, 2, 1), (0, 3, 0)])
def test_the_newest_images_go_first_and_then_all(bad, requests, left):
    images = [attachment("chat", IMAGE), attachment("chat", IMAGE[:-4] + "AAAA" + IMAGE[-4:])]
    history = History("chat").step(["a"], attached=images[:1]).step(["b"], attached=images[1:])
    session = Session(history)
    session.judge = lambda items: images[bad] in formats.images(items) and "Invalid image."
    assert session.requests_until(200) == requests
    assert formats.images(session.upstream[-1]) == images[:left]


def test_a_round_that_fails_gives_the_first_error_and_is_not_begun_again():
    session = Session(wedges.valid("chat").step(["a"], images=1).step(["b"], images=1))
    session.judge = lambda _: f"Invalid image, {len(session.upstream)}."
    assert json.loads(session.send()[1])["error"]["message"] == "Invalid image, 1."
    assert len(session.upstream) == 3 and session.requests_until(400) == 1
    session.judge = lambda _: None
    assert session.requests_until(200) == 1 and session.upstream[-1] == session.history.elements


def test_a_policy_refusal_of_a_mended_request_reaches_the_client():
    session, flagged = Session(wedges.wedged("chat", wedges.no_result)), "Flagged by moderation."
    faults = session.judge
    session.judge = lambda items: faults(items) or flagged
    assert flagged.encode() in session.send()[1] and len(session.upstream) == 2


@pytest.mark.parametrize("settings", [{"mend": False}, {"action": "warn"}])
def test_it_can_be_turned_off(settings):
    assert Session(wedges.wedged("chat", wedges.no_result), **settings).requests_until(400) == 1


@pytest.mark.parametrize(
    ("headers", "breaks", "goes_first"),
    [
        ({}, wedges.no_result, True),
        (CLAUDE_CODE, wedges.foreign_reasoning, True),
        (CLAUDE_CODE, wedges.broken_image, True),
        (CLAUDE_CODE, wedges.no_result, False),
    ],
)
def test_an_unknown_program_and_an_agent_that_mends_it_go_first(headers, breaks, goes_first):
    session = Session(wedges.wedged("messages", breaks), headers=headers, action="auto")
    assert not goes_first or session.requests_until(400) == 1
    session.goes_on()


def test_a_program_that_got_its_reply_elsewhere_keeps_its_errors():
    session = Session(wedges.wedged("chat", wedges.broken_image), action="auto")
    for _ in range(3):
        assert session.requests_until(400) == 1
        session.history.step(["From the fallback."])


def test_a_result_on_a_chain_is_never_taken_for_a_stray():
    session = Session(wedges.wedged("responses", wedges.no_result), action="auto")
    session.fields = codex_metadata("t")
    session.goes_on()
    delta = [{"type": "function_call_output", "call_id": "c", "output": "a"}]
    body = session.fields | {"model": "m", "input": delta, "previous_response_id": "resp_1"}
    assert session.guard.ask("responses", body).shortened_body is None


@pytest.mark.parametrize("item", ["for item cmp_1 ", ""])
def test_a_summary_that_cannot_be_decrypted_is_named_and_stays(item):
    history, warnings = wedges.valid("responses"), []
    history.elements.insert(1, summary := {"type": "compaction", "encrypted_content": FOREIGN})
    error = {"error": {"message": f"The encrypted content {item}could not be verified."}}
    session = Session(history.step(["a"], reasoning=9), (400, error))
    session.guard.runtime.on_warning = warnings.append
    assert session.send() == (400, json.dumps(error).encode())
    assert len(session.upstream) == 2 - bool(item) and summary in session.upstream[-1]
    assert "cannot read the summary" in warnings[0]
    assert "cannot read the summary" in story.event(session.entries[-1])["why"]


def as_messages(converse):
    """The stand-in's own reading, which takes no block that Converse does not."""
    return [message | {"content": bedrock.as_blocks(message["content"])} for message in converse]


def on_converse(guard, history, error, headers=None):
    """The history of the second request, or None if there is none."""
    body = {"messages": [*map(bedrock.as_converse, history.elements)]}
    exchange = guard.ask(CONVERSE, body, headers)
    if not exchange.on_body(400, json.dumps(error).encode(), Replaceable.STATUS):
        return None
    return json.loads(guard.ask(CONVERSE, body, headers).shortened_body)["messages"]


ON_CONVERSE = [one for api, one in CASES if api == "messages" and one is not wedges.no_reasoning]


@pytest.mark.parametrize("breaks", ON_CONVERSE)
def test_on_converse(breaks):
    history = wedges.wedged("messages", breaks)
    error = {"message": wedges.complaint("messages", history.elements, history.model)}
    sent = on_converse(Offline(action="rescue"), history, error)
    assert wedges.complaint("messages", as_messages(sent)) is None


def test_a_signed_request_has_its_cause_named():
    guard, warnings = Offline(action="rescue"), []
    guard.runtime.on_warning, signed = warnings.append, {"authorization": "AWS4-HMAC-SHA256 x"}
    history, error = wedges.wedged("messages", wedges.blank_text), {"message": "Text is blank."}
    assert on_converse(guard, history, error, signed) is None and "bearer token" in warnings[0]


def with_every_defect(api):
    history = wedges.wedged(api, wedges.no_result)
    for breaks in wedges.foreign_reasoning, wedges.broken_image, wedges.half_a_character:
        breaks(history, None)
    return history.step([wedges.samples.logs(9000)]).step(["a"])


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "The image was rejected by our content policy."),
        (500, "The reasoning in this request is not allowed under the terms of use."),
        (400, "Cette image enfreint notre politique."),
        (400, "图片包含违规内容"),
        (400, "We will not answer questions about this image."),
        (400, "Invalid image: it shows a face."),
        (413, "Request too large for the safety filter"),
        (401, "The request signature does not match."),
        (400, "Your API key cannot use image inputs."),
        (402, "Add funds to use tool calls."),
        (400, "thinking.budget_tokens must be at least 1024"),
        (400, "This model does not support thinking."),
        (400, "tools.0.function.name is empty"),
        (503, "The image service is down."),
        (500, "Internal server error"),
    ],
)
def test_nothing_is_tried_on_an_error_about_something_else(status, message):
    error = {"error": {"message": message}}
    session = Session(with_every_defect("chat"), (status, error))
    if "Internal" in message:  # An error that says nothing is evidence only of a broken image.
        session.history = wedges.wedged("chat", wedges.no_result)
    assert session.send() == (status, json.dumps(error).encode()) and len(session.upstream) == 1


def test_words_are_no_evidence_without_the_defect():
    for api in EVERY_API:
        for words in (
            "tool call has no result",
            "empty text",
            "invalid id",
            "bad arguments",
            "UTF-8",
        ):
            session = Session(wedges.valid(api))
            session.judge = lambda _, words=words: words
            assert session.requests_until(400) == 1, (api, words)


REPORTED = {
    ("reasoning", "responses"): wedges.foreign_reasoning,
    ("reasoning", "messages"): wedges.foreign_reasoning,
    ("reasoning", "gemini"): wedges.foreign_reasoning,
    "reasoning-missing": wedges.no_reasoning,
    "appears to be": wedges.mistyped_image,
    "invalid argument": wedges.bitmap,
    "unknown variant": wedges.good_image,
    "media": wedges.broken_image,
    "unexpected `tool_use_id`": wedges.no_call,
    "No tool call found": wedges.no_call,
    "pairing": wedges.no_result,
    "must be unique": wedges.repeated_id,
    "ids": wedges.odd_id,
    "empty": wedges.blank_text,
    "arguments": wedges.broken_arguments,
    "surrogate": wedges.half_a_character,
}


def test_the_reported_wedges_and_their_look_alikes(shared):
    cases, mended = json.loads((shared / "wedge-errors.json").read_bytes()), 0
    for case in cases:
        api, error, text = case["api"], (case["status"], case["body"]), json.dumps(case["body"])
        if not case["mend"] or case["kind"] == "compaction":
            session = Session(with_every_defect(api), error)
            if case["mend"]:
                session.history.elements.insert(1, {"type": "compaction", "encrypted_content": "a"})
            assert session.send() == (error[0], text.encode()), case["source"]
            assert len(session.upstream) == 1, case["source"]
            continue
        known = (
            key
            for key in REPORTED
            if key in (case["kind"], (case["kind"], api)) or (" " in key and key in text)
        )
        breaks = REPORTED[next(known)]
        if api == "bedrock":
            sent = on_converse(
                Offline(action="rescue"), wedges.wedged("messages", breaks), error[1]
            )
            assert wedges.complaint("messages", as_messages(sent)) is None
        else:
            session = Session(wedges.wedged(api, breaks), error)
            session.judge = formats.images if breaks is wedges.good_image else session.judge
            session.goes_on()
        mended += 1
    assert (mended, len(cases)) == (28, 41)


def mended(api, elements, *defects):
    body, bodies = read(api, {HISTORY[api]: elements})[0], Bodies()
    again = lambda data: bodies.read(body.api, Head("h", "", {}), data)  # noqa: E731
    data = Mender().mended(body, tuple(map(Mend, defects)), again, chained=False).data
    return json.loads(data)[HISTORY[api]]


@given(st.sampled_from(EVERY_API), st.data())
def test_any_broken_history_is_made_valid_once_and_a_valid_one_is_never_changed(api, data):
    history, defects = History(api), (*OF_STRUCTURE, Defect.IDS)
    for n, calls in enumerate(data.draw(st.lists(st.integers(0, 3), max_size=8))):
        remark = f"Remark {n}." if calls == 0 or data.draw(st.booleans()) else ""
        history.step([f"Output {n}."] * calls, text=remark, images=int(calls == 3))
        if calls == 0:
            history.typed(f"Message {n}.")
    history.step(["a", "b"], text="Remark.").step(["c", "d"], text="Remark.")
    history.step(["e", "f"], text="Remark.")
    assert mended(api, history.elements, *defects) == history.elements

    def messages(elements):
        return [w for w in formats.read(elements)[0].split("\n") if w.startswith(("Rem", "Mes"))]

    before = messages(history.elements)
    ways = [wedges.no_result, wedges.no_call, wedges.broken_arguments, wedges.half_a_character]
    ways += [wedges.blank_text] * (api != "responses") + [wedges.odd_id] * (api != "gemini")
    for breaks in data.draw(st.lists(st.sampled_from(ways), min_size=1, max_size=3)):
        breaks(history, lambda found: found[data.draw(st.integers(0, len(found) - 1))])
    once = mended(api, history.elements, *defects)
    assert wedges.complaint(api, once) is None and messages(once) == before
    assert mended(api, once, *defects) == once
