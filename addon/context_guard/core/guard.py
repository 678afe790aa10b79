"""Joins meter, windows and policy: a request goes in, a verdict comes out, a reply settles it."""

from context_guard.core.meter import Anchor
from context_guard.core.model import Kind, Makeup, Overflow, Reply, Request
from context_guard.core.policy import Action, Decision, Level, Mode, Rules
from context_guard.core.table import Table
from context_guard.core.threads import Link, Thread, Threads
from context_guard.core.verdict import FitPlan, Verdict, scope_of
from context_guard.core.windows import Windows

_FIT_FROM_PERCENT = 90
_FIT_TO_SHARE = 0.85
_RETRY_SHARE = 0.6
_SIDE = Decision(Action.FORWARD, "a side request is never held back")


class Guard:
    def __init__(self, table: Table, rules: Rules) -> None:
        self.rules = rules
        self.threads = Threads()
        self.windows = Windows(table)

    def assess(self, request: Request, now: float, *, answerable: bool = True) -> Verdict:
        """`answerable` is false if the transport has no safe way to slip in a reply just now."""
        origin, content = request.origin, request.content
        parent = self.threads.parent_of(request)
        thread = self._thread_for(request, parent, now)
        chain_unknown = content.parent is not None and parent is None
        # A chain begun out of sight most likely continues the thread's last turn.
        earlier = parent.items if parent else thread.meter.history if chain_unknown else Makeup()
        items = earlier.plus(content.items)
        estimate = items.total + content.preamble
        if origin.kind is Kind.TURN:
            self._follow(thread, request, items, estimate, now)

        size = thread.meter.size(estimate, judged_whole=content.judged_whole)
        window = self.windows.resolve(scope_of(request), request.profile, thread.id, now)
        verdict = Verdict(
            request,
            thread,
            self.rules,
            now,
            items,
            uncertain=content.uncertain or chain_unknown or bool(parent and parent.uncertain),
            chain_unknown=chain_unknown,
            size=size,
            tokens=max(size, window.tokens) if window and thread.meter.rejected else size,
            window=window,
            decision=_SIDE,
        )
        if origin.kind is not Kind.SIDE:
            self._decide(verdict, answerable=answerable)
        return verdict

    def on_reply(self, verdict: Verdict, reply: Reply, now: float) -> None:
        request, thread, usage = verdict.request, verdict.thread, reply.context
        history = reply.items if reply.compacted else verdict.items.plus(reply.items)
        if usage:
            self.windows.on_accepted(verdict.scope, usage.input, now)
            if verdict.chain_unknown and not reply.compacted:
                # Without this, the next full resend would look like growth and count twice.
                history = history.plus(Makeup(messages=max(0, usage.input - verdict.makeup.total)))
        self.threads.link(request.host, reply.id, Link(thread.id, history, verdict.uncertain))

        thread.seen_at = now
        if request.origin.kind is Kind.COMPACTION or reply.compacted:
            _shrink(thread, reply.items.plus(Makeup(verdict.items.instructions)), now)
        elif request.origin.kind is Kind.TURN:
            anchor = Anchor(usage, history.total + request.content.preamble) if usage else None
            thread.meter.settle(history, anchor, verdict.at)
            thread.policy.on_success()
            thread.last_reply = reply.id

    def on_overflow(
        self, verdict: Verdict, overflow: Overflow, now: float, *, answerable: bool = True
    ) -> None:
        """Pin the thread, learn what there is to learn, and bring `verdict` up to date."""
        request, thread = verdict.request, verdict.thread
        if overflow.limit:
            self.windows.on_stated_limit(verdict.scope, overflow.limit, now)
        if request.origin.kind is Kind.SIDE:
            return
        if not overflow.limit and not verdict.uncertain:
            self.windows.on_rejected(verdict.scope, thread.id, verdict.size, verdict.window, now)

        window = self.windows.resolve(verdict.scope, request.profile, thread.id, now)
        verdict.window, verdict.tokens = window, max(verdict.size, window.tokens if window else 0)
        thread.seen_at, thread.meter.rejected = now, max(verdict.size, 1)
        if request.origin.kind is Kind.TURN:
            curable = window is None or request.content.newest_message <= window.tokens
        else:
            curable = not (verdict.irreducible or thread.policy.beyond_compaction)
            if verdict.fitted:
                thread.fit_target = round(_RETRY_SHARE * verdict.size)
        verdict.decision = thread.policy.on_overflow(
            request, verdict.rules, curable=curable, answerable=answerable
        )

    def _thread_for(self, request: Request, parent: Link | None, now: float) -> Thread:
        origin = request.origin
        id = parent.thread if parent and not origin.named else origin.thread
        if origin.kind is Kind.SIDE:
            return Thread(request.host, id)  # A stand-in, so that the real one stays as it is.
        return self.threads.touch(request.host, id, now)

    def _follow(
        self, thread: Thread, request: Request, items: Makeup, estimate: int, now: float
    ) -> None:
        before, generation = thread.generation, request.origin.generation
        compacted = before is not None and generation is not None and generation > before
        if compacted or thread.meter.fell_to(estimate):
            _shrink(thread, items, now)
        if request.content.model != thread.model:
            thread.meter.rejected = 0  # What one model refused, another may take.
        thread.model, thread.generation = request.content.model, generation
        thread.meter.estimate, thread.fit_target = estimate, None

    def _decide(self, verdict: Verdict, *, answerable: bool) -> None:
        request, thread = verdict.request, verdict.thread
        evidence = thread.meter.measured or bool(thread.meter.rejected)
        verdict.decision = thread.policy.on_request(
            request, verdict.percent, self.rules, evidence=evidence, answerable=answerable
        )
        if request.origin.kind is Kind.TURN:
            verdict.crossed_soft = thread.level is Level.OK and verdict.level is not Level.OK
            thread.level = verdict.level
        else:
            verdict.fit = _plan_fit(verdict)


def _shrink(thread: Thread, history: Makeup, now: float) -> None:
    thread.meter.restart(history, now)
    thread.policy.on_shrink()
    thread.fit_target, thread.last_reply = None, ""


def _plan_fit(verdict: Verdict) -> FitPlan | None:
    request, window, rejected = verdict.request, verdict.window, verdict.thread.meter.rejected
    if verdict.rules.mode is Mode.WARN or not request.origin.abilities.resends_compaction:
        return None
    if verdict.thread.policy.beyond_compaction:
        return None  # Helping the client's own compactions along would only let it loop.
    if request.content.parent is not None:
        return None  # The history is on the server. If it is rejected, the retry comes in full.
    if not rejected and not (window and window.percent(verdict.size) > _FIT_FROM_PERCENT):
        return None
    limit = min(tokens for tokens in (rejected, window and window.tokens) if tokens)
    target = min(_FIT_TO_SHARE * limit, verdict.thread.fit_target or limit)
    if verdict.size <= target:
        return None
    lossy = bool(rejected or (window and verdict.size > window.ceiling))
    return FitPlan(int(target * verdict.makeup.total / verdict.size), lossy)
