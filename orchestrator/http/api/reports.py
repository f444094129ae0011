"""Reading what a job posts to its completion URL. Other people's services choose the format."""

import json
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from email.message import Message
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from toolrelay.store.media_types import known_by_bytes
from toolrelay.store.names import MAX_FILES
from toolrelay.tools.execution.plain import encodable
from toolrelay.tools.execution.results import encode_result

from ...offload import offload
from ...service.completions import Attachment, Posted
from ...service.errors import InvalidRequest, TooLarge
from ..bodies import flaw_in_json
from ..problems import Refusal

_FORM = "application/x-www-form-urlencoded"
_MAX_FIELDS = 10_000
_NO_CHARSET = ("binary", "unknown-8bit", "")
"""As `file --mime` says of a file that is not text."""


async def read_report(request: Request) -> Posted:
    """Raises `InvalidRequest` or `TooLarge`, whose messages quote nothing of the body."""
    try:
        content = await request.body()
    except Refusal as refusal:
        raise TooLarge(refusal.detail) from None
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise InvalidRequest("Content-Encoding", "Send the body without compressing it.")
    declared = Message()
    declared["content-type"] = request.headers.get("content-type", _FORM)
    if declared.get_content_type() == "multipart/form-data":
        return await _read_multipart(request)
    return await offload(partial(_read, content or b"null", declared), size=len(content))


def _read(content: bytes, declared: Message) -> Posted:
    """JSON is taken under any type, since `curl -d` calls everything a form."""
    with suppress(ValueError):
        value = from_json(content, allow_inf_nan=False)
        is_number = isinstance(value, float) and declared.get_content_maintype() == "text"
        if is_number and str(value) != (text := content.decode().strip()):
            return Posted(text)  # Such as the version 1.10, or the id 12e345.
        if not flaw_in_json(value):
            return Posted(value)
    media_type, charset = declared.get_content_type(), declared.get_content_charset("utf-8")
    if charset in _NO_CHARSET:
        charset = "utf-8"
    try:
        text = content.decode(charset, errors="surrogateescape").removeprefix("\ufeff")
    except (LookupError, ValueError):
        raise InvalidRequest("Content-Type", "The body is not in this charset.") from None
    try:
        # As a tool's result, it may hold NaN, half an emoji or deep nesting.
        return Posted(from_json(encode_result(json.loads(text, strict=False), sys.maxsize) or ""))
    except (ValueError, RecursionError) as error:
        is_json = media_type.endswith("json") and not media_type.endswith("ndjson")
        if is_json or (media_type == _FORM and text.startswith("{")):
            raise InvalidRequest("body", f"Cannot be read as JSON: {error}.") from None

    is_text = media_type.startswith("text/") or media_type.endswith("xml")
    is_binary = "\0" in text or (media_type != _FORM and encodable(text) != text)
    if known_by_bytes(content) or (is_binary and not is_text):
        return Posted(file := Attachment(content, "result", media_type), [file])
    if media_type == _FORM and _is_form(text):
        return Posted(_by_name(_form_fields(text, charset)))
    return Posted(encodable(text))


def _is_form(text: str) -> bool:
    """Unlike a sentence, XML, a link or base64, which `curl -d` sends under the same type."""
    name, _, rest = text.partition("=")
    return bool(rest.strip("=\r\n")) and not re.search(r"[\s<?]|://", name)


def _form_fields(text: str, charset: str) -> list[tuple[str, str]]:
    try:
        pairs = parse_qsl(
            text,
            keep_blank_values=True,
            encoding=charset,
            errors="surrogateescape",
            max_num_fields=_MAX_FIELDS,
        )
    except ValueError:
        raise InvalidRequest("body", f"Has more than {_MAX_FIELDS:,} fields.") from None
    return [(encodable(name), encodable(value)) for name, value in pairs]


async def _read_multipart(request: Request) -> Posted:
    pairs: list[tuple[str, str | Attachment]] = []
    limits = {"max_files": MAX_FILES, "max_fields": _MAX_FIELDS, "max_part_size": sys.maxsize}
    try:
        async with request.form(**limits) as form:
            for name, part in form.multi_items():
                if isinstance(part, UploadFile):
                    file = Attachment(await part.read(), part.filename or name, part.content_type)
                    pairs.append((name, file))
                else:
                    pairs.append((name, part))
    except (HTTPException, ValueError):
        pairs = []
    if not pairs:
        why = f"Cannot be read as a form with up to {MAX_FILES} files and {_MAX_FIELDS:,} fields."
        raise InvalidRequest("body", why)
    return Posted(_by_name(pairs), [part for _, part in pairs if isinstance(part, Attachment)])


def _by_name(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that is repeated has a list."""
    fields: dict[str, list[Any]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in fields.items()}
