"""What passed during a run, for the lines at its end."""

from collections.abc import Iterator

from context_guard.display import story
from context_guard.display.overview import Overview
from context_guard.display.words import counted, percent
from context_guard.store.ledger import Entry

_MOST_EVENTS, _MOST_EXPLAINED, _MOST_LOSSES = 20, 3, 5


class Tally:
    def __init__(self) -> None:
        self.has_traffic = False
        self._overview = Overview(_MOST_EVENTS)
        """Of all its threads as one. Its present is that of the last to speak."""

    def count(self, entry: Entry) -> None:
        self.has_traffic = True
        self._overview.add(entry)

    @property
    def is_news(self) -> bool:
        """The guard stepped in, or the user has something to mend."""
        return bool(self._overview.done() or self._overview.death)

    def explanations(self) -> Iterator[str]:
        overview = self._overview
        for told in [event for event in overview.events if event["losses"]][-_MOST_EXPLAINED:]:
            losses, more = told["losses"][:_MOST_LOSSES], len(told["losses"][_MOST_LOSSES:])
            rest = [f"`ctxguard show` lists {more} more"] if more else []
            yield f"{story.sentence(told)} ({'; '.join(losses + rest)})"
        yield from filter(None, (overview.present() if overview.hidden else "", overview.ending()))

    def __str__(self) -> str:
        overview, peak = self._overview, self._overview.peak
        if not self.has_traffic:
            return (
                "warning: no model traffic passed through the guard. "
                "If the model is on another host, name it with --host."
            )
        use = f"peak {peak.reached if peak else 0:,} tokens"
        if peak and peak.window:
            use += f" ({percent(peak.reached, peak.window)} of {peak.window:,})"
        done = overview.done() or "did not step in"
        return f"{use} in {counted(overview.requests, 'request')}; {done}"
