"""Estimates for content whose length says little about its tokens."""

import base64
import math
import re
import struct
from contextlib import suppress
from typing import NamedTuple

ATTACHMENT_TOKENS = 500
"""A file, audio or unknown binary. The next real usage corrects it."""

UNKNOWN_IMAGE_TOKENS = 1844

_MOST_PATCHES_UNSCALED = 10_000
_PDF_IN_BASE64 = "JVBERi"
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_FORMATS = {
    "png": re.compile(rb"(?s)\x89PNG.*IEND"),
    "jpeg": re.compile(rb"(?s)\xff\xd8.*\xff\xd9"),
    "gif": re.compile(rb"GIF8"),
    "webp": re.compile(rb"(?s)RIFF....WEBP"),
    "heic": re.compile(rb"(?s)....ftyphei"),
}
_BYTES_PER_PAGE = 50_000
# Base64 characters to decode: the short length finds most headers, the long one gets past EXIF.
_HEADER_LENGTHS = (2048, 200_000)

# Measured on 65 recorded replies (r = 0.995).
_ENVELOPE_CHARACTERS = 1088
_CHARACTERS_PER_TOKEN = 6.15
_SIGNATURE_ENVELOPE = 280
_SIGNATURE_CHARACTERS_PER_TOKEN = 5.5


class Vision(NamedTuple):
    """An image is cut into square patches, after being scaled down to the most that are allowed."""

    patch: int = 32
    tokens_per_patch: float = 1.2
    most_patches: int = 2500


_USUAL = Vision()


def encrypted_tokens(blob: str) -> int:
    """OpenAI's encrypted reasoning and summaries."""
    return max(0, round((len(blob) - _ENVELOPE_CHARACTERS) / _CHARACTERS_PER_TOKEN))


def signature_tokens(signature: str) -> int:
    """The thinking that Claude shows may be a summary. Its signature holds all of it."""
    return max(0, round((len(signature) - _SIGNATURE_ENVELOPE) / _SIGNATURE_CHARACTERS_PER_TOKEN))


def image_tokens(source: str, vision: Vision = _USUAL, *, unscaled: bool = False) -> int:
    """`source` is a URL, a data URL or bare base64."""
    if (size := _size_of(source)) is None:
        return UNKNOWN_IMAGE_TOKENS
    patches = math.ceil(size[0] / vision.patch) * math.ceil(size[1] / vision.patch)
    most = _MOST_PATCHES_UNSCALED if unscaled else vision.most_patches
    return math.ceil(vision.tokens_per_patch * min(patches, most))


def longest_side(source: str) -> int:
    return max(_size_of(source) or [0])


def image_format(data: str) -> str | None:
    """By its bytes, in base64. None if it is cut short, or in no format that models take."""
    with suppress(ValueError):
        image = base64.b64decode(data)
        return next((name for name, shape in _FORMATS.items() if shape.match(image)), None)
    return None


def pdf_pages(source: str) -> int:
    """0 unless `source` is a PDF, as a data URL or bare base64."""
    start = source.find(",", 0, 100) + 1
    if not source.startswith(_PDF_IN_BASE64, start):
        return 0
    try:
        pdf = base64.b64decode(source[start:])
    except ValueError:
        return 0
    # Where the page objects are compressed, only the file's size gives a hint.
    return len(_PDF_PAGE.findall(pdf)) or 1 + len(pdf) // _BYTES_PER_PAGE


def _size_of(source: str) -> tuple[int, ...] | None:
    start = source.find(",", 0, 100) + 1
    for length in _HEADER_LENGTHS:
        with suppress(struct.error, ValueError):
            size = _dimensions(base64.b64decode(source[start : start + length]))
            if size and all(size):
                return size
    return None


def _dimensions(head: bytes) -> tuple[int, ...] | None:
    if head.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", head, 16)
    if head.startswith(b"GIF8"):
        return struct.unpack_from("<HH", head, 6)
    if head.startswith(b"\xff\xd8"):
        return _jpeg_dimensions(head)
    if head[8:16] == b"WEBPVP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", head, 26))
    if head[8:16] == b"WEBPVP8L":
        (bits,) = struct.unpack_from("<I", head, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if head[8:16] == b"WEBPVP8X":
        return tuple(int.from_bytes(head[at : at + 3], "little") + 1 for at in (24, 27))
    return None


def _jpeg_dimensions(head: bytes) -> tuple[int, ...] | None:
    at = 2
    for _ in range(64):
        marker, length = struct.unpack_from(">HH", head, at)
        if marker in (0xFFC0, 0xFFC1, 0xFFC2):  # Start of frame: baseline, extended, progressive.
            return struct.unpack_from(">HH", head, at + 5)
        at += 2 + length
    return None
