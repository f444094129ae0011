"""Telling a failed call that did nothing from one that may have run."""

import json
import re
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from ....records import CallStatus
from ...errors import CutOff, Failure, Retry
from ..statuses import ServiceError, error_for_status, with_detail

_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_ABOUT_THE_RESULT = re.compile(r"output (validation|schema)|structured content", re.IGNORECASE)
"""The TypeScript SDK also says "invalid params" when a tool has run and its result is invalid."""
_BROKEN_STREAM = re.compile(r"SSE stream failed|connection closed", re.IGNORECASE)
"""From the SDK, or from a server that is a proxy for another. Their code has other uses too."""


@dataclass
class Delivery:
    """What HTTP showed of one call. The SDK's errors leave the status out."""

    accepted: bool = False
    """A request got a 2xx, so the tool may have run, whatever a later request got."""
    response: httpx2.Response | None = None
    """The last, unless it was a 2xx."""


current_delivery: ContextVar[Delivery | None] = ContextVar("delivery", default=None)


async def note_response(response: httpx2.Response) -> None:
    """A hook for the HTTP client. The SDK sends each request in the context of its caller."""
    delivery, request = current_delivery.get(), response.request
    if delivery is None or request.method != "POST":
        return
    if json.loads(await request.aread()).get("method") == "tools/call":
        delivery.accepted |= response.is_success
        delivery.response = None if response.is_success else response


def session_has_ended(error: MCPError, delivery: Delivery) -> bool:
    """Whether the call was refused unread, by a server that no longer knows the connection."""
    if delivery.accepted or (response := delivery.response) is None:
        return False
    # The protocol asks for 404, but many servers answer 400.
    return isinstance(error, SessionNotFoundError) or (
        response.status_code == 400
        and "mcp-session-id" in response.request.headers
        and error.code != types.INVALID_PARAMS
        and (error.code == types.INTERNAL_ERROR or "session" in error.message.lower())
    )


def meaning_of(error: MCPError, delivery: Delivery, *, server: str, why: str) -> Exception:
    """What the call raises. `why` is the error's text, without credentials."""
    subject = f"The MCP server {server}"
    gone = f"{subject} went away after the call was sent."
    lost = with_detail(CutOff(CallStatus.LOST, "connection_lost", gone), why)
    if isinstance(error, ConnectionClosedError):
        # A connection can also be refused when the SDK tries to resume a broken response.
        if isinstance(error.__cause__, _NEVER_CONNECTED) and not delivery.accepted:
            return Retry(f"{subject} could not be reached. {why}")
        return lost
    if (response := delivery.response) is not None:
        if delivery.accepted:
            return lost
        if known := error_for_status(subject, response.status_code, response.headers, why):
            return known
        if error.code != types.INVALID_PARAMS:
            status = response.status_code
            told = f"The tool's server refused the call with HTTP {status}. Nothing was done."
            said = f"{subject} answered {status}: {why}"
            return Failure("mcp_refused", said, for_model=told, harmless=True)
    if error.code == types.REQUEST_TIMEOUT:
        late = CutOff(CallStatus.TIMED_OUT, "timeout", f"{subject} gave up waiting.")
        return with_detail(late, why)
    if error.code == types.PARSE_ERROR:
        unread = f"{subject} sent an answer that was cut short or could not be read."
        return CutOff(CallStatus.LOST, "connection_lost", unread)
    if error.code == types.CONNECTION_CLOSED and _BROKEN_STREAM.search(error.message):
        return lost
    told = f"The tool refused the call: {why}"
    if error.code == types.INVALID_PARAMS and not _ABOUT_THE_RESULT.search(error.message):
        return Failure("mcp_invalid_params", why, for_model=told, harmless=True)
    if error.code == types.METHOD_NOT_FOUND:
        return Failure("mcp_refused", why, for_model=told, harmless=True)
    return ServiceError(f"{subject} answered with error {error.code}: {why}")
