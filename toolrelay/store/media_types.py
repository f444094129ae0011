"""What kind of file something is."""

import mimetypes
import re
from pathlib import PurePath

BINARY = "application/octet-stream"
SHOWN_TO_MODELS = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Models refuse a request in which an image is not what it is said to be."""
START_BYTES = 4096
"""How much of a file is enough to tell its type."""

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,60}/[\w.+-]{1,100}", re.ASCII)
# Exact, where puremagic takes anything that starts with RIFF for a WebP image, a WAV file too.
_KNOWN_BY_BYTES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-\d",
}
_OTHER_IMAGES = {
    "image/heic": rb"....ftyphei[cx]",
    "image/avif": rb"....ftypavif",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/bmp": rb"BM....\0\0\0\0",
}
_MIN_SIGNATURE_BYTES = 3
_OFTEN_WRONG = re.compile(r"^(image|text)/|[/-](pdf|json|download|binary|unknown)$")


def check_media_type(given: str) -> str:
    """Without its parameters. Raises `ValueError` if it is no media type."""
    if not _MEDIA_TYPE.fullmatch(bare := given.partition(";")[0].strip().lower()):
        raise ValueError("A media type looks like application/pdf or image/png.")
    return bare


def guess_media_type(name: str, start: bytes) -> str:
    """From its first bytes if they settle it, and otherwise from its name.

    Most formats need the name: text has no signature, and a workbook starts like any ZIP file.
    """
    if known := known_by_bytes(start):
        return known
    named, compressed = mimetypes.guess_type(name)
    if compressed:
        return BINARY
    # A slim image has no table of types, and Python's own lacks even .docx.
    named = named or _signatures(start).get(PurePath(name).suffix.lower())
    return named or _first_match(_OTHER_IMAGES, start) or BINARY


def correct_media_type(declared: str | None, name: str, start: bytes) -> str:
    """Senders go by a file's name, or have one type for everything. Any other type is kept."""
    if not declared or declared.endswith("/octet-stream"):
        return guess_media_type(name, start)
    return (_OFTEN_WRONG.search(declared) and known_by_bytes(start)) or declared


def known_by_bytes(start: bytes) -> str | None:
    """The type of an image that models can see, or of a PDF."""
    return _first_match(_KNOWN_BY_BYTES, start)


def _first_match(patterns: dict[str, bytes], start: bytes) -> str | None:
    return next((kind for kind, each in patterns.items() if re.match(each, start, re.DOTALL)), None)


def _signatures(start: bytes) -> dict[str, str]:
    """By suffix, the types of the formats that start like this, likeliest first."""
    import puremagic  # It reads its table, for 13 ms and 1 MB, and most workers see no file.

    try:
        matches = puremagic.magic_string(start[:START_BYTES])
    except (puremagic.PureError, ValueError):
        return {}
    found: dict[str, str] = {}
    for match in matches:
        if match.mime_type and match.offset >= 0 and len(match.byte_match) >= _MIN_SIGNATURE_BYTES:
            found.setdefault(match.extension, match.mime_type)
    return found
