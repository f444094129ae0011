"""Reading calls, and what people decide about them."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field, StrictBool

from toolrelay.records import Call, CallPage, CallStatus, Retried
from toolrelay.records.filters import CallFilter

from ...service.calls import Calls
from ...service.requests.inputs import Body, Name, RetryRequest, Secrets
from ..auth.access import KeyedRequest, keyed_router, needs
from ..document import refusals
from ..parameters import MAX_REVISION, Cursor, Filter, Limit, Moment, Segment, one_of

router = keyed_router("calls")

Remark = Annotated[str, Field(max_length=2000)]


class Reason(Body):
    reason: Remark | None = None


class Decision(Reason):
    revision: int | None = Field(
        default=None,
        ge=0,
        le=MAX_REVISION,
        strict=True,
        description="The call's `revision` when it was shown. If that has changed, you get 409. "
        "An approval needs it for any prompt after the call's first.",
    )
    person: Name | None = Field(
        default=None, description="Who decided, behind this key. It is recorded, and not checked."
    )


class Approval(Decision):
    arguments: dict[str, Any] | None = Field(default=None, description="In place of the model's.")


class Again(Body):
    secrets: Secrets | None = Field(default=None, repr=False)


class Finding(Body):
    happened: StrictBool = Field(description="Whether the call had its effect.")
    note: Remark | None = None


@router.get("/v1/calls", openapi_extra=needs(Calls.page))
async def list_calls(
    request: KeyedRequest,
    tool: Filter = None,
    status: Annotated[CallStatus | None, one_of(CallStatus)] = None,
    in_doubt: bool | None = None,
    failed: Annotated[bool | None, Query(description="Any status that is a failure.")] = None,
    error_type: Filter = None,
    tool_call_id: Annotated[str | None, Query(min_length=1, max_length=16_384)] = None,
    worker: Filter = None,
    build: Filter = None,
    customer: Filter = None,
    since: Moment = None,
    until: Moment = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> CallPage:
    """Newest first. A page may be short: only a null `next` marks the end.

    `since` and `until` bound `created_at`. `worker` and `build` find calls with any attempt there.
    """
    wanted = CallFilter(
        tool=tool,
        status=status,
        in_doubt=in_doubt,
        failed=failed,
        error_type=error_type,
        tool_call_id=tool_call_id,
        worker=worker,
        build=build,
        customer=customer,
        since=since,
        until=until,
        limit=limit,
        cursor=cursor,
    )
    return await request.service.calls.page(request.caller, wanted)


@router.get("/v1/calls/{call_id}", openapi_extra=needs(Calls.read))
async def read_call(request: KeyedRequest, call_id: Segment) -> Call:
    """One call, by its `id` (not its `tool_call_id`)."""
    return await request.service.calls.read(request.caller, call_id)


@router.post(
    "/v1/calls/{call_id}/approve", responses=refusals(409), openapi_extra=needs(Calls.approve)
)
async def approve_call(
    request: KeyedRequest, call_id: Segment, body: Approval | None = None
) -> Call:
    """Let a call run. The first decision wins."""
    body = body or Approval()
    return await request.service.calls.approve(
        request.caller,
        call_id,
        reason=body.reason,
        arguments=body.arguments,
        revision=body.revision,
        person=body.person,
    )


@router.post("/v1/calls/{call_id}/deny", responses=refusals(409), openapi_extra=needs(Calls.deny))
async def deny_call(request: KeyedRequest, call_id: Segment, body: Decision | None = None) -> Call:
    """Refuse a call that awaits approval. The model is told the reason."""
    body = body or Decision()
    return await request.service.calls.deny(
        request.caller, call_id, reason=body.reason, revision=body.revision, person=body.person
    )


@router.post(
    "/v1/calls/{call_id}/cancel", responses=refusals(409), openapi_extra=needs(Calls.cancel)
)
async def cancel_call(request: KeyedRequest, call_id: Segment, body: Reason | None = None) -> Call:
    """End a call that has not started, or ask its worker to stop it. Its run goes on."""
    body = body or Reason()
    return await request.service.calls.cancel(request.caller, call_id, reason=body.reason)


@router.post("/v1/calls/{call_id}/retry", responses=refusals(409), openapi_extra=needs(Calls.retry))
async def retry_call(request: KeyedRequest, call_id: Segment, body: Again | None = None) -> Call:
    """Run an ended call again under its idempotency key. Asking twice gives the same new call.

    A call that was `invalid`, or whose thread still runs, cannot be retried.
    """
    return await request.service.calls.retry(
        request.caller, call_id, secrets=body.secrets if body else None
    )


@router.post(
    "/v1/calls/{call_id}/resolve", responses=refusals(409), openapi_extra=needs(Calls.resolve)
)
async def resolve_call(request: KeyedRequest, call_id: Segment, body: Finding) -> Call:
    """Settle a call in doubt, or one that failed after it had started."""
    return await request.service.calls.resolve(
        request.caller, call_id, happened=body.happened, note=body.note
    )


@router.post("/v1/retries", responses=refusals(404), openapi_extra=needs(Calls.retry_failed))
async def retry_failed_calls(request: KeyedRequest, body: RetryRequest) -> Retried:
    """Retry up to 200 of a tool's failed calls, apart from those that may have had their effect.

    `skipped` counts the others, by reason:

    - `uncertain`: it failed after it had started, and is not idempotent. Resolve it, or send
      `include_uncertain`.
    - `in_doubt`: resolve it first.
    - `happened`: its tool returned, or someone has said that it had its effect.
    - `asked_again`: its conversation has asked for it again. Only the latest try is retried, and
      only if it failed.
    - `already_retried`: it has a retry already.
    - `repeat`: it was not run, because it might repeat another call.
    - `without_secrets`: it needs secrets that are gone.
    """
    return await request.service.calls.retry_failed(request.caller, body)
