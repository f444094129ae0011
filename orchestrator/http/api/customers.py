"""Usage, the audit log and erasures."""

from typing import Annotated

from fastapi import Query, Response

from toolrelay.records import AuditPage, Erasure, UsagePage
from toolrelay.records.filters import AuditFilter

from ...service.customers import Customers
from ...service.requests.inputs import ErasureRequest
from ..auth.access import KeyedRequest, keyed_router, needs
from ..document import refusals
from ..parameters import Cursor, Filter, Limit, Moment, Segment

router = keyed_router("customers")


@router.get("/v1/usage", responses=refusals(404, 409), openapi_extra=needs(Customers.usage))
async def read_usage(
    request: KeyedRequest,
    group_by: Annotated[
        str, Query(max_length=100, description="Some of `customer,model,tool,day,tenant`.")
    ] = "",
    customer: Filter = None,
    since: Moment = None,
    until: Moment = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    cursor: Cursor = None,
) -> UsagePage:
    """Exact totals for whole days in UTC. They outlive the runs, and need a database.

    A run counts when it starts, a call when it ends, and tokens when the model answers. Tokens
    count for the model that answered, and the rest for the model that the run asked for. A batch's
    time is divided between its calls. A period stops before the day of `until`.
    """
    return await request.service.customers.usage(
        request.caller,
        group_by=group_by.replace(",", " ").split(),
        customer=customer,
        since=since,
        until=until,
        limit=limit,
        cursor=cursor,
    )


@router.get("/v1/audit", responses=refusals(404, 409), openapi_extra=needs(Customers.audit))
async def read_audit(
    request: KeyedRequest,
    customer: Filter = None,
    action: Filter = None,
    since: Moment = None,
    until: Moment = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> AuditPage:
    """Who decided what, newest first. It outlives the runs."""
    wanted = AuditFilter(
        customer=customer,
        action=action,
        since=since,
        until=until,
        limit=limit,
        cursor=cursor,
    )
    return await request.service.customers.audit(request.caller, wanted)


@router.post(
    "/v1/erasures", status_code=202, responses=refusals(404), openapi_extra=needs(Customers.erase)
)
async def erase(request: KeyedRequest, response: Response, body: ErasureRequest) -> Erasure:
    """Stop these runs, and delete them with their forks, continuations and files."""
    erasure = await request.service.customers.erase(request.caller, body)
    response.headers["Location"] = f"/v1/erasures/{erasure.id}"
    return erasure


@router.get("/v1/erasures/{erasure_id}", openapi_extra=needs(Customers.erasure))
async def read_erasure(request: KeyedRequest, erasure_id: Segment) -> Erasure:
    """How far an erasure has got. It is kept for 30 days after it is `completed`."""
    return await request.service.customers.erasure(request.caller, erasure_id)
