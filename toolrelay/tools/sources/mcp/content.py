"""Turning an MCP server's result into a tool's. The tool has run, so no odd part fails it."""

import base64
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from pydantic_core import from_json, to_json

from ....store.names import MAX_FILES
from ....text import shorten
from ...errors import Failure
from ...execution.results import Presented
from ...files import File
from ..files import file_of

_ERROR_FLAGS = ("isError", "is_error")
_STRUCTURED = ("structuredContent", "structured_content", "toolResult")
_OF_THE_PROTOCOL = {"content", "_meta", "resultType", "ttlMs", "cacheScope", *_ERROR_FLAGS}
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,")


def read_result(result: Mapping[str, Any], *, for_user: bool = False) -> Presented:
    """Callers get the structured content where there is any.

    The model gets the text, and then any data that the text does not repeat. `for_user` leaves that
    data out of a text which no model reads.
    """
    content = result.get("content")
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    parts = [_read_block(block) for block in blocks]
    files = [part for part in parts if isinstance(part, File)]
    texts = [part for part in parts if isinstance(part, str)]
    structured, others = _data_of(result)
    is_error = any(result.get(flag) not in (None, False, "false", "") for flag in _ERROR_FLAGS)
    if left_out := files[0 if is_error else MAX_FILES :]:
        texts.append(f"[{len(left_out)} of this result's files could not be kept.]")

    text = "\n".join(texts)
    value = text if structured is None else structured
    if is_error or not (for_user and text):
        more = [each for each in (structured, others) if each is not None]
        unsaid = [_as_json(each) for each in more if not _repeats(texts, each)]
        text = "\n".join(filter(None, [text, *unsaid]))
    if is_error:
        # Unlike a `ToolError`, this does not say that nothing happened.
        said = text or "It gave no reason."
        raise Failure("mcp_tool_error", said, for_model=f"The tool reported an error: {said}")
    return Presented({"content": value, "files": files[:MAX_FILES]} if files else value, text)


def _data_of(result: Mapping[str, Any]) -> tuple[object, object]:
    """The structured content, and any fields that the protocol does not have."""
    fields = {
        name: value
        for name, value in result.items()
        if name not in _OF_THE_PROTOCOL and value is not None
    }
    structured = next((fields.pop(name) for name in _STRUCTURED if name in fields), None)
    if structured is None and not result.get("content"):
        return fields or None, None
    return structured, fields or None


def _repeats(texts: list[str], data: object) -> bool:
    """Servers should also send their data as text. Python's wrap a list or a text in an object."""
    said: list[object] = []
    for text in texts:
        try:
            said.append(from_json(text))
        except ValueError:
            said.append(text)
    is_wrapped = isinstance(data, dict) and data.keys() == {"result"}
    forms = [data, data["result"]] if isinstance(data, dict) and is_wrapped else [data]
    return bool(texts) and any(form in (*said, *texts, said, texts) for form in forms)


def _read_block(block: Any) -> str | File:
    match block:
        case str():
            return block
        case {"type": "image" | "audio", "data": str(data)}:
            return _file(data, block.get("mimeType") or block.get("mime_type"), name="")
        case {"type": "image", "source": {"data": str(data)} as source}:  # Anthropic's form.
            return _file(data, source.get("media_type"), name="")
        case {"type": "resource_link", "uri": str(uri), "name": str(name)}:
            return f"[{name}]({uri}) {block.get('description') or ''}".strip()
        case {"type": "resource", "resource": {"blob": str(blob)} as resource} if blob:
            name = unquote(str(resource.get("uri") or "").rpartition("/")[2])
            return _file(blob, resource.get("mimeType"), name)
        case {"type": "resource", "resource": {"text": str(text), "uri": str(uri)}}:
            return f"{uri}:\n{text}"
        case {"type": "text", "text": str(text)}:
            return text
    return _as_json(block)


def _file(encoded: str, given_type: object, name: str) -> str | File:
    bare = "".join(_DATA_URL.sub("", encoded, count=1).split()).rstrip("=")
    try:
        content = base64.b64decode(bare + "=" * (-len(bare) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return f"[A file in this result is left out, as it is not base64: {shorten(encoded, 500)}]"
    return file_of(content, given_type, name)


def _as_json(value: object) -> str:
    return to_json(value, inf_nan_mode="strings").decode()
