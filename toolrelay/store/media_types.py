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
_KNOWN_BY_BYTES = (*SHOWN_TO_MODELS, "application/pdf")
_MIN_SIGNATURE_BYTES = 3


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
    return named or _signatures(start).get(PurePath(name).suffix.lower(), BINARY)


def known_by_bytes(start: bytes) -> str | None:
    """The type of an image that models can see, or of a PDF."""
    return next((kind for kind in _signatures(start).values() if kind in _KNOWN_BY_BYTES), None)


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
