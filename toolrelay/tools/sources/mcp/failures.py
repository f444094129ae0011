"""Telling a failed call that did nothing from one that may have run."""

import re
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from ....records import CallStatus
from ...errors import CutOff, Failure, Retry
from ..statuses import NOT_LET_IN, ServiceError, error_for_status, with_detail
from .messages import UNREADABLE
from .source import McpTools
from .variables import has_secret

_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_ABOUT_THE_RESULT = re.compile(r"output (validation|schema)|structured content", re.IGNORECASE)
"""The TypeScript SDK also says "invalid params" when a tool has run and its result is invalid."""
_ABOUT_THE_SESSION = re.compile(r"session|initiali[sz]", re.IGNORECASE)
_BROKEN_STREAM = re.compile(r"SSE stream failed|connection closed", re.IGNORECASE)
"""From the SDK, or from a server that is a proxy for another. Their code has other uses too."""


@dataclass
class Delivery:
    """What HTTP showed of the requests with these methods. The SDK's errors have no status."""

    methods: Collection[str] = ("tools/call",)
    accepted: bool = False
    """A request got a 2xx, so the tool may have run, whatever a later request got."""
    response: httpx2.Response | None = None
    """The last, unless it was a 2xx."""

    def note(self, method: str | None, response: httpx2.Response) -> None:
        if method in self.methods:
            self.accepted |= response.is_success
            self.response = None if response.is_success else response

    @property
    def body(self) -> str:
        """That of an error status."""
        return self.response.text.strip() if self.response and self.response.is_error else ""

    @property
    def is_from_server(self) -> bool:
        """Whether an error is in the server's own words, and not made up from a status."""
        return self.response is None or '"jsonrpc"' in self.body

    @property
    def turned_away(self) -> bool:
        return self.response is not None and self.response.status_code in (*NOT_LET_IN, 429)


current_delivery: ContextVar[Delivery | None] = ContextVar("delivery", default=None)


def never_connected(error: BaseException) -> bool:
    return isinstance(error.__cause__, _NEVER_CONNECTED)


def session_has_ended(error: MCPError, delivery: Delivery) -> bool:
    """Whether the call was refused unread, by a server that no longer knows the connection."""
    if delivery.accepted or (response := delivery.response) is None:
        return False
    if isinstance(error, SessionNotFoundError):
        return True
    if "mcp-session-id" not in response.request.headers or error.code == types.INVALID_PARAMS:
        return False
    # The protocol asks for 404, but many servers answer 400, and some 401, 410 or 422.
    if response.status_code in (400, 410) and not delivery.is_from_server:
        return True
    says_so = _ABOUT_THE_SESSION.search(delivery.body) is not None
    return says_so and response.status_code in (400, 401, 409, 410, 422)


def is_about_the_session(error: MCPError, delivery: Delivery) -> bool:
    """For a 404 on a new session. Some servers also send it for a record that does not exist."""
    if not isinstance(error, SessionNotFoundError):
        return False
    return not delivery.is_from_server or _ABOUT_THE_SESSION.search(delivery.body) is not None


def meaning_of_status(source: McpTools, response: httpx2.Response, why: str) -> Exception:
    """`why` is the body, without credentials."""
    subject, status = f"The MCP server {source.name}", response.status_code
    error = error_for_status(subject, status, response.headers, why)
    if error is None:
        told = f"The tool's server refused the call, and nothing was done. HTTP {status}: {why}"
        said = f"{subject} answered {status}: {why}"
        return Failure("mcp_refused", said, for_model=told, harmless=True)
    uses_secrets = any(map(has_secret, source.address.for_calls.values()))
    if isinstance(error, Failure) and status == httpx2.codes.UNAUTHORIZED and uses_secrets:
        error.error_type = "invalid_secret"  # One user's token has expired, and the tool is well.
    return error


def meaning_of(error: MCPError, delivery: Delivery, source: McpTools, why: str) -> Exception:
    """What the call raises. `why` is the error's text, without credentials."""
    subject = f"The MCP server {source.name}"
    gone = f"{subject} went away after the call was sent."
    lost = with_detail(CutOff(CallStatus.LOST, "connection_lost", gone), why)
    if isinstance(error, ConnectionClosedError):
        # A connection can also be refused when the SDK tries to resume a broken response.
        if never_connected(error) and not delivery.accepted:
            return Retry(f"{subject} could not be reached. {why}")
        return lost
    if (response := delivery.response) is not None:
        if delivery.accepted:
            return lost
        meaning = meaning_of_status(source, response, why)
        if isinstance(meaning, ServiceError) and delivery.is_from_server:
            return reported(f"{subject} answered {response.status_code}", why)
        if response.status_code != httpx2.codes.BAD_REQUEST or error.code != types.INVALID_PARAMS:
            return meaning
    if error.code == UNREADABLE:
        return unreadable(subject, why)
    if error.code == types.REQUEST_TIMEOUT:
        late = CutOff(CallStatus.TIMED_OUT, "timeout", f"{subject} gave up waiting.")
        return with_detail(late, why)
    if error.code == types.PARSE_ERROR:
        unread = f"{subject} sent an answer that was cut short or could not be read."
        return CutOff(CallStatus.LOST, "connection_lost", unread)
    if error.code == types.CONNECTION_CLOSED and _BROKEN_STREAM.search(error.message):
        return lost
    told = f"The tool refused the call: {why}"
    if error.code == types.INVALID_PARAMS and _ABOUT_THE_RESULT.search(error.message):
        told = f"The tool ran, so do not call it again to repeat its effect. Its server said: {why}"
        return Failure("mcp_unreadable", why, for_model=told)
    if error.code == types.INVALID_PARAMS:
        return Failure("mcp_invalid_params", why, for_model=told, harmless=True)
    if error.code == types.METHOD_NOT_FOUND:
        return Failure("mcp_refused", why, for_model=told, harmless=True)
    return reported(f"{subject} answered with error {error.code}", why)


def unreadable(subject: str, text: str) -> Failure:
    told = (
        "The tool has answered, so do not call it again to repeat its effect. Its answer is "
        f"not valid JSON: {text}"
    )
    return Failure("mcp_unreadable", f"{subject} sent invalid JSON: {text}", for_model=told)


def reported(how: str, why: str) -> Failure:
    """Many servers report a tool's own errors like this, with a message meant for the model."""
    told = f"The tool reported an error: {why}"
    return Failure("mcp_error", f"{how}: {why}", for_model=told, final=False)
