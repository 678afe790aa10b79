"""Telling "too large" from the errors that only sound like it.

Providers reword these often, so each kind is known by what it speaks of and what it says of that.
Such a wording alone only raises a suspicion. A refusal is certain if it has a provider's own code
or sentence, or the status 413, or if its figures turn out to agree with the request.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from context_guard.apis import wire
from context_guard.apis.base import OWN_MARK
from context_guard.core.model import Failure, Refusal, Unit
from context_guard.core.windows import SMALLEST_WINDOW, leaves_room

REFUSAL_STATUSES = frozenset({400, 413, 422, 429, 500, 502, 503})
_INVALID = 400, 422
_TOO_LARGE, _RATE_LIMITED = 413, 429
_MOST_KEPT = 2**16
_TIMED_OUT = 408, 502, 504, 524

# An error may echo the request, so only these fields are read.
_TELLING = (
    "error",
    "errors",
    "message",
    "msg",
    "detail",
    "metadata",
    "raw",
    "code",
    "type",
    "status",
)
_MOST_TEXT = 4000
_LONGEST_MESSAGE = 200
_QUOTE = re.compile(r"""(?<!\w)(["'`])(?:(?!\1).){0,4000}?\s.*?(?:\1|$)|[{\[]\W.*""", re.DOTALL)
_NUMBER = r"(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?!\d)"
_OVER = r"(?:too (?:long|large|big)|exceed|(?:longer|larger|greater|more) than|overflow|over the)"


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace("#", _NUMBER), re.IGNORECASE | re.DOTALL)


