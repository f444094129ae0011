"""The files in what a service or an MCP server answers."""

import mimetypes
from contextlib import suppress

from ...store.media_types import check_media_type, correct_media_type
from ..files import File, Image


def file_of(content: bytes, given_type: object, name: str = "") -> File:
    """The tool has run, so a type that is missing or wrong does not fail it."""
    declared = None
    with suppress(ValueError):
        declared = check_media_type(str(given_type))
    media_type = correct_media_type(declared, name, content)
    kind = media_type.partition("/")[0]
    stem = kind if kind in ("image", "audio") else "file"
    name = name or stem + (mimetypes.guess_extension(media_type) or "")
    return (Image if kind == "image" else File)(content, name, media_type)
