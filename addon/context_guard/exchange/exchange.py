"""One request and its reply.

An `Exchange` takes a request through the guard, and tells the transport what to send in its place,
if anything. The transport then feeds it the reply, and asks the same of that.

The methods that follow the reply never raise: on any fault they log a line, stop reading, and ask
for no change, so that the transport passes on what it was given.
"""

import logging
import re
from collections.abc import Sequence, Set
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, Self

from msgspec.structs import replace

from context_guard.apis import wire
from context_guard.apis.base import Appender, Head, Rendered, Streaming
from context_guard.apis.body import Body
from context_guard.apis.errors import read_status
from context_guard.apis.purposes import NOTICE_PREFIX
from context_guard.apis.wire import Json, Unreadable
from context_guard.clients import notices
from context_guard.clients.base import Client, Occasion
from context_guard.core import evidence, measuring
from context_guard.core.items import Part, has_notice
from context_guard.core.losses import RECALLS, Loss, Shortened
from context_guard.core.model import Failure, Kind, Labels, Outcome, Refusal, Reply, Usage
from context_guard.core.setback import Setback
from context_guard.core.thresholds import CUES, Action, Mode
from context_guard.core.verdict import Verdict
from context_guard.display.overview import Overview
from context_guard.exchange import keeper, log
from context_guard.exchange.intake import Intake, take_in
from context_guard.exchange.runtime import Runtime, in_worker, in_worker_if_large
from context_guard.store.ledger import Entry, entry_for

_EVERY_EVENT = re.compile(rb"\{")
_LEAST_SUSPECTED = 1000


class Replaceable(Enum):
    """How much of the reply the transport can still replace."""

    NOTHING = auto()
    EVENTS = auto()
    STATUS = auto()


class Splice(NamedTuple):
    """Events to send in place of the one just read, or ahead of it."""

    events: Sequence[Json]
    keeps_original: bool = False
    ends_reply: bool = False


class Redirect:
    """Have the client send the same request again."""


class Original(NamedTuple):
    """Give the client an earlier refusal again, as the backend sent it."""

    status: int
    body: bytes


Replacement = Rendered | Redirect | Original


