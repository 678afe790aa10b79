"""The headers that the guard adds to a reply."""

from mitmproxy import http

from context_guard.core.model import Kind
from context_guard.core.rules import Action, Level
from context_guard.core.verdict import Verdict

ACTION_HEADER = "x-ctxguard-action"

_OWN = b"x-ctxguard-", b"x-codex-context-budget-"


def advisory(verdict: Verdict) -> dict[str, str]:
    headers = {"x-ctxguard-shortened": str(verdict.removed)} if verdict.removed > 0 else {}
    if verdict.request.kind is Kind.SIDE:
        return headers
    level = verdict.level
    headers |= {"x-ctxguard-tokens": str(verdict.tokens), "x-ctxguard-level": str(level)}
    if verdict.window:
        headers["x-ctxguard-window"] = str(verdict.window.tokens)
        headers["x-ctxguard-window-source"] = str(verdict.window.source)
    if verdict.window and level is not Level.OK:
        headers["x-codex-context-budget-percent"] = f"{verdict.percent:.1f}"
    if verdict.decision.action is not Action.FORWARD:
        headers[ACTION_HEADER] = str(verdict.decision.action)
    return headers


class SentHeaders:
    """mitmproxy goes through all the headers of an HTTP/1 reply again for each chunk. So ours,
    once they have been sent, stay off the flow until the stream ends."""

    def __init__(self, response: http.Response) -> None:
        self._response = response
        self._aside: list[tuple[bytes, bytes]] | None = None

    def on_chunk(self, chunk: bytes) -> None:
        if not chunk:
            self.put_back()
        elif self._aside is None:
            headers = self._response.headers
            self._aside = [field for field in headers.fields if field[0].startswith(_OWN)]
            headers.fields = tuple(field for field in headers.fields if field not in self._aside)

    def put_back(self) -> None:
        self._response.headers.fields += tuple(self._aside or ())
        self._aside = []
