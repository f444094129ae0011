"""Ending a call from outside: with its job's report, or a person's answer."""

from functools import partial
from typing import Annotated, Any, Self

from fastapi import APIRouter, Request
from pydantic import Field, ModelWrapValidatorHandler, StrictBool, model_validator
from pydantic_core import PydanticCustomError

from toolrelay.completion_tokens import PATH
from toolrelay.records import Call
from toolrelay.store.names import MAX_FILES

from ...service.completions import Completions
from ...service.requests.inputs import Body, Name
from ...service.service import Service
from ..auth.access import KeyedRequest, keyed_router, needs
from ..document import refusals
from ..parameters import MAX_ANSWER_CHARS, Segment
from .reports import read_report

router = keyed_router("calls")
token_router = APIRouter(tags=["calls"])

Text = Annotated[str, Field(min_length=1, max_length=MAX_ANSWER_CHARS)]


class Report(Body):
    """Either `result`, with any `files`, or `error` and `happened`."""

    result: Any = None
    files: list[Name] = Field(default=[], max_length=MAX_FILES, description="Ids of uploads.")
    error: Text | None = Field(default=None, description="The model is told it.")
    happened: StrictBool | None = Field(
        default=None, description="Whether the job that failed had any effect."
    )

    @model_validator(mode="wrap")
    @classmethod
    def _one_kind(cls, sent: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        report = handler(sent)
        given = report.model_fields_set
        if given != {"error", "happened"} and ("result" not in sent or given - {"result", "files"}):
            raise PydanticCustomError("report", "Give either `result`, or `error` and `happened`.")
        return report


class Answer(Body):
    answer: Text
    person: Name | None = Field(default=None, description="Who answered, behind this key.")


@token_router.post(
    PATH + "{token}",
    status_code=204,
    responses=refusals(404, 413, 422, 503),
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": {}}}}},
)
async def complete_by_token(request: Request, token: Segment) -> None:
    """A deferred call's `ctx.completion_url`. It needs no key.

    The whole body is the result: JSON, a form, text or a file.

    A form becomes an object of its fields. A body that is broken, compressed or too large gets 422
    or 413, and the call goes on waiting. The first report wins, and up to nine others are kept in
    the trace.
    """
    service: Service = request.app.state.service
    await service.completions.complete_by_token(token, partial(read_report, request))


@router.post(
    "/v1/calls/{call_id}/complete",
    responses=refusals(409),
    openapi_extra=needs(Completions.complete),
)
async def complete_call(request: KeyedRequest, call_id: Segment, body: Report) -> Call:
    """End a deferred call. The first report wins, and any other is kept as a late result."""
    completions, caller = request.service.completions, request.caller
    if body.error is None:
        return await completions.complete(caller, call_id, body.result, body.files)
    return await completions.fail(caller, call_id, body.error, happened=bool(body.happened))


@router.post(
    "/v1/calls/{call_id}/answer", responses=refusals(409), openapi_extra=needs(Completions.answer)
)
async def answer_call(request: KeyedRequest, call_id: Segment, body: Answer) -> Call:
    """Answer a call's question. The first answer wins."""
    return await request.service.completions.answer(
        request.caller, call_id, body.answer, person=body.person
    )
