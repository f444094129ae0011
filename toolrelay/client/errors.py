"""What a client raises."""

from collections.abc import Mapping

import httpx2
from pydantic import BaseModel, ValidationError

from ..errors import ToolrelayError
from ..net.certificates import certificate_error
from ..net.retry_after import read_retry_after


class APIError(ToolrelayError):
    """The orchestrator refused a request, or could not be reached.

    Attributes:
        status: The HTTP status; None where no answer came.
        type: The problem's `type`.
        errors: What is wrong with each field of the request.
        retry_after: The seconds that the orchestrator asked the caller to wait.
        run_id: Set where the error cut short the wait for a run, which goes on.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        type: str | None = None,
        errors: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.type = type
        self.errors = dict(errors or {})
        self.retry_after = retry_after
        self.run_id: str | None = None


class _FieldError(BaseModel):
    field: str
    message: str


class _Problem(BaseModel):
    type: str
    detail: str
    errors: list[_FieldError] | None = None


def error_from_response(response: httpx2.Response, address: str) -> APIError:
    status, wait = response.status_code, read_retry_after(response.headers.get("retry-after", ""))
    try:
        problem = _Problem.model_validate_json(response.content)
    except ValidationError:
        return APIError(
            f"{address} answered {status} {response.reason_phrase}, not as an orchestrator does: "
            "check TOOLRELAY_URL and any proxy in front of it.",
            status=status,
            retry_after=wait,
        )
    errors = {error.field: error.message for error in problem.errors or ()}
    unsaid = [f"{field}: {text}" for field, text in errors.items() if text not in problem.detail]
    message = f"{problem.detail} ({'; '.join(unsaid)})" if unsaid else problem.detail
    return APIError(message, status=status, type=problem.type, errors=errors, retry_after=wait)


def no_answer_error(cause: httpx2.RequestError, address: str) -> APIError:
    reason = str(cause).rstrip(".") or type(cause).__name__
    if why := certificate_error(cause):
        error = APIError(f"Could not connect to the orchestrator at {address}. {why}")
    else:
        error = APIError(
            f"No answer from an orchestrator at {address} ({reason}): "
            "start one with `toolrelay dev` or `toolrelay serve`, or set TOOLRELAY_URL."
        )
    error.__cause__ = cause
    return error
