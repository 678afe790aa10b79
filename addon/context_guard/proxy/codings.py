"""Content codings. mitmproxy's own decoding has no bound: 6 KB can become 200 MB."""

import zlib

import brotli  # Comes with mitmproxy.
import zstandard

from context_guard.apis.wire import MOST_BYTES, Unreadable

_MOST_RATIO = 200
_ANY_RATIO_UP_TO = 16 * 2**20
_BROTLI_STEP = 16


def decode(body: bytes, coding: str) -> bytes:
    coding = coding.strip().lower()
    if coding in ("", "identity"):
        return body
    limit = min(MOST_BYTES, max(_ANY_RATIO_UP_TO, _MOST_RATIO * len(body)))
    try:
        decoded = _decode(body, coding, limit + 1)
    except (zlib.error, zstandard.ZstdError, brotli.error):
        raise Unreadable("it does not decompress") from None
    if len(decoded) > limit:
        raise Unreadable(f"it decompresses to over {limit // 2**20} MiB")
    return decoded


def _decode(body: bytes, coding: str, most: int) -> bytes:
    if coding == "zstd":
        return zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most)
    if coding in ("gzip", "deflate"):
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, most)
    if coding != "br":
        raise Unreadable("its content coding is unknown")
    decoder, decoded = brotli.Decompressor(), bytearray()
    for at in range(0, len(body), _BROTLI_STEP):
        decoded += decoder.process(body[at : at + _BROTLI_STEP])
        if len(decoded) >= most:
            break
    return bytes(decoded)
