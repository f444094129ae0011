"""What the handlers of calls and of tasks share."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext

from toolrelay.errors import ToolrelayError
from toolrelay.records import Run
from toolrelay.store.names import is_shown

from .request import McpRequest
from .results import result_of

_MAX_IMAGE_BYTES = 16_000_000

Context = ServerRequestContext[Any]


def request_of(ctx: Context) -> McpRequest:
    assert ctx.request is not None
    request: McpRequest = ctx.request.state.mcp
    return request


@contextmanager
def as_mcp_error() -> Iterator[None]:
    """The SDK would say only "Internal server error"."""
    try:
        yield
    except ToolrelayError as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None


async def whole_result(request: McpRequest, run: Run) -> types.CallToolResult:
    return result_of(run, await _images_in(request, run))


async def _images_in(request: McpRequest, run: Run) -> list[types.ImageContent]:
    """Those that fit. The text has the ids of all, and an error here would invite a second call."""
    images, room = [], _MAX_IMAGE_BYTES
    for file in run.files:
        if is_shown(file.id) and file.size <= room:
            room -= file.size
            with suppress(ToolrelayError):
                chunks = request.service.files.content(request.caller, file.id)
                data = base64.b64encode(b"".join([chunk async for chunk in chunks])).decode()
                images.append(types.ImageContent(data=data, mime_type=file.media_type))
    return images
