"""Ledger rows made by hand."""

from context_guard.store.ledger import Entry

_NAMES = 0.0, "h", "t", "codex", "gpt-5.5", "turn"
_SIZES = 1000, 1000, None, None, 272_000, "estimate", 0, 1000, 0, 0, 0


def entry(**fields):
    return Entry(*_NAMES, *_SIZES, 65, 69, "ok", "forward", "ok")._replace(**fields)
