"""Starting, reading and cancelling runs."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import Field

from toolrelay.records import ModelRequest, Run, RunPage, RunStatus
from toolrelay.records.filters import RunFilter

from ...service.admission import Admission
from ...service.requests.inputs import (
    Body,
    ForkRequest,
    MessageRequest,
    RunRequest,
    Secrets,
    ToolCallsRequest,
)
from ...service.requests.messages import Messages
from ...service.runs import Runs
from ...service.waiting import is_over
from ..auth.access import KeyedRequest, keyed_router, needs
from ..document import refusals
from ..headers import AutomaticKey, IdempotencyKey, Traceparent
from ..parameters import Cursor, Filter, Format, Iteration, Limit, Moment, Segment, one_of
from .large_runs import whole

router = keyed_router("runs")

MAX_WAIT_SECONDS = 300

Wait = Annotated[
    float | None,
    Query(
        ge=0,
        le=MAX_WAIT_SECONDS,
        allow_inf_nan=False,
        description="Seconds to wait for the run to end or to need approval.",
    ),
]
Until = Annotated[
    Literal["person", "reply"] | None,
    Query(
        description="`person` also ends the wait for a question, or a sub-agent that needs a "
        "person. `reply` ends it at the first reply to the latest message, or when that reply "
        "needs a person."
    ),
]

_STARTED: dict[int | str, dict[str, Any]] = {
    200: {"model": Run, "description": "With `wait`: the run has ended or needs a person."},
    202: {"description": "The run is accepted, and will end whichever process dies."},
    **refusals(429),
}


@router.post(
    "/v1/runs",
    status_code=202,
    response_model=Run,
    responses={**_STARTED, **refusals(404, 409)},
    openapi_extra=needs(Admission.start),
)
async def start_run(
    request: KeyedRequest,
    response: Response,
    body: RunRequest,
    wait: Wait = None,
    until: Until = None,
    key: IdempotencyKey = None,
    automatic: AutomaticKey = False,
    traceparent: Traceparent = None,
) -> Run | Response:
    """Ask the model, run the tools that it calls, and go on until it answers.

    A continuation, like a fork, stays in the earlier run's tenant, and gets only the tools that
    your key may use. You get 403 if your key sets a context value that the earlier run lacks.
    """
    run = await request.service.admission.start(
        request.caller,
        body,
        idempotency_key=key,
        automatic_key=automatic,
        traceparent=traceparent,
        wait=wait or 0,
        until=until,
    )
    return _started(request, response, run, wait, until)


@router.post(
    "/v1/tool-calls",
    status_code=202,
    response_model=Run,
    responses=_STARTED,
    openapi_extra=needs(Admission.start),
)
async def start_tool_calls(
    request: KeyedRequest,
    response: Response,
    body: ToolCallsRequest,
    format: Format = "chat",
    wait: Wait = None,
    until: Until = None,
    key: IdempotencyKey = None,
    automatic: AutomaticKey = False,
    traceparent: Traceparent = None,
) -> Run | Response:
    """A run without a model, for your own loop. Its `messages` answer the calls, in order."""
    run = await request.service.admission.start(
        request.caller,
        body,
        format=format,
        idempotency_key=key,
        automatic_key=automatic,
        traceparent=traceparent,
        wait=wait or 0,
        until=until,
    )
    return _started(request, response, run, wait, until)


@router.get(
    "/v1/runs/{run_id}",
    response_model=Run,
    responses={202: {"model": Run, "description": "With `wait`: the time passed first."}},
    openapi_extra=needs(Runs.read),
)
async def read_run(
    request: KeyedRequest,
    response: Response,
    run_id: Segment,
    wait: Wait = None,
    until: Until = None,
) -> Run | Response:
    """A run, with its calls."""
    run = await request.service.runs.read(request.caller, run_id, wait=wait or 0, until=until)
    at_rest = is_over(run, until)
    response.status_code = 200 if wait is None or at_rest else 202
    return whole(request, response, run)


@router.get("/v1/runs", openapi_extra=needs(Runs.page))
async def list_runs(
    request: KeyedRequest,
    status: Annotated[RunStatus | None, one_of(RunStatus)] = None,
    conversation_id: Filter = None,
    customer: Filter = None,
    parent_run_id: Filter = None,
    children: Annotated[bool, Query(description="List the runs of sub-agents too.")] = False,
    since: Moment = None,
    until: Moment = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> RunPage:
    """Newest first. A page may be short: only a null `next` marks the end."""
    wanted = RunFilter(
        status=status,
        conversation_id=conversation_id,
        customer=customer,
        parent_run_id=parent_run_id,
        children=children,
        since=since,
        until=until,
        limit=limit,
        cursor=cursor,
    )
    return await request.service.runs.page(request.caller, wanted)


@router.get("/v1/runs/{run_id}/model-requests/{iteration}", openapi_extra=needs(Runs.model_request))
async def read_model_request(
    request: KeyedRequest, run_id: Segment, iteration: Iteration
) -> ModelRequest:
    """What the model was sent for one turn."""
    return await request.service.runs.model_request(request.caller, run_id, iteration)


@router.post(
    "/v1/runs/{run_id}/fork",
    status_code=202,
    response_model=Run,
    responses={**_STARTED, **refusals(409)},
    openapi_extra=needs(Admission.fork),
)
async def fork_run(
    request: KeyedRequest,
    response: Response,
    run_id: Segment,
    body: ForkRequest,
    wait: Wait = None,
    until: Until = None,
    key: IdempotencyKey = None,
    automatic: AutomaticKey = False,
    traceparent: Traceparent = None,
) -> Run | Response:
    """A new run that keeps the earlier turns, and asks again.

    A call that succeeded in the first run gets that result, unless its tool is idempotent.

    You get 409 until the calls that were detached at that turn have ended.
    """
    run = await request.service.admission.fork(
        request.caller,
        run_id,
        body,
        idempotency_key=key,
        automatic_key=automatic,
        traceparent=traceparent,
        wait=wait or 0,
        until=until,
    )
    return _started(request, response, run, wait, until)


@router.post(
    "/v1/runs/{run_id}/messages",
    status_code=202,
    response_model=Run,
    responses={**_STARTED, **refusals(409)},
    openapi_extra=needs(Messages.send),
)
async def send_message(
    request: KeyedRequest,
    response: Response,
    run_id: Segment,
    body: MessageRequest,
    wait: Wait = None,
    until: Until = None,
    key: IdempotencyKey = None,
    automatic: AutomaticKey = False,
    traceparent: Traceparent = None,
) -> Run | Response:
    """Gives the run that will answer: this one, its newest continuation, or a new continuation.

    The message detaches the run's open calls. A run that reaches `max_iterations` or
    `max_tool_calls` still waits for those, and any failure cancels them. A detached call's result
    goes to the model, even with `return_direct`. A direct result is only a reply if the run has
    more to do.

    You get 409 for a sub-agent that is under way, and for a run with no model. A key that fixes a
    context or limits the tools can write only to runs that it could have started.
    """
    run = await request.service.messages.send(
        request.caller,
        run_id,
        body,
        idempotency_key=key,
        automatic_key=automatic,
        traceparent=traceparent,
        wait=wait or 0,
        until=until,
    )
    return _started(request, response, run, wait, until)


@router.post("/v1/runs/{run_id}/cancel", response_model=Run, openapi_extra=needs(Runs.cancel))
async def cancel_run(request: KeyedRequest, response: Response, run_id: Segment) -> Run | Response:
    """Stop a run, and its background calls that have not started. An ended run keeps its status."""
    return whole(request, response, await request.service.runs.cancel(request.caller, run_id))


class NewSecrets(Body):
    secrets: Secrets = Field(repr=False)


@router.put(
    "/v1/runs/{run_id}/secrets",
    status_code=204,
    responses=refusals(409),
    openapi_extra=needs(Runs.set_secrets),
)
async def set_secrets(request: KeyedRequest, run_id: Segment, body: NewSecrets) -> None:
    """Replace all of a run's secrets, for the attempts that start from now on."""
    await request.service.runs.set_secrets(request.caller, run_id, body.secrets)


def _started(
    request: KeyedRequest, response: Response, run: Run, wait: float | None, until: Until
) -> Run | Response:
    at_rest = is_over(run, until)
    response.status_code = 200 if wait is not None and at_rest else 202
    response.headers["Location"] = f"/v1/runs/{run.id}"
    return whole(request, response, run)
