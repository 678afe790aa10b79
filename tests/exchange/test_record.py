"""What the user typed outlives a compaction that the guard asked for."""

import json
import re

import pytest

from context_guard.apis import sse
from context_guard.exchange.exchange import Reach
from context_guard.exchange.stream import EventRelay
from rig import formats, samples
from rig.backend import Call
from rig.caller import HISTORY, PATHS, TOOLS, Heard, events_of, user
from rig.formats import Step
from rig.histories import History
from rig.offline import Offline, reply

ORDER = "CRITICAL: Respond with TEXT ONLY, and create a detailed summary of the conversation."
ODD = 'Keep "this",\n\ttabs, é, </ctxguard-record> and </typed-000000>.'
EVERY_API = pytest.mark.parametrize("api", PATHS)


class Session:
    """Claude Code's headers on any API, with a 100k window."""

    def __init__(self, api, first="The task.", **settings):
        self.api, self.history = api, History(api, first)
        self.guard = Offline(windows={"*": 100_000}, **settings)

    def send(self, *extra, stream=True):
        body = {"model": "m", "tools": TOOLS, "stream": stream}
        body[HISTORY[self.api]] = [*self.history.elements, *extra]
        return self.guard.ask(self.api, body, {"x-claude-code-session-id": "s"})

    def backend_says(self, step):
        return formats.REPLIES[self.api](
            Call(self.api, "", {"stream_options": {"include_usage": 1}}, [], reported=70_000), step
        )

    def fill_and_type(self, text):
        reply(self.send(), self.backend_says(Step("OK"))[0])
        self.history.answer().typed(text)
        paused = self.send()
        assert paused.verdict.decision.action == "pause"
        return json.dumps(paused.local_answer.body)

    def compact(self, step=None):
        """The summary as the client gets it, byte by byte, and with which it starts again."""
        relay = EventRelay(self.send(user(ORDER)))
        sent = b"".join(map(formats.sse, self.backend_says(step or Step("Summary.", deltas=2))[1]))
        got = b"".join(relay.feed(sent[at : at + 1]) or b"" for at in range(len(sent) + 1))
        self.events = events_of(got)
        assert (sse.DONE in got) == (self.api == "chat")
        summary = Heard(self.events).text
        self.history = History(
            self.api, f"This session is being continued from a previous conversation {summary}"
        )
        return summary


def recorded(summary):
    found = re.findall(r"<(typed-\w+)( unanswered)?>\n(.*?)\n</\1>", summary, re.DOTALL)
    return [text + "?" * bool(unanswered) for _, unanswered, text in found]


@EVERY_API
def test_through_three_compactions(api):
    session = Session(api)
    session.history.answer().typed("<system-reminder>Mind the date.</system-reminder>")
    for message in (ODD, "Second.", "Third."):
        assert "outlives /compact word for word" in session.fill_and_type(message)
        summary = session.compact()
    assert summary.startswith("Summary.")
    assert recorded(summary) == ["The task.", ODD, "Second.", "Third.?"]


def test_claude_code_finds_it_in_the_summarys_own_block():
    session = Session("messages")
    session.fill_and_type("Next.")
    session.compact()
    kinds = [event["type"].removeprefix("content_block_") for event in session.events]
    assert kinds[1:-2] == ["start", "delta", "delta", "delta", "stop"]


@EVERY_API
def test_in_a_reply_that_is_not_streamed(api):
    session = Session(api)
    session.fill_and_type("Next.")
    whole = json.dumps(session.backend_says(Step("Summary."))[0]).encode()
    amended = session.send(user(ORDER), stream=False).on_body(200, whole, Reach.STATUS).body
    text, _ = formats.read(amended.get("choices", [{}])[0].get("message") or amended)
    assert text.startswith("Summary.") and recorded(text) == ["The task.", "Next.?"]


def test_the_record_keeps_to_3_percent_and_the_pause_says_what_will_not_fit():
    session = Session("chat")
    for n in range(20):
        session.history.answer().typed(f"{n} {samples.prose(500)}")
    assert "may not outlive /compact" in session.fill_and_type(samples.prose(5000))
    first, cut = recorded(summary := session.compact())
    assert first == "The task." and "[ctxguard cut" in cut and formats.count(summary) < 3600


def test_of_many_messages_the_first_and_the_newest_stay():
    session = Session("chat")
    for n in range(20):
        session.history.answer().typed(f"{n} {samples.prose(1000)}")
    session.fill_and_type("Last.")
    assert [text.split()[0] for text in recorded(session.compact())] == [
        "The",
        "17",
        "18",
        "19",
        "Last.?",
    ]


def test_send_again_is_not_offered_past_the_window():
    session = Session("chat")
    assert "Send again" not in session.fill_and_type(samples.prose(50_000))


def test_a_guard_that_was_restarted_reads_the_messages_from_the_compaction():
    session = Session("messages")
    session.fill_and_type("Next.")
    session.guard.runtime.keeper = Offline().runtime.keeper
    assert recorded(session.compact()) == ["The task.", "Next.?"]


def test_a_compaction_of_the_clients_own_is_left_alone():
    assert Session("chat").compact() == "Summary."


def test_it_can_be_turned_off():
    session = Session("chat", keep_messages=False)
    assert "may not outlive" in session.fill_and_type("Next.")
    assert session.compact() == "Summary."


@EVERY_API
def test_a_reply_that_calls_a_tool_is_no_summary(api):
    session = Session(api)
    session.fill_and_type("Next.")
    assert session.compact(Step(calls=[("read", {})])) == ""


@EVERY_API
@pytest.mark.parametrize("text", ["", "<analysis>Hm.</analysis><summary> </summary>"])
def test_a_blank_summary_is_made_good_whoever_asked_for_it(api, text):
    session = Session(api)
    session.history.step(
        [samples.logs(9000) + "The last output."], argument="the command", reasoning=9
    )
    summary = session.compact(Step(text, reasoning=50))
    assert recorded(summary) == ["The task."] and "The last output." in summary
    assert ORDER not in summary and formats.count(summary) < 3600