_SOMETHING_ELSE = _any_of(
    r"rate.?limit|per (?:min|hour|day)|\bTP[MD]\b|quota|throttl|credit|billing|please wait",
    r"context size has been exceeded",  # llama.cpp: the cache that its slots share is full.
    r"\bqueue|(?:response|reply)(?: \w+){0,2} (?:is |was )?(?:too (?:large|big|long)|exceed)",
    r"(?:output|completion) token limit|failed.generation|pars\w+ (?:the )?tool.?call",
    OWN_MARK,
)
_POLICY = _any_of(
    r"content.?(?:filter|polic|manag)|usage polic|moderation|safety|guardrail|flagged"
)
# A sentence counts where a message begins, and not where one quotes it.
_CERTAIN = _any_of(
    r"context_length_exceeded|exceed_context_size|prompt_tokens_exceeded|ContextWindowExceeded",
    r"request_too_large|array_above_max_length|\bn_ctx \d",
    r"""(?:^|\n|: |- |"(?:message|msg|error)": ?")(?:the |your |this )?"""
    r"(?:(?:prompt|input) (?:is )?too (?:long|large)|request (?:payload|entity|body) (?:is )?too"
    r"|(?:input|request(?: size)?) exceeds (?:the |model )+context)",
    r"max(?:imum)? (?:context|prompt) length is|exceeds? the available context size",
    r"input token count|array too long\. Expected an array",
    r"exceeded model token limit|range of input length|`max_tokens` exceed context limit",
)
_LOOSELY_WORDED = Unit.TOKENS, Unit.BYTES, Unit.ELEMENTS
_KINDS = {
    Unit.STALE_REASONING: _any_of(r"bound to a different conversation"),
    Unit.TOOLS: _any_of(
        r"\b(?:tools|functions|function_?declarations)\W{0,4}(?:array |list )?(?:too long|exceed)",
        r"too many (?:tools|functions)|max\w* (?:number of |of )?(?:\d+ )?(?:tools|functions)\b",
        r"(?:at most|more than|up to) \d+ (?:tools|function)",
        r"'tools'.{0,10}maximum number of items",
    ),
    Unit.ELEMENTS: _any_of(
        r"\b(?:input|messages|contents)\W{1,4}(?:array|list) (?:is )?(?:too long|exceed)",
        r"too many (?:input )?(?:messages|items)\b",
        r"(?:at most|more than|up to|maximum(?: of)?) \d+ (?:messages|input items)",
        rf"number of (?:messages|input items).{{0,40}}{_OVER}",
    ),
    Unit.STRING: _any_of(
        r"\b(?:input|messages)\b[\w.\[\]]{0,80}'?: string too long.{0,60}maximum length \d{4}",
        r"(?:content|text|arguments|output)\W{1,3}string should have at most \d{4,} characters",
    ),
    Unit.PAGES: _any_of(
        r"(?:maximum(?: of)?|at most|more than|up to) \d+ (?:PDF )?pages",
        rf"(?:PDF|document).{{0,60}}(?:too many pages|pages.{{0,30}}{_OVER}|page limit)",
    ),
    Unit.IMAGE_PIXELS: _any_of(
        rf"(?:image|dimension).{{0,80}}(?:{_OVER}|max)(?:(?!many-image).){{0,60}}\d ?p(?:ixels|x)"
    ),
    Unit.IMAGE_BYTES: _any_of(
        rf"\bimage(?: size| file)?(?: is)? {_OVER}.{{0,60}}\d ?(?:[KM]i?B|bytes)",
        r"image (?:is )?(?:below|under|smaller than) \d+ ?MB|image_too_large",
    ),
    Unit.FILES: _any_of(r"too many (?:images and documents|documents|files)", r"referenced files"),
    Unit.IMAGES: _any_of(
        r"too (?:many (?:input )?images|much media)|many-image",
        rf"(?:number of images|image count|images per).{{0,60}}(?:{_OVER}|max|limit)",
        r"(?:max\w*|limit)[a-z ]{0,20} (?:number of )?images",
        r"(?:at most|up to|more than|maximum(?: of)?|limit of) \d+ (?:input )?image",
    ),
    Unit.BYTES: _any_of(
        r"request_too_large|(?:payload|entity|body)(?: size)?(?: is)? (?:too (?:large|big)|exceed)",
        r"request (?:size )?exceed\w* the max\w* (?:allowed )?(?:size|number of bytes)",
        r"max\w* bytes (?:to|of|for|in) (?:the )?request",
        rf"request(?: body)?(?: size)?(?: is)? {_OVER}.{{0,60}}\d ?(?:[KM]i?B|bytes)",
    ),
    Unit.TOKENS: _any_of(
        rf"context.?(?:length|window|size|limit).{{0,60}}{_OVER}",
        rf"(?:{_OVER}|not fit).{{0,80}}context.?(?:length|window|size|limit)",
        r"\b(?:prompt|input|conversation|messages|history)(?:[ _](?:tokens?|length|count|size))*"
        rf"(?: \(?(?:of )?[\d,]+(?: tokens)?\)?)?[ _](?:is |are |was )?{_OVER}",
        r"max(?:imum)? (?:context|prompt|input) (?:length|window|size) (?:is|of)",
        r"token limit (?:was )?exceeded|too many (?:input|prompt) tokens",
        r"exceed\w* (?:the )?(?:model(?:'s)? )?(?:input )?token limit",
        r"reduce the length of (?:the|your) (?:messages|prompt|input)",
        r"range of input length|prompt_tokens_exceeded",
    ),
}
_IN_BYTES = _any_of(r"(?:limit|maximum)[a-z ]{0,20}:? \(?# bytes")
# The first of each list that is found.
_LIMITS = {
    Unit.TOKENS: [
        _any_of(r"n_ctx\W{1,3}#"),
        _any_of(r"> #"),
        _any_of(r"# (?:tokens? )?maximum"),
        _any_of(r"max(?:imum)? [a-z ]{0,30}?(?:is|of|allowed):? \(?#", r"\[1, #\]"),
        _any_of(r"(?:context (?:size|length|window)|limit)(?: is| of|:)? \(?#"),
    ],
    Unit.BYTES: [_IN_BYTES, _any_of(r"request body ?: ?#")],
    Unit.IMAGE_BYTES: [_any_of(r"> #"), _IN_BYTES],
    Unit.IMAGE_PIXELS: [_any_of(r"# ?(?:pixels|px)\b(?!.*\d ?(?:pixels|px))")],
}
_COUNTS = [
    _any_of(r"> #", r"(?:at most|up to|more than|maximum(?: of)?|limit of) #"),
    _any_of(r"(?:max\w*|limit)(?: allowed| length| number of \w+)?(?: is| of|:)? \(?#(?! pixels)"),
]
"""How a limit on any other unit is stated."""
_MANY_IMAGES = 20
"""Above this many, Anthropic takes only smaller images."""
_SIZE = _any_of(r"# bytes >", r"(?:got an? \w+ with length|in request:) #", r": # \+ \d+ >")
_PER_MINUTE = re.compile(
    rf"tokens per min.{{0,40}}?limit:? {_NUMBER}.{{0,40}}?requested:? ~?{_NUMBER}", re.IGNORECASE
)
_OUTPUT = _any_of(
    r"# (?:tokens )?(?:in|for) the (?:completion|output)",
    r"requested # output",
    r"\+ # >",
    r"tokens'? is too large: #",
)
_REQUEST_TOKENS = _any_of(
    r"# tokens >|# \+ \d+ >|\(# (?:in (?:the messages|your prompt)|of text input)",
    r"(?:resulted in|request has|prompt contains|request \() ?# (?:input )?tokens",
    r"token count (?:of |\()#",
)


