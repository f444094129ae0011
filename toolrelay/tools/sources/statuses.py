"""What an HTTP status says about whether the request had its effect."""

from collections.abc import Mapping

from ...net.retry_after import read_retry_after
from ...records import CallStatus
from ...redaction import Secrets
from ...text import shorten
from ..errors import CutOff, Failure, Retry

MAX_RETRY_AFTER_SECONDS = 3600
NOT_LET_IN = {401: "unauthorized", 403: "forbidden", 407: "unauthorized"}
"""The error type for each. They are failures, since a revoked key is for an operator to mend."""

# From a gateway that had passed the request on. Some servers also send 408 for a slow handler.
_GAVE_UP = {408, 499, 504, 522, 524, 598, 599}
_BROKE_OFF = {502, 520, 527}
_CLOUDFLARE_COULD_NOT_CONNECT = {521, 523, 525, 526}
_MOVED = {301, 307, 308}
"""Not 302 and 303, with which a service may also point to the result of its work."""


class ServiceError(Exception):
    """The service answered with neither a result nor a refusal, so it may have done the work."""


def with_detail(error: CutOff, detail: str) -> CutOff:
    """Any caller may read a `CutOff`'s message, so a service's own words go in the traceback."""
    error.add_note(detail)
    return error


def describe_refusal(status: int, body: str) -> str:
    said = Secrets().hide(body)  # A cut could leave the start of a credential.
    return f"HTTP {status}: {shorten(said, 2_000) or 'refused'}"


def error_for_status(
    subject: str, status: int, headers: Mapping[str, str], body: str
) -> Exception | None:
    """None for a success, and for a 4xx with which the service refused this one request."""
    said = f"{subject} answered {status}."
    from_cloudflare = headers.get("server", "").lower() == "cloudflare"
    if status == 429 or (status in _CLOUDFLARE_COULD_NOT_CONNECT and from_cloudflare):
        wait = read_retry_after(headers.get("retry-after", ""))
        after = wait and min(wait, MAX_RETRY_AFTER_SECONDS)
        return Retry(said, after=after, pause_limit=status == 429)
    if status in NOT_LET_IN:
        refusal = describe_refusal(status, body)
        told = f"The tool was refused access, and nothing was done. {refusal}"
        said = f"{subject} answered {refusal}"
        return Failure(NOT_LET_IN[status], said, for_model=told, harmless=True)
    if status in _GAVE_UP:
        return with_detail(CutOff(CallStatus.TIMED_OUT, "timeout", said), body)
    if status in _BROKE_OFF:
        return with_detail(CutOff(CallStatus.LOST, "connection_lost", said), body)
    if status >= 500:
        return ServiceError(f"{subject} answered {status}: {body}")
    if not 300 <= status < 400:
        return None
    said = f"{subject} answered {status}, and the redirect is not followed. Use the final URL."
    if status in _MOVED:
        told = "The tool's service has moved. Nothing was done."
        return Failure(ServiceError.__name__, said, for_model=told, harmless=True)
    return ServiceError(said)
