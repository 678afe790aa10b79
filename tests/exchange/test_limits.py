"""What a thread is shortened for, and for how long that is believed."""

import json

import pytest

from context_guard.exchange.exchange import Replaceable
from context_guard.exchange.stream import EventRelay
from rig import samples
from rig.caller import HISTORY, TOOLS, codex_metadata, tool_step, user
from rig.formats import sse
from rig.histories import IMAGE, History
from rig.offline import Offline, reply

LOG = samples.logs(9000)
EVERY_API = pytest.mark.parametrize("api", HISTORY)
ACCEPTED = {"id": "resp_1", "choices": [{"message": {"content": "OK"}}]}
TOO_LONG = "prompt is too long"


class Thread:
    """One named thread under `rescue`."""

    def __init__(self, api, model="m"):
        self.guard, self.api, self.model = Offline(action="rescue"), api, model
        self.history = History(api)

    def ask(self, **fields):
        body = {"model": self.model, "tools": TOOLS, HISTORY[self.api]: self.history.elements}
        return self.guard.ask(self.api, body | fields, {"thread-id": "t"})

    def refuse(self, message, **fields):
        error = json.dumps({"error": {"message": message}}).encode()
        return self.ask(**fields).on_body(400, error, Replaceable.STATUS)

    def sent(self, **fields):
        """The history that reaches a backend, which accepts it."""
        exchange = reply(self.ask(**fields), ACCEPTED)
        assert exchange.entry.outcome == "ok"
        body = exchange.shortened_body
        return json.loads(body)[HISTORY[self.api]] if body else self.history.elements


def screenshot(text="Look.", **fields):
    image = {"type": "image", "source": {"type": "base64", "data": IMAGE}, **fields}
    return [{"type": "text", "text": text}, image]


def test_a_screenshot_that_is_pasted_again_arrives_and_its_marker_keeps_the_cache_mark():
    thread, mark = Thread("messages"), {"cache_control": {"type": "ephemeral"}}
    thread.history.answer().typed(screenshot(**mark)).answer().typed(screenshot("And this."))
    thread.refuse("Too many images")
    thread.sent()
    thread.history.answer().typed(screenshot(**mark))
    thread.refuse("Too many images")
    _, _, first, *_, again = thread.sent()
    assert again == user(screenshot(**mark))
    assert "removed an image" in first["content"][1]["text"]
    assert first["content"][1]["cache_control"] == mark["cache_control"]


def test_a_file_that_is_read_again_under_the_same_call_id_arrives():
    thread = Thread("responses")
    thread.history.elements += [*tool_step(LOG), *tool_step(LOG)]
    thread.refuse(TOO_LONG)
    assert thread.sent()[-1]["output"] == LOG
    thread.history.elements += tool_step(LOG)
    thread.refuse(TOO_LONG)
    outputs = [element["output"] for element in thread.sent() if "output" in element]
    assert outputs[0] != outputs[-1] == LOG


def test_folding_a_step_leaves_its_twin_whole():
    thread, step = Thread("responses"), tool_step("The same output. " * 50)
    thread.history.elements += [*step * 40, {"type": "compaction_trigger"}]
    thread.refuse(TOO_LONG)
    sent = thread.sent()
    assert 2 < len(sent) < 80 and sent[-3:-1] == step and thread.history.complaint(sent) is None


@pytest.mark.parametrize("models", [("claude-opus-4-7", "m"), ("m", "claude-opus-4-7")])
def test_a_cut_is_the_same_or_gone_under_another_model(models):
    thread = Thread("chat", models[0])
    thread.history.step([LOG]).step([LOG])
    thread.refuse(TOO_LONG)
    cut, thread.model = thread.sent(), models[1]
    assert cut != thread.history.elements and thread.sent() in (cut, thread.history.elements)


@EVERY_API
def test_changes_are_forgotten_when_the_history_is_rewound_until_it_fits(api):
    thread = Thread(api)
    early = [*thread.history.step([LOG]).step(["a"]).elements]
    thread.history.step([LOG]).step([LOG])
    thread.refuse(TOO_LONG)
    assert thread.sent()[: len(early)] != early
    thread.history.elements[:] = early
    assert thread.sent() == early


def test_a_limit_that_was_only_inferred_is_tried_again():
    thread = Thread("chat")
    thread.history.step([LOG]).step([LOG])
    thread.refuse(TOO_LONG)
    thread.sent()
    thread.history.step([LOG]).step([LOG])
    assert [message["content"] for message in thread.sent()[-5::2]] == [LOG] * 3


def test_a_chained_request_does_not_cost_the_thread_its_changes():
    thread, codex = Thread("responses"), codex_metadata("t", turn_trigger="exec")
    thread.history.step([LOG]).step([LOG])
    thread.refuse(TOO_LONG)
    rescued = thread.sent(**codex)
    thread.sent(input=[user("More.")], previous_response_id="resp_1", **codex)
    thread.history.answer().typed("More.")
    assert thread.sent(**codex)[: len(rescued)] == rescued != thread.history.elements[:-2]


@EVERY_API
def test_images_that_the_model_has_not_seen_outlast_old_text(api):
    thread = Thread(api)
    thread.history.step([LOG]).step([LOG]).step(["Two screenshots."], images=2)
    thread.refuse(TOO_LONG)
    sent = json.dumps(thread.sent())
    assert sent.count(IMAGE) == 2 and "[ctxguard cut" in sent


def test_nothing_of_the_backends_follows_a_reply_that_the_guard_replaced():
    exchange = Offline().ask("responses", {"input": "hi", **codex_metadata("t")})
    relay, error = EventRelay(exchange), {"code": "context_length_exceeded"}
    assert b"1000000" in relay.feed(sse({"type": "error", "error": error}))
    assert relay.feed(sse({"type": "response.failed", "response": {"error": error}})) == []
