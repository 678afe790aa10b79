"""One request and its reply.

The methods that follow the reply never raise: on any fault they log a line, stop reading, and ask
for no change, so that the transport passes on what it was given.
"""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from context_guard import clients
from context_guard.apis import wire
from context_guard.apis.base import Api, Failure, Head, Outcome, Rendered
from context_guard.apis.errors import OVERFLOW_STATUSES, read_error
from context_guard.apis.resend import Resend
from context_guard.apis.wire import Json, Unreadable
from context_guard.core import notices
from context_guard.core.model import Kind, Overflow, Reply, Usage
from context_guard.core.policy import Action
from context_guard.core.verdict import FitPlan
from context_guard.core.windows import Source
from context_guard.exchange import log
from context_guard.exchange.runtime import Runtime
from context_guard.store.ledger import entry_for


class Edit(NamedTuple):
    """Events to send in place of the one just read, or ahead of it."""

    events: Sequence[Json]
    replaces: bool


class Exchange:
    def __init__(
        self, runtime: Runtime, api: Api, head: Head, resend: Resend, *, answerable: bool = True
    ) -> None:
        """Raises if the request cannot be read, and then no thread has been touched."""
        prompt, body = resend.read(head), resend.body
        self._client, request = clients.identify(head, body, prompt)
        self._runtime, self._previous_reply = runtime, prompt.previous_reply
        self.api, self.reader = api, api.reader(request.content.model)
        self.streams = body.get("stream") is True
        self.answerable = answerable
        """Whether the transport can still put the guard's own reply in the backend's place."""
        self.done = False
        self.local_answer: Rendered | None = None
        """If set, send this to the client and nothing upstream."""
        self.fitted_body: bytes | None = None
        """If set, send this upstream in place of the request's own body."""

        runtime.catch_up()
        verdict = self.verdict = runtime.guard.assess(
            request, runtime.clock(), answerable=answerable
        )
        self.entry = entry_for(verdict, "pending")
        self._owes_line = (
            verdict.crossed_soft
            and runtime.settings.notice
            and self._client.shows_passing_lines(head, request.origin)
        )
        self._announce()
        if runtime.dry_run:
            return
        if verdict.decision.action is not Action.FORWARD:
            self.local_answer = self._render()
            self._close("held")
        elif verdict.fit:
            self._fit(resend.whole(), verdict.fit)

    def on_event(self, payload: bytes) -> Edit | None:
        try:
            outcome = self.reader.event(wire.parse_object(payload))
            if outcome is None:
                return None
            if answer := self._settle(outcome):
                return Edit(answer.events[1:] if self.reader.opened else answer.events, True)
            if self._owes_line and self.answerable and isinstance(outcome, Reply):
                return Edit(self.api.passing_line(notices.soft_line(self.verdict)), False)
        except Exception as error:
            self.give_up(error)
        return None

    def on_body(self, status: int, body: bytes) -> Rendered | None:
        """Read a reply that is not an event stream. Returns what to send instead, if anything."""
        try:
            if status == 200:
                return self._settle(self.reader.whole(wire.parse_object(body)))
            readable = status in OVERFLOW_STATUSES and body.lstrip()[:1] in (b"{", b"[")
            return self._settle(read_error(wire.parse(body)) if readable else Failure())
        except Exception as error:
            self.give_up(error)
            return None

    def on_end(self) -> None:
        """No more of the reply will come."""
        if self.done:
            return
        try:
            outcome = self.reader.end()
            if outcome is None:
                raise Unreadable("it was cut short")
            self._settle(outcome)
        except Exception as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        log.unread("a reply", error)
        if not self.done:
            self._close("failed")

    def _settle(self, outcome: Outcome) -> Rendered | None:
        runtime, verdict = self._runtime, self.verdict
        if isinstance(outcome, Reply):
            runtime.guard.on_reply(verdict, outcome, runtime.clock())
            self._check_window(outcome.context)
            self._close("ok", outcome.usage)
        elif isinstance(outcome, Overflow):
            # A retry can only be asked for inside a stream.
            able = self.answerable and (self.streams or verdict.request.origin.kind is Kind.TURN)
            runtime.guard.on_overflow(verdict, outcome, runtime.clock(), answerable=able)
            log.decision(verdict)
            answers = verdict.decision.action is not Action.FORWARD and not runtime.dry_run
            answer = self._render() if answers else None
            self._close("overflow")
            return answer
        else:
            self._close("failed")
        return None

    def _render(self) -> Rendered:
        answer = self._client.answer(self.verdict, self.reader.id or self._previous_reply)
        return self.api.render(answer, self.verdict.request.content.model)

    def _fit(self, body: Json, plan: FitPlan) -> None:
        verdict = self.verdict
        fitted = self.api.fit(body, verdict.makeup.total, plan)
        if fitted is None:
            return
        verdict.record_fit(fitted.removed, irreducible=plan.lossy and not fitted.fits)
        if verdict.fitted:
            self.fitted_body = wire.dump(fitted.body)
            log.about(verdict, f"shortened to about {verdict.size:,} tokens ({fitted.losses})")

    def _announce(self) -> None:
        verdict, model = self.verdict, self.verdict.request.content.model
        if verdict.crossed_soft or verdict.decision.action is not Action.FORWARD:
            log.decision(verdict)
        elif self._runtime.dry_run:
            log.decision(verdict, logging.INFO)
        if verdict.window is None and verdict.request.origin.kind is Kind.TURN:
            self._runtime.warn_once(("unknown", model), log.unknown_window(model))

    def _check_window(self, usage: Usage | None) -> None:
        window = self.verdict.window
        if (
            usage
            and window
            and window.source is not Source.OVERRIDE
            and usage.input > window.tokens
        ):
            key = "wrong", self.verdict.scope
            self._runtime.warn_once(key, log.wrong_window(self.verdict, usage.input))

    def _close(self, outcome: str, usage: Usage | None = None) -> None:
        self.done = True
        try:
            self.entry = entry_for(self.verdict, outcome, usage)
            self._runtime.record(self.entry, self.verdict.thread)
        except Exception as error:
            log.fault("a request was not recorded", error)
