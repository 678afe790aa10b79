"""Text and images of known kinds and sizes."""

import random
import struct
import zlib

from rig.formats import count

_WORDS = (  # noqa: SIM905
    "the of and to in that it is was for on are as with they be at one have this from or had by "
    "but some what there we can out other were all your when up use word how said each which "
    "their time will way about many then them would write like these long make thing see window "
    "thread request summary compiler function measure careful result yesterday important"
).split()


def prose(tokens, seed=0):
    """About that many o200k tokens."""
    rng = random.Random(seed)
    sentences = (" ".join(rng.choices(_WORDS, k=11)).capitalize() for _ in range(tokens // 12 or 1))
    return ". ".join(sentences) + "."


def logs(tokens, seed=0):
    """Dense text, at about two bytes a token: what fools a count of bytes."""
    rng = random.Random(seed)
    lines = []
    while tokens > 0:
        clock = ":".join(f"{rng.randrange(60):02}" for _ in range(3))
        peer = ".".join(str(rng.randrange(256)) for _ in range(4))
        line = f"{clock}.{rng.randrange(1000):03} W {peer} {rng.getrandbits(32):08x} "
        lines.append(line + f"{rng.choice(_WORDS)} rc={rng.randrange(600)} {rng.random():.4f}s\n")
        tokens -= count(lines[-1])
    return "".join(lines)


def noise(side, seed=0):
    """A square PNG that does not compress: three bytes a pixel."""
    rng = random.Random(seed)
    rows = b"".join(b"\0" + rng.randbytes(3 * side) for _ in range(side))
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows, 1), b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def pdf(pages, padding=0):
    """A valid PDF of blank pages, made larger by a comment of that many bytes."""
    kids = " ".join(f"{n} 0 R" for n in range(3, 3 + pages))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {pages} >>",
    ]
    objects += ["<< /Type /Page /Parent 2 0 R /MediaBox [0 0 99 99] >>"] * pages
    text, offsets = f"%PDF-1.4\n%{random.Random(padding).randbytes(padding // 2).hex()}\n", []
    for n, content in enumerate(objects, 1):
        offsets.append(len(text))
        text += f"{n} 0 obj\n{content}\nendobj\n"
    table = "".join(f"{offset:010} 00000 n \n" for offset in offsets)
    size = len(objects) + 1
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n"
    return f"{text}xref\n0 {size}\n0000000000 65535 f \n{table}{trailer}".encode()
