"""Estimates how many o200k_base tokens a text holds, without a tokenizer.

Each byte has a weight, and so has each pair of neighbouring byte classes: a space before a letter
starts a token, a vowel after a consonant seldom does. `scripts/fit-estimator` fits the weights.
"""

import re
from binascii import unhexlify
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter

from context_guard.estimate.text_weights import BYTE_WEIGHTS, PAIR_WEIGHTS

# Fifteen classes and "the rest", so that each is a hex digit, and a pair of them one byte.
_CLASSES = (
    b"aeo",
    b"iuy",
    b"tnsr",
    b"hlcdm",
    b"pfgbw",
    b"kvjzxq",
    b"ABCDEFGHIJKLMNOPQRSTUVWXYZ",
    b"0123456789",
    b" \t",
    b"\r\n",
    b".,:;",
    b"-_=*#/~",
    bytes(range(0x80, 0xA0)),
    bytes(range(0xA0, 0xC0)),
    bytes(range(0xC0, 0x100)),
)
_CLASS_DIGITS = b"".join(
    b"%x" % next((n for n, members in enumerate(_CLASSES) if byte in members), len(_CLASSES))
    for byte in range(256)
)

# Weights are hundredths of a token. Shifted into 0-255 they can be summed at C speed.
_SHIFT = 128
_BYTE_TABLE = bytes(weight + _SHIFT for weight in BYTE_WEIGHTS)
_PAIR_TABLE = bytes(weight + _SHIFT for weight in PAIR_WEIGHTS)

# Ruler lines (-----) and padding merge into long tokens, which pairs of bytes cannot see.
_RUN = re.compile(rb"([^ ])\1\1\1\1\1\1\1+")
# The pattern is slow, so it is tried only where three pairs of like bytes stand in a row.
_RUN_DIGITS = b"".join(b"f" if byte == ord(" ") else b"%x" % (byte % 15) for byte in range(256))
_TWINS = bytes(pair in range(0, 0xFF, 0x11) for pair in range(256))
_RUN_BYTES_PER_TOKEN = 12
_MOST_BYTES_PER_TOKEN = 128

# A long text is judged by pieces from all over it. An error weighs more in a longer one.
_SMALL_PIECE, _PIECE = 64, 96
_LENGTH_STEP = 1500
_GRAIN = 64
"""Texts whose lengths differ by less are sampled at the same places."""
_FEWEST_PIECES, _MOST_PIECES = 4, 128
_WHOLE = _FEWEST_PIECES * _SMALL_PIECE


def text_tokens(text: str) -> int:
    """Written for speed: a long history calls it thousands of times."""
    length = len(text)
    if not length:
        return 0
    sample = text if length <= _WHOLE else "".join(_sampler(length // _GRAIN)(text))
    singles, pairs, in_runs = features(sample.encode("utf-8", "replace"))
    weights = singles.translate(_BYTE_TABLE) + pairs.translate(_PAIR_TABLE)
    total = sum(weights) - _SHIFT * len(weights)
    tokens = (total / 100 + in_runs) * length / len(sample)
    least = length / _MOST_BYTES_PER_TOKEN
    return int((tokens if tokens > least else least) + 0.5) or 1


def features(data: bytes) -> tuple[bytes, bytes, float]:
    """The bytes to weigh, the class pairs to weigh, and the tokens in the runs left out of both."""
    in_runs = 0.0
    twins = unhexlify(data[: len(data) & ~1].translate(_RUN_DIGITS)).translate(_TWINS)
    if twins.find(b"\1\1\1") >= 0:
        kept = _RUN.sub(rb"\1", data)
        data, in_runs = kept, (len(data) - len(kept)) / _RUN_BYTES_PER_TOKEN
    digits = data.translate(_CLASS_DIGITS)
    # The pairs that start at even places, and then those that start at odd ones.
    twice = digits[:-1] + digits[1:] if len(digits) & 1 else digits + digits[1:-1]
    return data, unhexlify(twice), in_runs


@lru_cache(maxsize=128)
def _sampler(grains: int) -> Callable[[str], tuple[str, ...]]:
    length, pieces, size = grains * _GRAIN, _FEWEST_PIECES, _SMALL_PIECE
    if (steps := length // _LENGTH_STEP) >= 3:
        pieces, size = min(steps * steps, _MOST_PIECES), _PIECE
    step = length // pieces
    # Each from the middle of its stretch, since how a text begins is seldom typical of it.
    starts = range((step - size) // 2, step * pieces, step)
    return itemgetter(*[slice(at, at + size) for at in starts])
