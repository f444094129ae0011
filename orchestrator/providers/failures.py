"""The ways in which a request to a model fails, and what may help with each."""

from collections.abc import Mapping
from enum import StrEnum

from pydantic_core import to_json

from toolrelay.errors import ToolrelayError
from toolrelay.records import Usage

from .records import Reply
from .untrusted import as_object

MAX_REPLY_BYTES = 8 * 2**20
MAX_RETRY_AFTER = 3600


class ErrorType(StrEnum):
    NOT_CONFIGURED = "model_not_configured"
    UNAUTHORIZED = "model_unauthorized"
    QUOTA = "model_quota"
    NOT_FOUND = "model_not_found"
    CONTEXT_LENGTH = "model_context_length"
    BAD_REQUEST = "model_bad_request"
    CONTENT_FILTER = "model_content_filter"
    TOO_LARGE = "model_reply_too_large"
    UNREACHABLE = "model_unreachable"
    RATE_LIMITED = "model_rate_limited"
    SERVER_ERROR = "model_server_error"
    CUT_OFF = "model_cut_off"
    TIMEOUT = "model_timeout"
    BAD_REPLY = "model_bad_reply"
    EMPTY_REPLY = "model_empty_reply"


_OUTAGES = {
    ErrorType.UNREACHABLE,
    ErrorType.RATE_LIMITED,
    ErrorType.SERVER_ERROR,
    ErrorType.CUT_OFF,
}
_MISHAPS = {ErrorType.TIMEOUT, ErrorType.BAD_REPLY, ErrorType.EMPTY_REPLY}


class ModelError(ToolrelayError):
    """One failed try at a model."""

    def __init__(self, type: ErrorType, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.type: str = type.value
        self.message = message
        self.retry_after = retry_after
        """The seconds that the server asked us to wait."""
        self.waiting_may_help = type in _OUTAGES and (retry_after or 0) <= MAX_RETRY_AFTER
        """The model is down or busy, for every run."""
        self.repeating_may_help = type in _MISHAPS
        """Only this reply went wrong. Another may go the same way, and each is paid for."""
        self.fallback_may_help = type in (*_OUTAGES, ErrorType.TIMEOUT, ErrorType.QUOTA)
        self.has_answered = False
        """Whether this model has ever answered this process. If not, its URL may be wrong."""
        self.complaint = ""
        """The server's words, if another request may pass. They may quote the prompt."""
        self.detail = ""
        """The status, and a short quote of what the server said."""
        self.reply: Reply | None = None
        """For an empty reply: the reply, whose tokens count."""
        self.usage: Usage | None = None
        """For a reply that the server spoilt or withheld: its tokens, which are paid for too."""


class UnusableCall(ModelError):
    """The server threw the reply away because of a tool call in it."""


class Refused(Exception):
    """An error as the server sent it. It may quote the key, so only `explain` reads it."""

    def __init__(
        self, body: object, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.body, self.status, self.headers = body, status, headers or {}


def raise_if_error(body: object) -> None:
    """For a body or a stream's event that came with HTTP 200."""
    fields = as_object(body[0] if isinstance(body, list) and body else body)
    if fields.get("error") or "error" in (fields.get("object"), fields.get("type")):
        raise Refused(fields)


def encode(part_of_request: object) -> bytes:
    try:
        return to_json(part_of_request, inf_nan_mode="null")
    except ValueError:
        raise ModelError(
            ErrorType.BAD_REQUEST,
            "The request can't be sent as JSON: remove lone surrogates or deep nesting from it.",
        ) from None


def unreadable(fault: str) -> ModelError:
    return ModelError(
        ErrorType.BAD_REPLY,
        f"The model's reply {fault}: check its base URL, and which API that server speaks.",
    )


def too_large() -> ModelError:
    return ModelError(
        ErrorType.TOO_LARGE,
        f"The model's reply is over {MAX_REPLY_BYTES // 2**20} MiB: "
        "cap it with `max_completion_tokens` in `model_params`.",
    )
