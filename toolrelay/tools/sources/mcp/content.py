"""Turning an MCP server's result into a tool's."""

import base64
import mimetypes
from urllib.parse import unquote

from mcp import types

from ....jsontext import dumps
from ....store.media_types import BINARY, check_media_type, guess_media_type
from ...errors import Failure
from ...execution.results import Presented
from ...files import File, Image


def read_result(result: types.CallToolResult) -> Presented:
    """The model gets the text, and callers get the structured content where there is any."""
    parts = [_read_block(block) for block in result.content]
    files = [part for part in parts if isinstance(part, File)]
    text = "\n".join(part for part in parts if isinstance(part, str))
    structured = result.structured_content
    if not text and structured is not None:
        text = dumps(structured)
    if result.is_error:
        # Unlike a `ToolError`, this does not say that nothing happened.
        said = text or "It gave no reason."
        raise Failure("mcp_tool_error", said, for_model=f"The tool reported an error: {said}")
    value = text if structured is None else structured
    return Presented({"content": value, "files": files} if files else value, text)


def _read_block(block: types.ContentBlock) -> str | File:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _file(block.data, block.mime_type, name="")
        case types.ResourceLink():
            return f"[{block.name}]({block.uri}) {block.description or ''}".strip()
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"{resource.uri}:\n{resource.text}"
    return _file(resource.blob, resource.mime_type, unquote(str(resource.uri).rpartition("/")[2]))


def _file(encoded: str, given_type: str | None, name: str) -> str | File:
    """The tool has run, so a part that cannot be read does not fail the rest."""
    try:
        content = base64.b64decode(encoded)
    except ValueError:
        return "[A file in this result was not valid base64, and is left out.]"
    try:
        media_type = (
            guess_media_type(name, content) if given_type is None else check_media_type(given_type)
        )
    except ValueError:
        media_type = BINARY
    kind = media_type.partition("/")[0]
    name = name or (kind if kind in ("image", "audio") else "file") + (
        mimetypes.guess_extension(media_type) or ""
    )
    return (Image if kind == "image" else File)(content, name, media_type)
