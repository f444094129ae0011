"""Reading JSON-RPC messages as servers really write them.

The SDK drops a message that has any flaw. Its call would then wait out its timeout, or be sent
again, although the tool has run.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp import types
from pydantic_core import from_json

from ....text import shorten

UNREADABLE = -32790
"""The code of the error that stands for a reply which came whole, and is not JSON."""

_MAX_DEPTH = 100
_MAX_DIGITS = 4_000
_MAX_FALSE_STARTS = 20
_MAX_QUOTED_CHARS = 100_000

_START = re.compile(r'\{\s*"(?:jsonrpc|id|result|error|method|params)"\s*:')
_ANSWERS = re.compile(r'"(?:result|error)"\s*:')
_ID, _VERSION = r'"id"\s*:\s*"?(\d{1,18})"?', r'"jsonrpc"\s*:\s*"2.0"'
_ID_OF_REPLY = re.compile(
    rf'{_VERSION}\s*,\s*{_ID}\s*(?:\}}|,\s*"(?:result|error)")|'
    rf'\{{\s*{_ID}\s*,\s*{_VERSION}\s*,\s*"(?:result|error)"|'
    rf'{_VERSION}\s*,\s*"(?:result|error)".*,\s*{_ID}\s*\}}\s*$'
)
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_decode = json.JSONDecoder(
    strict=False, parse_int=lambda digits: digits if len(digits) > _MAX_DIGITS else int(digits)
).raw_decode


def read_messages(text: str, *, reply_to: int | str | None = None) -> list[types.JSONRPCMessage]:
    """Those in a line, an event or a body, whatever text is around them.

    `reply_to` is the request's id, where the transport shows that a reply can only be to that one.
    """
    try:
        whole = from_json(text)
        values = whole if isinstance(whole, list) else [whole]
    except ValueError:
        # A request among other text is the server's log of one of ours.
        values = [each for each in _objects_in(text) if not _is_request(each)]
    return [message for value in values if (message := _message(value, reply_to))]


def ends_in_message(text: str) -> bool:
    """Whether nothing is missing from it but a line end."""
    at = 0
    while start := _START.search(text, at):
        try:
            _, at = _decode(text, start.start())
        except (ValueError, RecursionError):
            return False
    return at > 0 and not text[at:].strip()


def unreadable_reply(text: str, request_id: int | str | None = None) -> types.JSONRPCError | None:
    """For text that holds no message: the error that ends the request which it tried to answer."""
    if not _ANSWERS.search(text):
        return None
    if request_id is None:
        if not (found := _ID_OF_REPLY.search(text)):
            return None
        request_id = int(found[found.lastindex or 0])
    start = _START.search(text)
    quoted = shorten(text[start.start() if start else 0 :].strip(), _MAX_QUOTED_CHARS)
    error = types.ErrorData(code=UNREADABLE, message=quoted)
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)


def _objects_in(text: str) -> Iterator[dict[str, Any]]:
    at = false_starts = 0
    while false_starts < _MAX_FALSE_STARTS and (start := _START.search(text, at)):
        try:
            value, at = _decode(text, start.start())
        except (ValueError, RecursionError):
            at, false_starts = start.end(), false_starts + 1
            continue
        # Without the version, it may be a part of a message that could not be read.
        if "jsonrpc" in value or not false_starts:
            yield _encodable(value, _MAX_DEPTH)


def _encodable(value: Any, depth: int) -> Any:
    """JavaScript cuts text between the halves of an emoji, which UTF-8 cannot hold."""
    if isinstance(value, str):
        return _HALF_A_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", value)
    if isinstance(value, dict | list) and not depth:
        return json.dumps(value)
    if isinstance(value, dict):
        return {_encodable(key, 0): _encodable(item, depth - 1) for key, item in value.items()}
    return [_encodable(item, depth - 1) for item in value] if isinstance(value, list) else value


def _is_request(value: dict[str, Any]) -> bool:
    return "id" in value and not value.keys() & {"result", "error"}


def _message(value: object, reply_to: int | str | None) -> types.JSONRPCMessage | None:
    # A program's output may also hold a JSON log, with an "id" and an "error" of its own.
    if not isinstance(value, dict) or ("jsonrpc" not in value and reply_to is None):
        return None
    envelope = {"jsonrpc": "2.0", "id": value.get("id") if reply_to is None else reply_to}
    error = value.get("error")
    if isinstance(error, dict) and not any(error.values()):
        error = {}
    # JavaScript writes an `Error` as {}, and Go writes an empty error beside a result.
    if error or (error in ({}, "") and value.get("result") is None):
        value = envelope | {"error": _error(error or "It gave no reason.")}
    elif "result" in value:
        result = value["result"]
        value = envelope | {"result": result if isinstance(result, dict) else {"content": result}}
    elif "jsonrpc" in value and "method" not in value:  # JavaScript leaves out an undefined result.
        value = envelope | {"result": {}}
    with suppress(ValueError):
        return types.jsonrpc_message_adapter.validate_python(value, by_name=False)
    return None


def _error(given: object) -> dict[str, object]:
    fields = given if isinstance(given, dict) else {"message": given}
    code, message = fields.get("code"), fields.get("message")
    if type(code) is int and isinstance(message, str):
        return fields
    said = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return {"code": code if type(code) is int else types.INTERNAL_ERROR, "message": said}
