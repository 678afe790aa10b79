"""Telling "the context is too long" from the errors that only sound like it."""

import re
from typing import Any

from context_guard.apis.base import Failure
from context_guard.core.model import Overflow

OVERFLOW_STATUSES = frozenset({400, 413, 422})

_CODES = "context_length_exceeded", "exceed_context_size_error"
_NUMBER = r"(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?!\d)"
_PHRASES = re.compile(
    "|".join(
        [
            rf"prompt is too long(?:: [\d,]+ tokens > {_NUMBER} maximum)?",
            rf"maximum (?:context|prompt) length is {_NUMBER}",
            rf"exceeds the available context size(?: \({_NUMBER} tokens\))?",
            rf"input token count .{{0,20}}exceeds the maximum number of tokens allowed \({_NUMBER}",
            rf"exceeded model token limit: {_NUMBER}",
            rf"input tokens exceed the configured limit of {_NUMBER}",
            r"exceeds the context window",
            r"input is too long for (?:the )?requested model",
            r"ContextWindowExceededError",
        ]
    ),
    re.IGNORECASE,
)
_ASKED_OUTPUT = re.compile(rf"{_NUMBER} in the (?:completion|output)")
_SMALLEST_LIMIT = 256


def read_error(body: Any) -> Overflow | Failure:
    """`body` is an error reply or event, in any provider's envelope."""
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict):
        error = error.get("error") or error
    if isinstance(error, str):
        error = {"message": error}
    if not isinstance(error, dict):
        return Failure()

    message = str(error.get("message") or error.get("detail"))[:4000]
    matches = list(_PHRASES.finditer(message))
    if not matches and error.get("code") not in _CODES and error.get("type") not in _CODES:
        return Failure()
    stated = [_number(group) for match in matches for group in match.groups() if group]
    limit = next(filter(plausible_limit, [*stated, error.get("n_ctx")]), None)

    asked = _ASKED_OUTPUT.search(message)
    if limit and asked and _number(asked[1]) >= limit:
        return Failure()  # No history, however short, would leave room for that much output.
    return Overflow(limit)


def _number(text: str) -> int:
    return int(text.replace(",", ""))


def plausible_limit(limit: Any) -> bool:
    return type(limit) is int and _SMALLEST_LIMIT <= limit < 10**9
