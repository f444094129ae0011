"""Every refusal, as `application/problem+json` (RFC 9457)."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from ..service.errors import (
    Backlogged,
    Conflict,
    Forbidden,
    Full,
    InvalidRequest,
    KeyReused,
    NotFound,
    TooLarge,
)
from .openai_errors import error_response, speaks_openai

MEDIA_TYPE = "application/problem+json"
_MAX_FIELD_CHARS = 80


class FieldError(BaseModel):
    field: str = Field(description="A parameter, a header, or a path such as `input[2].role`.")
    message: str


class Problem(BaseModel):
    """Why a request was refused.

    Its `type`, by status:

    - 401: `unauthorized`.
    - 403: `forbidden`. Without keys, also `foreign_peer`, `foreign_host` or `foreign_origin`.
    - 404: `not_found`, also for another tenant's record.
    - 405, 408, 409: `method_not_allowed`, `too_slow`, `conflict`.
    - 413, 416, 431: `too_large`, `bad_range`, `headers_too_large`.
    - 415: `not_json`, or `not_a_file` for an upload that was sent as a form.
    - 422: `invalid_request`, also for an unknown field or parameter; `idempotency_key_reused`.
    - 429: `backlogged`, at `TOOLRELAY_MAX_BACKLOG`.
    - 500: `internal_error`.
    - 503: `full`, when Redis is past 80% of its `maxmemory`; otherwise `unavailable`.
    """

    type: str = Field(description="A stable name for the kind of problem, such as `not_found`.")
    title: str
    status: int
    detail: str = Field(description="The cause and the remedy, for a person.")
    errors: list[FieldError] = Field(default=[], description="With 422: the fields at fault.")


class Refusal(HTTPException):
    """An HTTPException, because FastAPI turns any other error in reading a body into a bare 400."""

    def __init__(
        self,
        status: int,
        type: str,
        detail: str,
        *,
        errors: Sequence[FieldError] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, detail, headers)
        self.problem = Problem(
            type=type, title=HTTPStatus(status).phrase, status=status, detail=detail, errors=errors
        )

    def response(self, path: str) -> Response:
        """In the form that the clients of this path read."""
        if speaks_openai(path):
            param = next((error.field for error in self.problem.errors), None)
            return error_response(
                self.status_code, self.problem.type, self.problem.detail, param, self.headers
            )
        body = self.problem.model_dump_json(exclude_defaults=True)
        return Response(body, self.status_code, self.headers, MEDIA_TYPE)


def invalid(field: str, message: str) -> Refusal:
    return _invalid_fields([(field, message)])


def unavailable(detail: str) -> Refusal:
    return Refusal(503, "unavailable", detail, headers={"Retry-After": "1"})


def refusal_for(error: Exception) -> Refusal:
    """The answer to a ToolrelayError, or to one of the framework's own refusals."""
    match error:
        case Refusal():
            return error
        case RequestValidationError():
            return _invalid_fields([(_field(each), each["msg"]) for each in error.errors()])
        case InvalidRequest():
            return invalid(error.field, error.message)
        case KeyReused():
            errors = [FieldError(field="Idempotency-Key", message=str(error))]
            return Refusal(422, "idempotency_key_reused", str(error), errors=errors)
        case Forbidden():
            return Refusal(403, "forbidden", str(error))
        case NotFound():
            return Refusal(404, "not_found", str(error))
        case Conflict():
            return Refusal(409, "conflict", str(error))
        case TooLarge():
            return Refusal(413, "too_large", str(error))
        case Backlogged():
            return Refusal(429, "backlogged", str(error), headers={"Retry-After": "1"})
        case Full():
            return Refusal(503, "full", str(error), headers={"Retry-After": "10"})
        case HTTPException():
            status = HTTPStatus(error.status_code)
            detail = error.detail
            if status in (404, 405) and detail == status.phrase:
                detail = "No route has this method and path: /docs lists them."
            return Refusal(status, status.name.lower(), detail, headers=error.headers)
    return unavailable(str(error))


async def answer_with_problem(request: Request, error: Exception) -> Response:
    response = refusal_for(error).response(request.scope["path"])
    if response.status_code == 405 and (methods := _methods(request)):
        response.headers["Allow"] = ", ".join(sorted(methods))
    return response


def _methods(request: Request) -> set[str]:
    """The router names only those of the first route that has this path."""
    return {
        method
        for route in iter_route_contexts(request.app.routes)
        if route.methods and route.path_regex.match(request.scope["path"])
        for method in route.methods
    }


def _invalid_fields(faults: Sequence[tuple[str, str]]) -> Refusal:
    errors = [
        FieldError(
            field=_printable(field), message=text if text.endswith((".", "?")) else f"{text}."
        )
        for field, text in faults
    ]
    detail = " ".join(f"{error.field}: {error.message}" for error in errors)
    return Refusal(422, "invalid_request", detail, errors=errors)


def _field(error: Mapping[str, Any]) -> str:
    place, *path = error["loc"]
    steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in path]
    return "".join([*steps, error.get("ctx", {}).get("within", "")]).removeprefix(".") or str(place)


def _printable(name: str) -> str:
    """The name of an unknown field is the caller's own text."""
    cut = name if len(name) <= _MAX_FIELD_CHARS else name[:_MAX_FIELD_CHARS] + "…"
    return cut if cut.isprintable() else ascii(cut)
