"""Estimates how many o200k_base tokens a text holds, without a tokenizer.

Each byte has a weight, and so has each pair of neighbouring byte classes: a space before a letter
starts a token, a vowel after a consonant seldom does. `scripts/fit-estimator` fits the weights.
"""

import re
from zlib import adler32

from context_guard.estimate.text_weights import BYTE_WEIGHTS, PAIR_WEIGHTS

# Fifteen classes and "the rest", so that a pair of them fits in one byte.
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
_CLASS_OF = bytes(
    next((index for index, members in enumerate(_CLASSES) if byte in members), len(_CLASSES))
    for byte in range(256)
)

# Weights are hundredths of a token. Shifted into 0-255 they can be summed at C speed.
_SHIFT = 128
_BYTE_TABLE = bytes(weight + _SHIFT for weight in BYTE_WEIGHTS)
_PAIR_TABLE = bytes(weight + _SHIFT for weight in PAIR_WEIGHTS)

# Rules and padding merge into long tokens, which pairs of bytes cannot see.
_RUN = re.compile(rb"([^ ])\1\1\1\1\1\1\1+")
_RUN_BYTES_PER_TOKEN = 12
_MOST_BYTES_PER_TOKEN = 128

# A long text is judged by pieces from all over it. An error weighs more in a longer one.
_PIECE = 96
_LENGTH_STEP = 1500
_FEWEST_PIECES, _MOST_PIECES = 4, 128


def text_tokens(text: str) -> int:
    if not text:
        return 0
    sample = _sample(text)
    singles, pairs, in_runs = features(sample.encode(errors="replace"))
    weights = singles.translate(_BYTE_TABLE) + pairs.translate(_PAIR_TABLE)
    tokens = (_sum(weights) - _SHIFT * len(weights)) / 100 + in_runs
    return round(max(tokens, 1, len(sample) / _MOST_BYTES_PER_TOKEN) * len(text) / len(sample))


def features(data: bytes) -> tuple[bytes, bytes, float]:
    """The bytes to weigh, the class pairs to weigh, and the tokens in the runs left out of both."""
    kept = _RUN.sub(rb"\1", data) if _may_have_run(data) else data
    classes = int.from_bytes(kept.translate(_CLASS_OF))
    pairs = (classes >> 4 | classes).to_bytes(len(kept))[1:]
    return kept, pairs, (len(data) - len(kept)) / _RUN_BYTES_PER_TOKEN


def _sum(data: bytes) -> int:
    """Several times faster than `sum`: for 256 bytes, the low half of Adler-32 is their sum."""
    total = 0
    for at in range(0, len(data), 256):
        total += adler32(data[at : at + 256], 0) & 0xFFFF
    return total


def _may_have_run(data: bytes) -> bool:
    """Several times faster than the pattern: a repeated byte XORs to zero with its neighbour."""
    solid = data.translate(None, b" ")
    number = int.from_bytes(solid)
    return b"\0\0\0\0\0\0\0" in (number ^ number >> 8).to_bytes(len(solid))


def _sample(text: str) -> str:
    if len(text) <= _FEWEST_PIECES * _PIECE:
        return text
    pieces = min(max((len(text) // _LENGTH_STEP) ** 2, _FEWEST_PIECES), _MOST_PIECES)
    step = len(text) // pieces
    # Each from the middle of its stretch, since how a text begins is seldom typical of it.
    starts = range((step - _PIECE) // 2, step * pieces, step)
    return "".join([text[at : at + _PIECE] for at in starts])
