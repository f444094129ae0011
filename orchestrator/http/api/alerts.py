"""What the orchestrators have found wrong."""

from pydantic import BaseModel

from toolrelay.records import Alert

from ...service.alerts import Alerts
from ..auth.access import KeyedRequest, keyed_router, needs
from ..document import refusals
from .fleet import Checkup

router = keyed_router("fleet")


class AlertList(BaseModel):
    alerts: list[Alert]


@router.get("/v1/alerts", openapi_extra=needs(Alerts.recent))
async def list_alerts(request: KeyedRequest) -> AlertList:
    """Those that are firing, and then the last 200 that have ended."""
    return AlertList(alerts=await request.service.alerts.recent(request.caller))


@router.post("/v1/alerts/test", responses=refusals(409), openapi_extra=needs(Alerts.test))
async def send_test_alert(request: KeyedRequest) -> Checkup:
    """Send a test to each of TOOLRELAY_ALERT_URLS, and say whether it arrived."""
    return Checkup(checks=await request.service.alerts.test(request.caller))
