"""The images and files that a message holds inline, as `data:` URLs."""

import base64
import re
import struct
from contextlib import suppress
from typing import NamedTuple

_DATA_URL = re.compile(r"data:([^;,]*)([^,]*);base64,")
_BARE_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]+")
_CHARSET = re.compile(r"charset=\"?([\w-]+)", re.IGNORECASE)
_PDF_IN_BASE64 = "JVBERi"
_HEAD_CHARS = 200
_HEADER_CHARS = 2**19  # A JPEG's size follows its metadata, which may hold a thumbnail.
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 1000


class Inline(NamedTuple):
    media_type: str
    base64: str
    charset: str = "utf-8-sig"


def inline_data(url: str) -> Inline | None:
    """None for a link. OpenAI also takes a file as base64 alone, with no `data:` in front."""
    if head := _DATA_URL.match(url[:_HEAD_CHARS]):
        media_type = head[1].lower().replace("image/jpg", "image/jpeg")
        inline = Inline(media_type, url[head.end() :])
        if charset := _CHARSET.search(head[2]):
            inline = inline._replace(charset=charset[1])
    elif _BARE_BASE64.fullmatch(url[:_HEAD_CHARS]):
        inline = Inline("application/octet-stream", url)
    else:
        return None
    is_pdf = inline.base64.startswith(_PDF_IN_BASE64)
    return inline._replace(media_type="application/pdf") if is_pdf else inline


def text_in(url: str) -> str | None:
    """The content of a file that is text, such as CSV, JSON or code, whatever type it was given."""
    inline = inline_data(url)
    if inline and inline.media_type != "application/pdf":
        with suppress(ValueError, LookupError):
            text = base64.b64decode(inline.base64).decode(inline.charset)
            return None if "\0" in text else text
    return None


def longest_side(url: str) -> int | None:
    """In pixels. None for a link, and for what is not a PNG, JPEG, GIF or WebP image."""
    if inline := inline_data(url):
        with suppress(ValueError, IndexError, struct.error):
            return max(_sides(base64.b64decode(inline.base64[:_HEADER_CHARS])), default=None)
    return None


def _sides(image: bytes) -> tuple[int, ...]:
    if image.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", image, 16)
    if image.startswith(b"GIF8"):
        return struct.unpack_from("<HH", image, 6)
    if image.startswith(b"\xff\xd8"):
        at = 2
        for _ in range(_MAX_JPEG_SEGMENTS):
            if image[at + 1] in _JPEG_FRAMES:
                return struct.unpack_from(">HH", image, at + 5)
            at += 2 + int.from_bytes(image[at + 2 : at + 4])
    match image[8:16]:
        case b"WEBPVP8 ":
            return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", image, 26))
        case b"WEBPVP8L":
            (bits,) = struct.unpack_from("<I", image, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"WEBPVP8X":
            return tuple(int.from_bytes(image[at : at + 3], "little") + 1 for at in (24, 27))
    return ()
