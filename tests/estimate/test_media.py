import base64
import struct

import pytest

from context_guard.apis.sizer import Sizer
from context_guard.estimate.families import Family
from context_guard.estimate.media import image_tokens


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)


def data_url(image):
    return "data:image/x;base64," + base64.b64encode(image + bytes(3000)).decode()


EXIF = b"\xff\xe1" + struct.pack(">H", 50_002) + bytes(50_000)
WEBP = b"RIFF\0\0\0\0WEBP"


@pytest.mark.parametrize(
    "image",
    [
        png(640, 320),
        b"GIF89a" + struct.pack("<HH", 640, 320),
        b"\xff\xd8" + EXIF + b"\xff\xc2\0\x11\x08" + struct.pack(">HH", 320, 640),
        WEBP + b"VP8 " + bytes(10) + struct.pack("<HH", 640, 320),
        WEBP + b"VP8L" + bytes(5) + struct.pack("<I", 639 | 319 << 14),
        WEBP + b"VP8X" + bytes(8) + (639).to_bytes(3, "little") + (319).to_bytes(3, "little"),
    ],
    ids=["png", "gif", "jpeg", "webp", "lossless webp", "extended webp"],
)
def test_an_image_is_sized_by_its_dimensions(image):
    assert image_tokens(data_url(image)) == 240


def test_a_large_image_is_capped():
    assert image_tokens(data_url(png(8000, 8000))) == 3000
    assert image_tokens(data_url(png(8000, 8000)), unscaled=True) == 12_000


@pytest.mark.parametrize("source", ["https://example.com/é.png", "", "data:,???", data_url(b"?")])
def test_an_image_of_unknown_dimensions(source):
    assert image_tokens(source) == 1844


def test_reasoning_is_sized_by_its_length_until_a_reply_reports_better():
    first, second, sizer = "r" * 7238, "s" * 7238, Sizer(Family())
    assert sizer.sealed(first) == 1000
    sizer.on_reasoning([first, second], 600)
    assert sizer.sealed(first) == sizer.sealed(second) == 300
