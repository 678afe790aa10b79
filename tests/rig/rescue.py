"""A program under `rescue`, the guard and the stand-in backend, all in this process."""

import json
import re

from context_guard.exchange.exchange import Original, Redirect, Replaceable
from rig import models, samples
from rig.backend import Backend
from rig.caller import HISTORY, TOOLS
from rig.histories import History
from rig.offline import Offline

HANDLE = re.compile(models.HANDLE)
CUT, FOLD = "[ctxguard cut", "<ctxguard-fold>"
_PAGE = re.compile(r"<(recalled-\w+)>\n(.*?)\n</\1>", re.DOTALL)


class Rescue:
    def __init__(self, api, model="m", first="Do the task.", settings=(), **backend):
        self.guard = Offline(**{"action": "rescue", **dict(settings)})
        self.api, self.history, self.backend = api, History(api, first, model), Backend(**backend)
        self.backend.reasoning_of = self.history.reasoning_of
        self.entries = []
        self.guard.runtime.on_entry = self.entries.append
        self.thinks = int("deepseek" in model)
        self.fields, self.headers = {"model": model, "tools": TOOLS}, {}

    def send(self, **fields):
        """The last call that the backend got, once every 307 is followed. None if it got none."""
        body = {HISTORY[self.api]: self.history.elements} | self.fields | fields
        while True:
            self.exchange = self.guard.ask(self.api, body, self.headers)
            if self.exchange.local_answer:
                return None
            self.bytes = self.exchange.shortened_body or json.dumps(body).encode()
            call, reply, _ = self.backend.answer(self.api, "http", self.bytes)
            sent = call.error if isinstance(call.error, str) else json.dumps(reply)
            self.answer = self.exchange.on_body(call.status, sent.encode(), Replaceable.STATUS)
            if isinstance(self.answer, Original):
                call.error = json.loads(self.answer.body)["error"]
            if not isinstance(self.answer, Redirect):
                self.history.as_sent = call.items
                return call

    def sent(self, **fields):
        call = self.send(**fields)
        assert call.error is None, call.error
        return call

    def small_steps(self, count, **step):
        for _ in range(count):
            self.history.step([samples.logs(300, len(self.history.elements))], **step)
        return self

    @property
    def is_whole(self):
        return self.backend.calls[-1].items == self.history.elements

    def recall(self, handle, words=""):
        """The model calls a tool with the handle. Returns the element with its output."""
        command = f"echo {handle} {words}".strip()
        self.history.step([command.removeprefix("echo ")], argument=command, reasoning=self.thinks)
        return self.sent().items[-1]


def page_in(text):
    """The quoted text of the last page, and the handle of the next."""
    *_, page = _PAGE.finditer(text)
    rest = text[page.end() :]
    return page[2], HANDLE.search(rest)[0] if "next page" in rest else None
