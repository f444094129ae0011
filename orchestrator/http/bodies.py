"""Reading a JSON body that can be stored and sent on as it is. The middleware limits its size."""

import sys
from codecs import BOM_UTF8
from functools import partial
from itertools import chain
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request

from toolrelay.jsontext import TooDeep, levels

from ..offload import offload
from ..service.errors import InvalidRequest
from .problems import Refusal, invalid

MAX_DEPTH = 64
_MAX_FIELDS = 1000


async def read_object(request: Request) -> dict[str, Any]:
    """The body's JSON object, or an empty one for no body."""
    content = await request.body()
    if not content:
        return {}
    # A page on another site can send a form or plain text without asking the browser first.
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise Refusal(415, "not_json", "Send the body with `Content-Type: application/json`.")
    return await offload(partial(_parse_body, content), size=len(content))


def _parse(content: bytes) -> Any:
    try:
        # This parser refuses invalid UTF-8 and lone surrogates, and its errors quote nothing.
        return from_json(content.removeprefix(BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise invalid("body", f"Cannot be read as JSON in UTF-8: {error}.") from None


def _parse_body(content: bytes) -> dict[str, Any]:
    body = _parse(content)
    if not isinstance(body, dict):
        raise invalid("body", "Must be a JSON object.")
    if len(body) > _MAX_FIELDS:
        raise invalid("body", f"Has more than {_MAX_FIELDS} fields.")
    for field, value in body.items():
        if flaw := flaw_in_json(value):
            raise invalid(field, flaw)
    return body


def json_object(field: str, text: str | bytes) -> dict[str, Any]:
    """The same for JSON in a header or a form's field."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidRequest(field, f"Is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InvalidRequest(field, 'Must be a JSON object, such as {"name": "value"}.')
    if flaw := flaw_in_json(value):
        raise InvalidRequest(field, flaw)
    return value


def flaw_in_json(value: object) -> str | None:
    """`value` is a field of a body, and so stands one level down."""
    try:
        for item in chain.from_iterable(levels(value, max_depth=MAX_DEPTH - 1)):
            if type(item) in (int, float) and abs(item) > sys.float_info.max:
                return "Holds a number that is too large."
    except TooDeep:
        return f"Nests more than {MAX_DEPTH} levels deep."
    return None
