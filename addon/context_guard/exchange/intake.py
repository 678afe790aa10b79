"""From a request's body to all that the guard needs in order to assess it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from context_guard import clients
from context_guard.apis.base import Head
from context_guard.apis.body import Body
from context_guard.clients.base import Client
from context_guard.core.items import Part, totals
from context_guard.core.losses import Loss
from context_guard.core.measuring import may_edit
from context_guard.core.model import Request
from context_guard.core.thread import Thread
from context_guard.exchange.runtime import Runtime, in_worker, in_worker_if_large


class Intake(NamedTuple):
    client: Client
    body: Body
    request: Request
    thread: Thread
    original: Body
    """As the client sent it. `body` also has the thread's mends, and answers its recalls."""
    recalls: Sequence[Loss] = ()
    """Those of the model's last reply."""


async def take_in(runtime: Runtime, head: Head, body: Body) -> Intake:
    """Raises if the request cannot be read, and then no thread has been touched."""
    runtime.catch_up()
    size, settings, guard = len(body.data), runtime.settings, runtime.guard
    client, request = await in_worker_if_large(size, lambda: _identified(runtime, head, body))
    thread = guard.threads.thread_for(request, runtime.clock())
    mends = guard.mends_for(request, thread) if settings.mend else ()
    answers_recalls = (
        # After a refusal, it is about to be shortened.
        (thread.was_shortened or thread.lessons_of(request).pending)
        and settings.recall
        and request.parent is None
        and any(item.asks_recall for item in request.items)
    )
    editable = may_edit(request, guard.thresholds_for(request.model)) and not runtime.dry_run
    if not (editable and (mends or answers_recalls)):
        return Intake(client, body, request, thread, body)

    def edited() -> Intake:
        read, shortener = partial(runtime.bodies.read, body.api, head), runtime.shortener
        new = shortener.mender.mended(body, mends, read, chained=request.parent is not None)
        mended = None if new is body else max(0, sum(totals(body.items)) - sum(totals(new.items)))
        recalls: Sequence[Loss] = ()
        if answers_recalls:
            new, recalls = shortener.with_pages(new, read, text_only=thread.text_only_recall)
        answered = request if new is body else _identified(runtime, head, new)[1]
        return Intake(client, new, replace(answered, mended=mended), thread, body, recalls)

    return await in_worker(edited)


def _identified(runtime: Runtime, head: Head, body: Body) -> tuple[Client, Request]:
    """What the request says of itself, with what only this guard's settings and run can add."""
    client, request = clients.identify(head, body)
    listed, program = runtime.guard.windows.listed(request), runtime.program
    origin = replace(request.origin, compacts_at=client.own_threshold(request.model, listed))
    if origin.habits and client.program in runtime.uncued:
        origin = replace(origin, habits=origin.habits._replace(recovers_alone=False))
    if program and not origin.habits:  # No module knows its requests, or an update changed them.
        as_text = program.results_as_text and not request.has_tools
        origin = replace(origin, rescued=True, results_as_text=as_text)
    # With no tool to call, a script would return the handle as its answer. And on a chain the
    # removed text is only to be had from a client that will send its history again.
    can_call = request.has_tools or any(item.part is Part.DEFINITION for item in request.items[:8])
    may_recall = runtime.settings.recall and (
        request.resent_on_failure if request.parent else can_call
    )
    account = runtime.account_of(head)
    return client, replace(request, origin=origin, account=account, may_recall=may_recall)
