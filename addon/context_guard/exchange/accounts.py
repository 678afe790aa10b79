"""Whose windows a request teaches. Two accounts on one host can have different limits."""

import re

from context_guard.apis import wire
from context_guard.apis.base import Head

_ACCOUNT_IDS = "chatgpt-account-id", "anthropic-workspace-id"
_KEYS = "x-api-key", "api-key", "x-goog-api-key", "authorization"
# JWTs, and the sign-in tokens of Anthropic, Google, Copilot and AWS.
_ROTATES = re.compile(r"(?:Bearer )?(?:eyJ|sk-ant-oat|ya29\.|tid=|bedrock-api-key-)", re.IGNORECASE)
_SIGV4 = re.compile(r"AWS4-\S+ Credential=(?P<key>[^/]*)/\d+/(?P<scope>[^,]*)")
_SHARED = "-"


def credential(head: Head) -> str | None:
    return next(
        filter(None, map(head.headers.get, (*_ACCOUNT_IDS, *_KEYS))), None
    ) or head.parameter("key")


def account_of(head: Head, salt: bytes) -> str:
    found = credential(head)
    if found is None or _ROTATES.match(found):
        return _SHARED
    if signed := _SIGV4.match(found):
        # A temporary key rotates, and then only its region and service stay the same.
        found = signed["scope" if "x-amz-security-token" in head.headers else "key"]
    return wire.digest(found.removeprefix("Bearer "), salt)