def read_status(status: int, body: bytes) -> Refusal | Failure:
    """A reply under an error status, which need not be JSON."""
    outcome: Refusal | Failure = Failure()
    if status in REFUSAL_STATUSES:
        error: Any = body[:_MOST_TEXT].decode(errors="replace")
        with suppress(wire.Unreadable):
            error = wire.parse(body)
        outcome = read_error(error, status)
    if isinstance(outcome, Failure):
        return outcome._replace(dropped=status in _TIMED_OUT)
    return outcome._replace(original=(status, body) if len(body) <= _MOST_KEPT else None)


def read_error(body: Any, status: object = None) -> Refusal | Failure:
    """`body` is an error reply or event, in any provider's envelope."""
    text = "\n".join(_telling(body))[:_MOST_TEXT]
    unit = next((unit for unit, wording in _KINDS.items() if wording.search(text)), None)
    if rate := _PER_MINUTE.search(text):
        most, requested = (int(figure.replace(",", "")) for figure in rate.groups())
        return Refusal(Unit.RATE, most, size=requested) if requested > most > 0 else Failure()
    if _SOMETHING_ELSE.search(text) or _POLICY.search(text) or status == _RATE_LIMITED:
        return Failure()
    if not (unit or status == _TOO_LARGE):
        said = wire.label(" ".join(_QUOTE.sub("...", text).split()), _LONGEST_MESSAGE)
        return Failure(invalid=status in _INVALID, message=said)
    unit = unit or Unit.BYTES
    limits = (_number(pattern, text) for pattern in _LIMITS.get(unit, _COUNTS))
    limit = next(filter(plausible_limit if unit in _LIMITS else bool, limits), None)
    certain = status == _TOO_LARGE or unit not in _LOOSELY_WORDED or bool(_CERTAIN.search(text))
    if unit is not Unit.TOKENS:
        limit = _MANY_IMAGES if "many-image" in text else limit
        return Refusal(unit, limit, certain=certain, size=_number(_SIZE, text) or None)
    output, tokens = _number(_OUTPUT, text) if limit else 0, _number(_REQUEST_TOKENS, text)
    if limit and not leaves_room(limit, output):
        unit = Unit.OUTPUT
    configured = text.startswith("n_ctx")
    return Refusal(
        unit, limit, output, certain=certain, configured=configured, tokens=tokens or None
    )


def plausible_limit(limit: Any) -> bool:
    return type(limit) is int and SMALLEST_WINDOW <= limit < 10**9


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
