"""Telling "too large" and "one bad item" from the errors that only sound like them.

A wording alone only raises a suspicion. A refusal is certain if it has a provider's own code or
sentence, or the status 413, or if its figures turn out to agree with the request.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from context_guard.apis import wire, wordings
from context_guard.core.mends import Defect
from context_guard.core.model import Failure, Refusal, Unit
from context_guard.core.windows import SMALLEST_WINDOW, leaves_room

ERROR_STATUSES = range(400, 600)

_INVALID = 400, 422
_MAY_BE_INVALID = *_INVALID, 404, 500, 502, None
"""Gateways and local servers give these for a fault in the request, and a stream has no status."""
_TOO_LARGE, _RATE_LIMITED, _SERVER_ERROR = 413, 429, 500
_TIMED_OUT = 408, 502, 504, 524
_MOST_KEPT = 2**16

# An error may echo the request, so only these fields are read.
_ENVELOPES = "error", "errors", "innererror", "metadata", "raw"
_TELLING = *_ENVELOPES, "message", "msg", "detail", "code", "type", "status"
_MOST_TEXT = 4000
_LONGEST_MESSAGE = 200
_QUOTE = re.compile(
    r"""(?<!\w)(["'`])(?:(?!\1).){0,4000}?\s.*?(?:\1|$)|[{\[]\W.*|[\w+/=-]{40,}""", re.DOTALL
)
_LINK = re.compile(r"https?://\S+")
_CODE = re.compile(r"^[\w.-]*$", re.ASCII | re.MULTILINE)
_LOOSELY_WORDED = Unit.TOKENS, Unit.BYTES, Unit.ELEMENTS
_MANY_IMAGES = 20
"""Above this many, Anthropic takes only smaller images."""
_LONG_CONTEXT = 200_000
"""Where Anthropic's "long context" begins."""


def read_status(status: int, body: bytes) -> Refusal | Failure:
    """A reply under an error status, which need not be JSON."""
    if status not in ERROR_STATUSES:
        return Failure()
    error: Any = body[:_MOST_TEXT].decode(errors="replace")
    with suppress(wire.Unreadable):
        error = wire.parse(body)
    outcome = read_error(error, status)
    if isinstance(outcome, Failure):
        outcome = outcome._replace(dropped=status in _TIMED_OUT)
    original = (status, body) if len(body) <= _MOST_KEPT else None
    return outcome._replace(original=original, fleeting=status >= _SERVER_ERROR)


def read_error(body: Any, status: object = None) -> Refusal | Failure:
    """`body` is an error reply or event, in any provider's envelope."""
    text = "\n".join(_telling(body))[:_MOST_TEXT]
    if wordings.POLICY.search(text):
        return Failure()
    if rate := wordings.PER_MINUTE.search(text):
        most, requested = (int(figure.replace(",", "")) for figure in rate.groups())
        return Refusal(Unit.RATE, most, size=requested) if requested > most > 0 else Failure()
    # Some providers file a limit on context under the code for a rate limit, or for a bad key.
    prose = _LINK.sub("", _CODE.sub("", text)).strip()
    if wordings.SOMETHING_ELSE.search(prose if "context" in prose else text):
        return Failure()
    unit = next((unit for unit, words in wordings.KINDS.items() if words.search(text)), None)
    if status == _TOO_LARGE or (unit and status != _RATE_LIMITED):
        return _refusal(unit or Unit.BYTES, text, status)
    if wordings.ANOTHER_CAUSE.search(prose):
        return Failure()
    said = wire.label(" ".join(_QUOTE.sub("...", prose or text).split()), _LONGEST_MESSAGE)
    failure = Failure(invalid=status in _INVALID, message=said)
    if wordings.A_PARAMETER.search(prose) or _names_another_field(body):
        return failure
    if unit or _speaks_of_size(prose, status):
        return _refusal(unit or Unit.TOKENS, text, status)._replace(certain=False)
    if status not in _MAY_BE_INVALID:
        return failure
    bare = status in (*_INVALID, _SERVER_ERROR) and not wordings.FILLER.sub("", text)
    defects = (Defect.BROKEN_IMAGE,) if bare else _defects(_LINK.sub("", text))
    found = () if defects else wordings.FIGURE.findall(prose)
    figures = tuple(int(figure.replace(",", "")) for figure in found)
    return failure._replace(defects=defects, bare=bare, figures=figures)


def plausible_limit(limit: Any) -> bool:
    return type(limit) is int and SMALLEST_WINDOW <= limit < 10**9


def _speaks_of_size(prose: str, status: object) -> bool:
    loosely = status in _MAY_BE_INVALID and wordings.SIZE_IF_INVALID.search(prose)
    speaks = loosely or wordings.SIZE_UNDER_ANY_STATUS.search(prose)
    return bool(speaks) and not wordings.ONE_FIELD.search(prose)


def _refusal(unit: Unit, text: str, status: object) -> Refusal:
    limits = (_number(pattern, text) for pattern in wordings.LIMITS.get(unit, wordings.COUNTS))
    limit = next(filter(plausible_limit if unit in wordings.LIMITS else bool, limits), None)
    known = unit not in _LOOSELY_WORDED or bool(wordings.CERTAIN.search(text))
    certain = known or status == _TOO_LARGE
    if unit is not Unit.TOKENS:
        limit = _MANY_IMAGES if "many-image" in text else limit
        return Refusal(unit, limit, certain=certain, size=_number(wordings.SIZE, text) or None)
    limit = limit or 1000 * _number(wordings.IN_THOUSANDS, text) or None
    if not limit and "long context" in text:
        limit = _LONG_CONTEXT
    output = _number(wordings.OUTPUT, text) if limit else 0
    if limit and not leaves_room(limit, output):
        unit = Unit.OUTPUT
    tokens, configured = _number(wordings.REQUEST_TOKENS, text) or None, text.startswith("n_ctx")
    return Refusal(unit, limit, output, certain=certain, configured=configured, tokens=tokens)


def _defects(text: str) -> tuple[Defect, ...]:
    """Those that the error may be about, in the order in which to try them."""
    if wordings.TAKES_NO_IMAGES.search(text):
        return (Defect.ANY_IMAGE,)
    found = [defect for defect, words in wordings.DEFECTS.items() if words.search(text)]
    if Defect.NO_REASONING in found or Defect.NO_SIGNATURE in found:
        found.remove(Defect.REASONING)  # Dropping more of it would make that worse.
    return tuple(found)


def _names_another_field(body: Any) -> bool:
    error = body.get("error") if isinstance(body, dict) else None
    name = error.get("param") if isinstance(error, dict) else None
    return isinstance(name, str) and name.isidentifier() and not wordings.HISTORY.match(name)


def _telling(value: Any, depth: int = 6) -> Iterator[str]:
    if isinstance(value, str):
        yield value[:_MOST_TEXT]
    elif isinstance(value, list) and value and depth and isinstance(value[0], dict):
        yield from _telling(value[0], depth - 1)
    elif isinstance(value, dict) and depth:
        if type(value.get("n_ctx")) is int:
            yield f"n_ctx {value['n_ctx']}"
        for key in _TELLING:
            yield from _telling(value.get(key), depth - 1)


def _number(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.search(text)
    return int(next(filter(None, match.groups())).replace(",", "")) if match else 0
