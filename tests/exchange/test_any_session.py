"""Whatever the client does to its history, and whatever the backend does, the promises hold."""

import base64
import json
import re
from copy import deepcopy

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from context_guard.shortening import Shortener
from rig import checks, formats, refusals, samples
from rig.caller import HISTORY
from rig.histories import attachment
from rig.rescue import HANDLE, Rescue, page_in

MODELS = {
    "responses": ["m", "deepseek-v4"],
    "messages": ["claude-opus-5-5", "an-alias", "deepseek-v4"],
    "chat": ["m", "deepseek-v4", "mistral-strict"],
    "gemini": ["m"],
}
TEXTS = [
    samples.logs(10),
    samples.logs(700),
    "语言 😀 " * 300 + samples.prose(2000),
    samples.logs(9000),
]
ROLES = {"U": {"user"}, "A": {"assistant", "model"}, "S": {"system", "developer"}}
TAG = re.compile(r"<([UAS])(\d+)>")
TASK = "Do the task."
EXPIRED = {"type": "invalid_request_error", "message": "API key expired."}


class Session(Rescue):
    """Each public method without arguments is a move."""

    def __init__(self, api, draw):
        wall = draw(st.sampled_from([6000, 12_000, 30_000]))
        limit = draw(st.sampled_from([{"window": wall}, {"limits": {"bytes": 8 * wall}}]))
        super().__init__(api, draw(st.sampled_from(MODELS[api])), TASK, **limit)
        self.draw, self.headers, self.wall, self.count = draw, {"thread-id": "t"}, wall, 0
        self.step_ends = [1]

    def step(self):
        outputs = self.draw(st.lists(st.sampled_from(TEXTS), min_size=1, max_size=3))
        image = base64.b64encode(samples.noise(20, self.count)).decode()
        self.history.step(
            [f"<{self.count}.{n}> {text} </{self.count}.{n}>" for n, text in enumerate(outputs)],
            attached=[attachment(self.api, image)] if self.draw(st.integers(0, 3)) == 0 else [],
            reasoning=self._reasoning(),
            text=self.draw(st.sampled_from(["", f"Remark {self.count}."])),
            argument=f"arg{self.count}",
        )
        self.step_ends.append(len(self.history.elements))

    def turn(self):
        answer, typed = (self.draw(st.sampled_from(TEXTS))[:3000] for _ in range(2))
        self.history.answer(f"<A{self.count}> {answer}", self._reasoning())
        self.history.typed(f"<U{self.count}> {typed}")
        if self.api != "gemini" and "strict" not in self.history.model and self.draw(st.booleans()):
            self.history.system(f"<S{self.count}> Mind {'very ' * self.count}much.")
        self.step_ends.append(len(self.history.elements))

    def clear_old_output(self):
        text = json.dumps(self.history.elements)
        self._edit(json.loads(re.sub(r"<(\d+\.\d)> .*?</\1>", "[cleared]", text, count=1)))

    def rewind(self):
        del self.step_ends[self.draw(st.integers(1, len(self.step_ends))) :]
        self._edit(self.history.elements[: self.step_ends[-1]])

    def edit_first_message(self):
        text = json.dumps(self.history.elements)
        self._edit(json.loads(text.replace(TASK, f"{TASK} It is {self.count} o'clock.", 1)))

    def slide_window(self):
        if len(self.step_ends) > 2:
            gone = self.step_ends.pop(1) - 1
            self.step_ends[1:] = [end - gone for end in self.step_ends[1:]]
            self._edit([self.history.elements[0], *self.history.elements[1 + gone :]])

    def change_model(self):
        self.fields["model"] = self.history.model + self.draw(st.sampled_from(["", "-b"]))

    def restart(self):
        self.guard.restart()

    def wait(self):
        self.guard.now += 700

    def fail_for_a_moment(self):
        until = len(self.backend.calls) + self.draw(st.integers(1, 6))
        self.backend.fails = lambda _: (
            len(self.backend.calls) <= until and refusals.of_bytes(self.api)
        )
        while len(self.backend.calls) < until:
            self.send()

    def unrelated_error(self):
        status = self.draw(st.sampled_from([400, 401, 500]))
        self.backend.fails = lambda _: (status, EXPIRED)
        # The first rejection of a new edit is told as the refusal that led to that edit.
        assert EXPIRED in (self.send().error for _ in range(2 if status == 400 else 1))
        self.backend.fails = lambda _: None

    def check(self):
        call = self.sent()
        invalid = {str(c.error) for c in self.backend.calls if c.status == 400 and not c.overflowed}
        assert all(checks.BOUND in error or "expired" in error for error in invalid), invalid
        assert TASK in call.text
        self._check_messages(call)
        verdict, body = self.exchange.verdict, self.exchange._body
        _, history = Shortener().shorten(body, verdict.request, verdict.rooms)
        again = body.with_history(history) if history else body.data
        assert again == self.bytes, "the same history and limits give the same bytes"
        return call

    def _check_messages(self, call):
        whole, sent = (_messages(items) for items in (self.history.elements, call.items))
        assert all(role in ROLES[kind] for role, kind, _ in sent), "each keeps its role"
        for kinds in "US", "A", "UA":
            own, left = ([m for m in list_ if m[1] in kinds] for list_ in (whole, sent))
            assert sorted(left, key=own.index) == left or kinds == "US", "they keep their order"
        typed = [message for message in whole if message[1] == "U"][-1:]
        assert all(message in sent for message in typed), "the newest typed message stays"
        for kinds in "US", "A":
            stays = [m in sent for m in whole if m[1] in kinds and m not in typed]
            assert stays == sorted(stays), "none stays while a later one has gone"

    def _reasoning(self):
        return self.draw(st.sampled_from([0, 500])) or self.thinks

    def _edit(self, elements):
        """Thinking is bound to the history, so a client that edits that leaves it out."""
        if self.api == "messages" and not self.thinks:
            for message in elements:
                if message["role"] == "assistant":
                    message["content"] = [b for b in message["content"] if b["type"] != "thinking"]
        self.history.elements[:] = elements


