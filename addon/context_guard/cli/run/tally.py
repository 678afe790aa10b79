"""What passed during a run, for the lines at its end."""

from collections.abc import Iterator

from context_guard.display import story
from context_guard.display.account import Account
from context_guard.display.words import counted, percent
from context_guard.store.ledger import Entry

_MOST_EVENTS, _MOST_EXPLAINED, _MOST_LOSSES = 20, 3, 5


class Tally:
    def __init__(self) -> None:
        self.has_traffic = False
        self._account = Account(_MOST_EVENTS)
        """Of all its threads as one. Its present is that of the last to speak."""

    def count(self, entry: Entry) -> None:
        self.has_traffic = True
        self._account.add(entry)

    @property
    def is_news(self) -> bool:
        """The guard stepped in, or the user has something to mend."""
        return bool(self._account.done() or self._account.death)

    def explanations(self) -> Iterator[str]:
        account = self._account
        for told in [event for event in account.events if event["losses"]][-_MOST_EXPLAINED:]:
            losses, more = told["losses"][:_MOST_LOSSES], len(told["losses"][_MOST_LOSSES:])
            rest = [f"`ctxguard show` lists {more} more"] if more else []
            yield f"{story.sentence(told)} ({'; '.join(losses + rest)})"
        yield from filter(None, (account.present() if account.hidden else "", account.ending()))

    def __str__(self) -> str:
        account, peak = self._account, self._account.peak
        if not self.has_traffic:
            return (
                "warning: no model traffic passed through the guard. "
                "If the model is on another host, name it with --host."
            )
        use = f"peak {peak.reached if peak else 0:,} tokens"
        if peak and peak.window:
            use += f" ({percent(peak.reached, peak.window)} of {peak.window:,})"
        done = account.done() or "did not step in"
        return f"{use} in {counted(account.requests, 'request')}; {done}"
