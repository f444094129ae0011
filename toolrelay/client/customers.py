"""Usage, the audit log and erasure, described once for both clients."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time

from ..records import AuditPage, Erasure, UsagePage
from .link import Link, Operation, moment, segment


def usage(
    link: Link,
    *,
    group_by: str | Sequence[str] = (),
    customer: str | None = None,
    since: date | None = None,
    until: date | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Operation[UsagePage]:
    """Exact totals for whole days in UTC, by any of `customer`, `model`, `tool` and `day`."""
    return link.get(
        UsagePage,
        "/v1/usage",
        group_by=group_by if isinstance(group_by, str) else ",".join(group_by),
        customer=customer,
        since=moment(_in_utc(since)),
        until=moment(_in_utc(until)),
        limit=limit,
        cursor=cursor,
    )


def _in_utc(day: date | None) -> date | None:
    """`datetime(2026, 12, 1)` names a day. As local time, it could be 30 November in UTC."""
    is_bare = isinstance(day, datetime) and day.tzinfo is None and day.time() == time()
    return datetime.combine(day, time(), UTC) if day and is_bare else day


def audit(
    link: Link,
    *,
    customer: str | None = None,
    action: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Operation[AuditPage]:
    """A page of the audit log, newest first."""
    return link.get(
        AuditPage,
        "/v1/audit",
        customer=customer,
        action=action,
        since=moment(since),
        until=moment(until),
        limit=limit,
        cursor=cursor,
    )


def erase(
    link: Link,
    *,
    customer: str | None = None,
    conversation_id: str | None = None,
    run_id: str | None = None,
    older_than: float | None = None,
) -> Operation[Erasure]:
    """Start to erase one of these, for good. `older_than` is in seconds."""
    return link.post(
        Erasure,
        "/v1/erasures",
        customer=customer,
        conversation_id=conversation_id,
        run_id=run_id,
        older_than=older_than,
    )


def get_erasure(link: Link, erasure_id: str) -> Operation[Erasure]:
    """How far an erasure has got."""
    return link.get(Erasure, f"/v1/erasures/{segment(erasure_id)}")