def _messages(elements):
    texts = ((element.get("role"), formats.read(element)[0]) for element in elements)
    return [(role, *tag) for role, text in texts for tag in TAG.findall(text)]


def everything_recalled(session, call):
    """The text and the images that following every handle yields, and those already in sight."""
    base, text, images = deepcopy(session.history.elements), call.text, formats.images(call.items)
    waiting, followed = HANDLE.findall(call.text), set()
    while waiting:
        if (handle := waiting.pop()) in followed:
            continue
        followed.add(handle)
        session.history.elements[:] = base
        session.guard.forget_limits()
        output = session.recall(handle)
        images += formats.images(output)
        if "<recalled-" in (said := formats.read(output)[0]):
            page, following = page_in(said)
            text += page
            waiting += [*HANDLE.findall(page), *filter(None, [following])]
    session.history.elements[:] = base
    return text, images


MOVES = (
    [Session.step] * 8
    + [Session.turn] * 4
    + [
        Session.clear_old_output,
        Session.rewind,
        Session.edit_first_message,
        Session.slide_window,
        Session.change_model,
        Session.restart,
        Session.wait,
        Session.fail_for_a_moment,
        Session.unrelated_error,
    ]
)


def played(api, data):
    session = Session(api, data.draw)
    for session.count, move in enumerate(
        data.draw(st.lists(st.sampled_from(MOVES), min_size=6, max_size=20))
    ):
        move(session)
        call = session.check()
    session.backend.window, session.backend.limits = 10**9, {}
    return session, call


@pytest.mark.parametrize("api", HISTORY)
@settings(max_examples=15, phases=[Phase.generate])
@given(st.data())
def test_once_the_limit_is_gone_the_whole_history_comes_back(api, data):
    session, _ = played(api, data)
    session.wait()
    session.history.step([samples.logs(5 * session.wall)], reasoning=session.thinks)
    sent = formats.read(session.check().items)[0]
    assert "ctxguard" not in sent
    assert _messages(session.backend.calls[-1].items) == _messages(session.history.elements)


@pytest.mark.parametrize("api", HISTORY)
@settings(max_examples=10, phases=[Phase.generate])
@given(st.data())
def test_all_that_was_removed_can_be_recalled(api, data):
    session, call = played(api, data)
    text, images = everything_recalled(session, call)
    said, words = formats.read(session.history.elements)[0].split(), set(text.split())
    thoughts = re.compile(r"hm|\d+")
    assert [w for w in said if w not in words and w not in text and not thoughts.fullmatch(w)] == []
    if api != "chat" or images:
        shown = formats.images(session.history.elements)
        assert {*map(formats.data_of, shown)} <= {*map(formats.data_of, images)}