class Exchange:
    def __init__(self, runtime: Runtime, head: Head, intake: Intake, verdict: Verdict) -> None:
        client, body = intake.client, intake.body
        self._runtime, self._client, self._head, self._body = runtime, client, head, body
        self._original, self._recalls = intake.original, intake.recalls
        self._appender: Appender | None = None
        self.api, self.reader = body.api, body.api.reader(body.sizer)
        self.streaming = body.api.requests.streaming(head, body.fields)
        self.verdict, self._thread = verdict, runtime.guard.thread_of(verdict)
        self._never_shortened = not self._thread.was_shortened
        self.entry = self._entry("pending")
        self.done = False
        self.backend_error = b""
        """The error as the backend worded it, whatever the client is given in its place."""
        self.local_answer: Rendered | None = None
        """If set, send this to the client and nothing upstream."""
        self.shortened_body: bytes | None = None
        """If set, send this upstream in place of the request's own body."""

    @classmethod
    async def begin(
        cls, runtime: Runtime, head: Head, body: Body, replaceable: Replaceable
    ) -> Self:
        """Raises if the request cannot be read, and then no thread has been touched."""
        intake = await take_in(runtime, head, body)
        request, possible = intake.request, _possible(runtime, intake.client, replaceable)
        whole = runtime.guard.measure(request, intake.thread, runtime.clock())
        if request.mended is None:  # The defect has gone, or mending has been turned off.
            whole = replace(whole, trial=None)
        shortened, history = await _shorten(runtime, intake.body, whole)
        verdict = runtime.guard.decide(whole, intake.thread, shortened, possible)
        exchange = cls(runtime, head, intake, verdict)
        if request.kind is Kind.TURN:
            exchange._label_thread()
        log.announce(verdict, logging.INFO if runtime.dry_run else None)
        if verdict.window is None and request.kind is Kind.TURN:
            runtime.warn_once(("unknown", request.model), log.unknown_window(request.model))
        if verdict.thresholds.budget and request.kind is Kind.TURN:
            runtime.check_budget(verdict)
        if runtime.dry_run:
            return exchange
        exchange._keep_what_was_typed()
        if verdict.decision.action is not Action.FORWARD:
            exchange.local_answer = exchange._lost_chain(replaceable) or exchange._render()
            exchange._close("held")
            return exchange
        if verdict.rooms != whole.rooms:
            shortened, history = await _shorten(runtime, intake.body, verdict)
        await exchange._send(shortened, history)
        return exchange

    @property
    def notable(self) -> re.Pattern[bytes]:
        """Only the events in which this is found need be passed to `on_event`."""
        return _EVERY_EVENT if self._appender else self.reader.notable

    @property
    def overview(self) -> Overview:
        return self._runtime.overview_of(self._thread)

    def arguments_behind(self, loss: Loss) -> str:
        """Those of the call whose output was lost, or that searched. Empty for anything else."""
        items = self._body.items
        call = (loss.tool or loss.what in RECALLS[1:]) and items[loss.item].call
        calls = (at for at in range(loss.item, -1, -1) if call and items[at].part is Part.CALL)
        at = next((at for at in calls if items[at].call == call), None)
        return "" if at is None else str(self._body.content_of(at))

    @property
    def amends_reply(self) -> bool:
        return self._appender is not None

    @property
    def expects_refusal_in_stream(self) -> bool:
        """This program retries no failure inside a stream, so a rescue needs the status line."""
        verdict, windows = self.verdict, self._runtime.guard.windows
        if self.streaming is not Streaming.EVENTS:
            return False
        if self._thread.lessons_of(verdict.request).came_back_empty and verdict.may_be_edited:
            return True  # No client retries a reply that has ended well.
        if Action.RETRY in self._client.answers:
            return False
        rescued = verdict.thresholds.mode is Mode.RESCUE and verdict.may_be_edited
        request, window, tokens = verdict.request, verdict.window, verdict.sent_tokens
        likely = (
            rescued
            and not self._appender
            and windows.may_refuse(request, window, tokens, verdict.at)
        )
        return likely or bool(verdict.tested)

    def on_event(self, payload: bytes, replaceable: Replaceable) -> Splice | None:
        try:
            event, outcome = self._read_event(payload)
            if outcome is not None and (answer := self._settle(outcome, replaceable)) is not None:
                assert isinstance(answer, Rendered)
                opening = () if self.reader.opened else answer.opening
                return Splice([*opening, *answer.events], ends_reply=True)
            if replaceable is Replaceable.NOTHING:
                return None
            if self._appender and (events := self._appender.event(event)) is not None:
                return Splice(events)
            if isinstance(outcome, Reply) and (line := self._passing_line()):
                return Splice(self.reader.passing_line(line), keeps_original=True)
        except Exception as error:
            self.give_up(error)
        return None

    def on_body(self, status: int, body: bytes, replaceable: Replaceable) -> Replacement | None:
        """Read a reply that is not an event stream. Returns what to send instead, if anything."""
        try:
            if status != 200:
                self.backend_error = body
                return self._settle(read_status(status, body), replaceable)
            if not body.lstrip().startswith((b"{", b"[")):
                return self._settle(self._outcome_of_stream(body), replaceable)
            reply = wire.parse(body)
            outcome = self._unless_empty(self.reader.whole(reply), body)
            answer = self._settle(outcome, replaceable)
            if isinstance(outcome, Reply) and self._appender and replaceable is Replaceable.STATUS:
                amended = self._appender.whole(reply)
                return Rendered(amended, ()) if amended else None
            return answer
        except Exception as error:
            self.give_up(error)
            return None

    def on_other_guards_answer(self) -> None:
        self._close("failed")

    def on_end(self) -> None:
        """No more of the reply will come."""
        if self.done:
            return
        try:
            self._settle(self._ending(), Replaceable.NOTHING)
        except Exception as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        log.unread("a reply", error)
        if not self.done:
            self._close("failed")

    def _passing_line(self) -> str:
        verdict, client = self.verdict, self._client
        shown = client.shows_passing_lines(self._head, verdict.request.origin)
        if not (shown and self._runtime.settings.notice and verdict.request.kind is Kind.TURN):
            return ""
        if verdict.trial or (verdict.newly_shortened and self._never_shortened):
            return f"{NOTICE_PREFIX} {self.overview.news()}"
        return notices.soft_line(verdict, client.words) if verdict.crossed_soft else ""

    def _outcome_of_stream(self, body: bytes) -> Outcome:
        self.reader.transcript.add(body)
        framing = self.api.framing
        payloads = map(framing.data, filter(self.notable.search, framing.split(body)))
        outcomes = (self._read_event(data)[1] for data in payloads if data)
        ending = next((outcome for outcome in outcomes if outcome is not None), None)
        return self._ending() if ending is None else ending

    def _read_event(self, payload: bytes) -> tuple[Json, Outcome | None]:
        event = wire.parse_object(payload)
        outcome = self.reader.event(event)
        self.backend_error = payload if isinstance(outcome, Refusal | Failure) else b""
        return event, None if outcome is None else self._unless_empty(outcome, payload)

    def _ending(self) -> Outcome:
        """Of a stream in which no event has ended the reply."""
        outcome = self.reader.end()
        if outcome is None:
            log.unread("a reply", Unreadable("it was cut short"))
        return Failure(dropped=True) if outcome is None else self._unless_empty(outcome, b"")

    def _unless_empty(self, outcome: Outcome, ending: bytes) -> Outcome:
        """Some gateways answer a request that is too large with an empty reply, and a 200."""
        verdict, reader = self.verdict, self.reader
        if not (isinstance(outcome, Reply) and outcome.is_empty and reader.ended_as_usual(ending)):
            return outcome
        if verdict.request.kind is Kind.SIDE or verdict.estimate < _LEAST_SUSPECTED:
            return outcome
        self._thread.lessons_of(verdict.request).came_back_empty = True
        return Refusal(certain=False, fleeting=True)

    def _label_thread(self) -> None:
        thread, origin, here = self._thread, self.verdict.request.origin, self._runtime.labels
        known = thread.labels
        unsought = origin.habits and thread.meter.anchor is None
        folder = known.folder or (unsought and self._client.folder(self._body)) or here.folder
        label = here.label or known.label
        thread.labels = Labels(folder, label, here.run, origin.started_by, here.agent)

    async def _send(self, shortened: Shortened, history: Sequence[bytes] | None) -> None:
        body = self._body
        self.verdict = verdict = measuring.as_sent(self.verdict, self._thread, shortened)
        if history or verdict.max_output:
            history = history or body.elements
            write = partial(body.with_history, history, verdict.max_output)
            self.shortened_body = await in_worker_if_large(sum(map(len, history)), write)
        elif body is not self._original:
            self.shortened_body = body.data
        if verdict.is_edited or verdict.tested:
            self.entry = self._entry("pending")
        if verdict.newly_shortened or verdict.trial:
            log.edited(verdict)

    def _keep_what_was_typed(self) -> None:
        client, body, verdict = self._client, self._body, self.verdict
        keeper, wanted = self._runtime.keeper, self._runtime.settings.keep_messages
        if verdict.request.origin.habits is None or verdict.thresholds.mode is Mode.WARN:
            return
        if verdict.request.kind is Kind.COMPACTION:
            addition = keeper.addition(client, body, verdict, self._thread, keep_messages=wanted)
            self._appender = self.api.writer.appender(addition)
        elif verdict.request.kind is Kind.TURN and wanted:
            keeper.on_turn(client, body, verdict)

    def _settle(self, outcome: Outcome, replaceable: Replaceable) -> Replacement | None:
        runtime, verdict = self._runtime, self.verdict
        if isinstance(outcome, Reply):
            runtime.on_reply(verdict, outcome)
            self._close("ok", outcome.usage)
            return None
        if not (self._thread.was_shortened or verdict.is_edited):
            outcome = evidence.of_a_whole_history(outcome)
        # Once output has begun, a second try could repeat what a hosted tool has done.
        certain = outcome if isinstance(outcome, Refusal) and outcome.certain else None
        if certain.after_output if certain else self.reader.has_output:
            replaceable = Replaceable.NOTHING
        if isinstance(outcome, Refusal):
            self.verdict = self._setback(replaceable).on_refusal(verdict, outcome)
        elif decided := self._on_failure(outcome, replaceable):
            self.verdict = decided
        else:
            if outcome.dropped:
                self._thread.on_dropped(verdict)
            self._close("failed")
            return None
        return self._answer(outcome, replaceable)

    def _on_failure(self, error: Failure, replaceable: Replaceable) -> Verdict | None:
        """None if the guard has nothing to do with it."""
        runtime, verdict, setback = self._runtime, self.verdict, self._setback(replaceable)
        recalled = (loss.kind for loss in self._recalls if loss.what == "recalled")
        attached = any(kind in ("image", "file") for kind in recalled)
        read = partial(runtime.bodies.read, self.api, self._head)
        chained = verdict.request.parent is not None
        propose = partial(runtime.shortener.mender.propose, self._original, read, chained=chained)
        rejection = runtime.guard.rejection(verdict, error, setback.possible)
        says_why = error.invalid or (error.message and not error.bare)
        for_budget = says_why and verdict.budgeted and verdict.is_edited and not attached
        if for_budget and (verdict.newly_shortened or not error.defects):
            log.rejected(verdict, error.message)
            return setback.without_budget(verdict)
        if not attached and (decided := rejection.decide(propose, enabled=runtime.settings.mend)):
            runtime.on_rejection(decided)
            return decided
        if refusal := evidence.suspicion(verdict, error):
            return setback.on_refusal(verdict, refusal)
        if error.invalid and (decided := setback.on_invalid(verdict, recalled_attachment=attached)):
            log.rejected(verdict, error.message)
            return decided
        return None

    def _setback(self, replaceable: Replaceable) -> Setback:
        runtime, possible = self._runtime, _possible(self._runtime, self._client, replaceable)
        return runtime.guard.setback(self.verdict, runtime.clock(), possible)

    def _answer(self, heard: Refusal | Failure, replaceable: Replaceable) -> Replacement | None:
        verdict = self.verdict
        log.decision(verdict)
        action = Action.FORWARD if self._runtime.dry_run else verdict.decision.action
        first = (verdict.rejection or verdict.refusal or heard).original
        answer: Replacement | None = None
        if action is Action.RETRY and replaceable is Replaceable.STATUS:
            answer = self._lost_chain(replaceable) or Redirect()
        elif action is not Action.FORWARD:
            answer = self._render()
        elif first and first != heard.original and replaceable is Replaceable.STATUS:
            answer = Original(*first)
        too_large = verdict.refusal or verdict.tested or verdict.request.kind is Kind.SIDE
        self._close("rejected" if verdict.rejection else "overflow" if too_large else "failed")
        return answer

    def _lost_chain(self, replaceable: Replaceable) -> Rendered | None:
        """The API's own way to have a chain sent again in full, if that is what is wanted."""
        wanted = self.verdict.decision.action is Action.RETRY and self.verdict.comes_back_whole
        return self.api.writer.lost_chain if wanted and replaceable is Replaceable.STATUS else None

    def _render(self) -> Rendered:
        verdict, client = self.verdict, self._client
        kept = keeper.keeps_whole(
            client, verdict, keep_messages=self._runtime.settings.keep_messages
        )
        notice = notices.notice(verdict, client.words, message_kept=kept)
        # A chain goes on from the last reply that the backend finished.
        reply_id = self._body.fields.get("previous_response_id") or self.reader.id
        anchor = self._thread.meter.anchor
        last_input = anchor.usage.input if anchor else verdict.sent_tokens
        occasion = Occasion(verdict, notice, reply_id, last_input)
        answer = client.answers[verdict.decision.action](occasion)
        return self.api.writer.render(answer, verdict.request.model)

    def _entry(self, outcome: str, usage: Usage | None = None) -> Entry:
        return entry_for(self.verdict, self._thread.meter, outcome, usage, self._recalls)

    def _close(self, outcome: str, usage: Usage | None = None) -> None:
        self.done = True
        try:
            self.entry = self._entry(outcome, usage)
            self._runtime.record(self.entry, self._thread)
        except Exception as error:
            log.fault("a request was not recorded", error)


async def _shorten(
    runtime: Runtime, body: Body, verdict: Verdict
) -> tuple[Shortened, Sequence[bytes] | None]:
    """In a thread, since a small request can take long: after a restart, each step is redone."""
    request, rooms = verdict.request, verdict.rooms
    if runtime.dry_run or not (rooms or (verdict.may_be_edited and has_notice(request.items))):
        return Shortened.whole(request.items), None
    return await in_worker(partial(runtime.shortener.shorten, body, request, rooms))


def _possible(runtime: Runtime, client: Client, replaceable: Replaceable) -> Set[Action]:
    answers = client.answers.keys() - (CUES if client.program in runtime.uncued else ())
    if replaceable is Replaceable.STATUS:
        return {*answers, Action.RETRY}
    return answers - client.need_a_status if replaceable is Replaceable.EVENTS else set()
