"""Reading a flow's address, and writing the guard's findings on it."""

from mitmproxy import http

from context_guard.apis.base import Head
from context_guard.core.model import Kind
from context_guard.core.rules import Action, Level
from context_guard.exchange import log
from context_guard.exchange.exchange import Exchange

METADATA_KEY = "ctxguard"

_COMMENT_PREFIX = "ctxguard: "
_MARKS = {Level.OK: ":green_circle:", Level.SOFT: ":yellow_circle:", Level.HARD: ":red_circle:"}
_SIDE_MARK = ":white_circle:"
_STEPPED_IN_MARK = ":stop_sign:"
_OWN_MARKS = {"", _SIDE_MARK, _STEPPED_IN_MARK, *_MARKS.values()}


def path_of(request: http.Request) -> str:
    return request.path.partition("?")[0].rstrip("/")


def host_of(request: http.Request) -> str:
    """With its port, which is all that tells two local servers apart."""
    return request.host if request.port == 443 else f"{request.host}:{request.port}"


def head_of(request: http.Request) -> Head:
    fields = request.headers.fields
    headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in fields}
    return Head(host_of(request), path_of(request), headers, request.path.partition("?")[2])


def annotate(flow: http.HTTPFlow, exchange: Exchange) -> None:
    """A mark or a comment that the user made stays."""
    verdict = exchange.verdict
    flow.metadata[METADATA_KEY] = exchange.entry._asdict()
    if not flow.comment or flow.comment.startswith(_COMMENT_PREFIX):
        flow.comment = _COMMENT_PREFIX + log.describe(verdict)
    if flow.marked not in _OWN_MARKS:
        return
    if verdict.request.kind is Kind.SIDE:
        flow.marked = _SIDE_MARK
    elif verdict.decision.action is not Action.FORWARD or verdict.removed:
        flow.marked = _STEPPED_IN_MARK
    else:
        flow.marked = _MARKS[verdict.level]
