"""Error groups and alerts, described once for both clients."""

from datetime import datetime

from pydantic import BaseModel

from ..records import Alert, Check, ErrorGroup
from .link import Link, Operation, moment, segment
from .routes import Checks

_TEST_SECONDS = 30


class _Groups(BaseModel):
    groups: list[ErrorGroup]


class _Alerts(BaseModel):
    alerts: list[Alert]


def error_groups(
    link: Link, *, tool: str | None = None, since: datetime | None = None, limit: int | None = None
) -> Operation[list[ErrorGroup]]:
    """Failed calls grouped by cause, the most recently seen first.

    With `since`, only the failures from then on are counted.
    """
    wanted = {"tool": tool, "since": moment(since), "limit": limit}
    return (yield from link.get(_Groups, "/v1/error-groups", **wanted)).groups


def get_error_group(link: Link, group_id: str) -> Operation[ErrorGroup]:
    """One error group. `retry_failed` takes its id as `error_group`."""
    return link.get(ErrorGroup, f"/v1/error-groups/{segment(group_id)}")


def alerts(link: Link) -> Operation[list[Alert]]:
    """The alerts that are firing, and then those that have ended lately."""
    return (yield from link.get(_Alerts, "/v1/alerts")).alerts


def send_test_alert(link: Link) -> Operation[list[Check]]:
    """Send a test to each of TOOLRELAY_ALERT_URLS, and say whether it arrived."""
    response = yield from link.send("POST", "/v1/alerts/test", long_poll=_TEST_SECONDS)
    return link.read(Checks, response.content).checks
