"""Calling a tool that its server runs only as a task.

The tool has started once there is a task. So nothing here sends the call again, or says that
nothing was done.

A task that fails or asks for input is an `mcp_error`. One that the server cancels or forgets is
`lost`.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mcp import Client, MCPError, types

from .... import mcp_tasks
from ....mcp_tasks import EXTENSION, TaskParams
from ....records import CallStatus
from ...context import ToolContext
from ...errors import CutOff, Failure
from ..statuses import NOT_LET_IN, with_detail
from .failures import Delivery, current_delivery, reported, unreadable
from .messages import UNREADABLE

_POLL_SECONDS = 1.0
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.1, 30.0
_REPLY_SECONDS = 60
_CANCEL_SECONDS = 1
_UNKNOWN = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
_COMPLETED = re.compile(r'"status"\s*:\s*"completed"')


async def accept_required_tasks(message: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    """Middleware for the SDK's client. A tool that can answer directly still does."""
    if not message.method.startswith("tasks/"):
        try:
            return await send(message)
        except MCPError as error:
            if message.method != "tools/call" or not asks_for_tasks(error):
                raise
    declared = message.meta.get(types.CLIENT_CAPABILITIES_META_KEY) or {}
    with_tasks = {**declared, "extensions": {EXTENSION: {}}}
    return await send(message.with_meta({types.CLIENT_CAPABILITIES_META_KEY: with_tasks}))


def asks_for_tasks(error: MCPError) -> bool:
    match error.code, error.error.data:
        case types.MISSING_REQUIRED_CLIENT_CAPABILITY, {
            "requiredCapabilities": {"extensions": dict(extensions)}
        }:
            return EXTENSION in extensions
    return False


class Task:
    def __init__(
        self,
        client: Client,
        created: dict[str, Any],
        *,
        server: str,
        closed: asyncio.Event,
        describe: Callable[[BaseException, Delivery], str],
    ) -> None:
        """`closed` and `describe` are those of the client's connection."""
        self._client = client
        self._state = created
        self._params = TaskParams(task_id=str(created.get("taskId")))
        self._subject = f"The MCP server {server}"
        self._closed = closed
        self._describe = describe

    async def result(self, context: ToolContext) -> dict[str, Any]:
        """Poll until it ends. The attempt's deadline is the only limit."""
        try:
            return await self._follow(context)
        except asyncio.CancelledError:
            await self._cancel()
            raise

    async def _follow(self, context: ToolContext) -> dict[str, Any]:
        said, pause = None, _MIN_POLL_SECONDS
        while True:
            match await self._poll():
                case {"status": "completed", "result": dict(result)}:
                    return result
                case {"status": "completed", **rest}:
                    return {"content": rest.get("result")}
                case {"status": "cancelled" | "canceled"}:
                    raise self._lost("cancelled the call's task")
                case {"status": "failed"}:
                    raise reported(f"{self._subject} failed the call's task", self._why())
                case {"status": "input_required"}:
                    await self._cancel()
                    why = "asked for input, which cannot be given, so its task was cancelled."
                    told = f"The tool {why} Part of its work may be done."
                    raise Failure("mcp_error", f"{self._subject} {why}", for_model=told)
                case {"statusMessage": str(message)} if message != said:
                    context.progress(said := message)
            await asyncio.sleep(pause)
            pause = min(2 * pause, self._interval())

    async def _poll(self) -> dict[str, Any] | None:
        """None if the server cannot answer now. The task may outlive its restart."""
        current_delivery.set(delivery := Delivery((mcp_tasks.GET.name,)))
        try:
            reply = await self._client.request(
                mcp_tasks.GET, self._params, read_timeout_seconds=_REPLY_SECONDS
            )
        except MCPError as error:
            if error.code == UNREADABLE and _COMPLETED.search(error.message):
                raise unreadable(self._subject, self._describe(error, delivery)) from None
            shut_out = delivery.response is not None and delivery.response.status_code in NOT_LET_IN
            is_unknown = delivery.is_from_server and error.code in _UNKNOWN
            if is_unknown or shut_out or self._closed.is_set():
                lost = self._lost("no longer answers for the call's task")
                raise with_detail(lost, self._describe(error, delivery)) from None
            return None
        self._state = reply.model_extra or {}
        return self._state

    async def _cancel(self) -> None:
        with suppress(MCPError, TimeoutError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await self._client.request(mcp_tasks.CANCEL, self._params)

    def _interval(self) -> float:
        asked = self._state.get("pollIntervalMs")
        if isinstance(asked, int | float) and asked > 0:
            return max(min(asked, 1000 * _MAX_POLL_SECONDS) / 1000, _MIN_POLL_SECONDS)
        return _POLL_SECONDS

    def _why(self) -> str:
        error = self._state.get("error")
        said = error.get("message") if isinstance(error, dict) else error
        said = said or self._state.get("statusMessage") or "It gave no reason."
        return self._describe(MCPError(types.INTERNAL_ERROR, str(said)), Delivery())

    def _lost(self, what: str) -> CutOff:
        return CutOff(CallStatus.LOST, "connection_lost", f"{self._subject} {what}.")
