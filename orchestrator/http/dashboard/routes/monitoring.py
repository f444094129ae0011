"""Error groups and alerts."""

from fastapi import Response

from ...parameters import Segment
from ..forms import Filter
from ..pages import PageRequest, page_router

router = page_router()


@router.get("/errors")
async def errors(request: PageRequest, tool: Filter = "") -> Response:
    groups = await request.service.error_groups.page(request.caller, tool=tool or None)
    return await request.render("errors.html", groups=groups, filters={"tool": tool})


@router.get("/errors/{group_id}")
async def error_group(request: PageRequest, group_id: Segment) -> Response:
    groups, caller = request.service.error_groups, request.caller
    group = await groups.read(caller, group_id)
    calls = await groups.latest_calls(caller, group_id)
    return await request.render("error_group.html", group=group, calls=calls)


@router.get("/alerts")
async def alerts(request: PageRequest) -> Response:
    found = await request.service.alerts.recent(request.caller, relative_links=True)
    receivers = await request.service.alerts.receiver_count(request.caller)
    return await request.render("alerts.html", alerts=found, receivers=receivers)


@router.post("/alerts/test")
async def test_alerts(request: PageRequest) -> Response:
    checks = await request.service.alerts.test(request.caller)
    return await request.render("alert_test.html", checks=checks)
