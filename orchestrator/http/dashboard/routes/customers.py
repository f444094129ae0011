"""One customer, usage, the audit log, and erasing."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Form, Query, Response

from toolrelay.records import UsageRow
from toolrelay.records.filters import AuditFilter, RunFilter
from toolrelay.spreadsheets import as_csv

from ....offload import offload
from ....service.customers import ACTIONS, Customers
from ....service.errors import InvalidRequest
from ....service.requests.inputs import MAX_NAME_CHARS, ErasureRequest
from ...parameters import Cursor, Segment
from ..forms import Filter, redirect
from ..pages import PageRequest, page_router
from ..rendering import url

router = page_router()

Days = Annotated[int, Query(ge=1, le=400)]
Id = Annotated[str, Form(max_length=MAX_NAME_CHARS)]
_ROWS_SHOWN = 200
_MAX_ROWS = 100_000


def _since(days: int) -> datetime:
    return datetime.now(UTC) - timedelta(days=days - 1)


@router.get("/usage")
async def usage(
    request: PageRequest,
    by: Filter = "customer",
    days: Days = 30,
    customer: Filter = "",
    csv: bool = False,
) -> Response:
    page = await request.service.customers.usage(
        request.caller,
        group_by=[by],
        customer=customer or None,
        since=_since(days),
        limit=_MAX_ROWS,
    )
    if csv:
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return Response(
            await offload(lambda: as_csv(page.usage, UsageRow)), 200, headers, "text/csv"
        )
    rows = (
        page.usage[::-1]
        if by == "day"
        else sorted(page.usage, key=lambda r: -r.total_tokens - r.calls)
    )
    filters = {"by": by, "days": days, "customer": customer}
    return await request.render(
        "usage.html", rows=rows[:_ROWS_SHOWN], count=len(rows), filters=filters
    )


@router.get("/audit")
async def audit(
    request: PageRequest, customer: Filter = "", action: Filter = "", cursor: Cursor = None
) -> Response:
    page = await request.service.customers.audit(
        request.caller, AuditFilter(customer=customer or None, action=action or None, cursor=cursor)
    )
    filters = {"customer": customer, "action": action}
    return await request.render(
        "audit.html", page=page, filters=filters, cursor=cursor, actions=ACTIONS
    )


@router.get("/customer")
async def customer(request: PageRequest, id: Filter = "") -> Response:
    """The id is in the query, since it may hold a slash."""
    service, caller = request.service, request.caller
    if not id:
        return redirect(url("usage"))
    runs = await service.runs.page(caller, RunFilter(customer=id, limit=10))
    used = await service.customers.usage(caller, group_by=["tool"], customer=id, since=_since(30))
    audit = await service.customers.audit(caller, AuditFilter(customer=id, limit=10))
    return await request.render(
        "customer.html", id=id, runs=runs.runs, rows=used.usage, entries=audit.entries
    )


@router.post("/erasures")
async def erase(request: PageRequest, customer: Id = "", run_id: Id = "") -> Response:
    request.require(Customers.erase)
    if bool(customer) == bool(run_id):
        raise InvalidRequest("customer", "Give either a customer or a run.")
    asked = ErasureRequest(customer=customer) if customer else ErasureRequest(run_id=run_id)
    erasure = await request.service.customers.erase(request.caller, asked)
    return redirect(url("erasures", erasure.id))


@router.get("/erasures/{erasure_id}")
async def erasure(request: PageRequest, erasure_id: Segment) -> Response:
    found = await request.service.customers.erasure(request.caller, erasure_id)
    return await request.render("erasure.html", erasure=found)
