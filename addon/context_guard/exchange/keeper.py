"""Seeing to it that what the user typed outlives a compaction. All of this stays in memory."""

from collections import OrderedDict
from collections.abc import Callable

from context_guard.apis.body import Body
from context_guard.clients.base import Client
from context_guard.clients.record import Record, end_of_history, record_of
from context_guard.core.items import Part, totals, typed_message
from context_guard.core.verdict import Verdict

_SHARE_OF_WINDOW = 0.03
_ASSUMED_WINDOW = 128_000
_MOST_THREADS = 500


class Keeper:
    """A client may flatten or trim the history that it sends to be summarised, so the record is
    taken from the last turn."""

    def __init__(self) -> None:
        self._records: OrderedDict[tuple[str, str], tuple[int, Record]] = OrderedDict()

    def on_turn(self, client: Client, body: Body, verdict: Verdict) -> Record:
        key, budget = _key(verdict), _budget(body, verdict)
        items = verdict.request.items
        typed = hash((budget, totals(items)[Part.USER]))
        known = self._records.pop(key, None)
        unchanged = known and known[0] == typed and not typed_message(items)
        record = known[1] if known and unchanged else record_of(client, body, budget)
        self._records[key] = typed, record
        if len(self._records) > _MOST_THREADS:
            self._records.popitem(last=False)
        return record

    def on_answered(self, verdict: Verdict) -> None:
        if (known := self._records.get(_key(verdict))) and known[1].unanswered:
            self._records[_key(verdict)] = known[0], known[1]._replace(unanswered=frozenset())

    def addition(
        self, client: Client, body: Body, verdict: Verdict, *, keep_messages: bool
    ) -> Callable[[str], str]:
        """What is to follow a compaction's summary, given that summary."""
        budget, record = _budget(body, verdict), Record()
        if keep_messages and not client.keeps_typed:
            known = self._records.get(_key(verdict))
            record = known[1] if known else record_of(client, body, budget)
        usual = record.text if verdict.asked_for or record.carried else ""
        if_blank = end_of_history(client, body, budget) + record.text
        return lambda reply: usual if client.summary_in(reply).strip() else if_blank


def _key(verdict: Verdict) -> tuple[str, str]:
    return verdict.thread.host, verdict.thread.id


def _budget(body: Body, verdict: Verdict) -> int:
    window = verdict.window.tokens if verdict.window else _ASSUMED_WINDOW
    return int(_SHARE_OF_WINDOW * window / body.sizer.family.scale)
