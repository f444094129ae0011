"""Error groups and alerts."""

from datetime import datetime

from pydantic import BaseModel, Field


class ErrorGroup(BaseModel):
    """A tool's failed calls that have one cause."""

    id: str
    tool: str
    type: str = Field(description="`(other)` for the rest, once a tool has 200 groups.")
    message: str = Field(description="That of the example.")
    count: int
    customers: int = Field(default=0, description="How many had one of its last 10,000 failures.")
    first_seen: datetime
    last_seen: datetime
    builds: list[str] = Field(default=[], description="Up to 20, the most recent to fail last.")
    call_id: str = Field(description="An example: the latest call that failed in this way.")


class Alert(BaseModel):
    """Something that a person should look at."""

    id: str = Field(description="The same when it starts and when it ends.")
    name: str
    severity: str = Field(description="`warning` or `critical`.")
    text: str = Field(description="What was wrong when it started, and the likely cause.")
    url: str = Field(description="The page of the dashboard that shows it.")
    since: datetime
    resolved_at: datetime | None = None
    tool: str | None = None
    queue: str | None = None
    model: str | None = None
    worker: str | None = None
    build: str | None = None
