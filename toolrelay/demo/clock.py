"""Two steps, the second using the first: "wake me in an hour" needs the time, then an alarm."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AwareDatetime, Field

from toolrelay import ToolContext, ToolError, tool

from .database import transaction


@dataclass
class LocalTime:
    time: datetime
    weekday: str
    timezone: str


@tool(idempotent=True, timeout=30)
def get_time(ctx: ToolContext) -> LocalTime:
    """Get the current date and time where the user is."""
    try:
        zone = ZoneInfo(str(ctx.values.get("timezone", "UTC")))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ToolError(
            'The context\'s "timezone" is not known. It must be a name like Europe/Paris.'
        ) from None
    now = datetime.now(zone).replace(microsecond=0)
    return LocalTime(now, f"{now:%A}", zone.key)


@tool(idempotent=True, timeout=60)
def set_alarm(
    time: AwareDatetime, ctx: ToolContext, label: Annotated[str, Field(max_length=100)] = "Alarm"
) -> str:
    """Set an alarm. It is only a sample: it is stored, and never rings.

    Args:
        time: With its UTC offset, as in 2030-01-31T07:00:00+01:00. Call get_time first.
        label: What the alarm is for.
    """
    if time <= datetime.now(UTC):
        raise ToolError("That time has passed. Call get_time, and choose a later one.")
    with transaction() as db:
        # Every attempt at a call has the same key, which is what makes this write idempotent.
        db.execute(
            "INSERT OR IGNORE INTO alarms VALUES (?, ?, ?)",
            (ctx.idempotency_key, time.isoformat(), label),
        )
    return f"{label} is set for {time:%H:%M on %A %d %B %Y} ({time.isoformat()})."
