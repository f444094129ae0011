"""What customers have used, what people have decided, and erasures."""

from datetime import date, datetime
from typing import NamedTuple

from pydantic import BaseModel, Field


class Customer(NamedTuple):
    tenant: str
    id: str


Viewer = str | Customer | None
"""Whose records may be read: a tenant's, one customer's, or with None everyone's."""


class UsageRow(BaseModel):
    """Exact totals. The fields that it is not grouped by are null."""

    tenant: str | None = Field(default=None, description="Set whenever it is grouped by customer.")
    customer: str | None = None
    model: str | None = None
    tool: str | None = None
    day: date | None = Field(default=None, description="In UTC.")
    runs: int = 0
    calls: int = 0
    tool_seconds: float = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: str | None = Field(default=None, description="A decimal number, or null with no price.")


class UsagePage(BaseModel):
    usage: list[UsageRow]
    next: str | None = Field(default=None, description="Pass as `cursor` for more rows.")
    complete_until: datetime = Field(description="Everything before this time has been counted.")


class AuditEntry(BaseModel):
    """One thing that a person or an application did."""

    at: datetime
    action: str = Field(
        description="`approve`, `deny`, `answer`, `complete`, `cancel`, `retry`, `resolve`, "
        "`pause`, `resume`, `drain`, `readmit`, `promote`, `withdraw` or `erase`."
    )
    by: str = Field(description="The key's name.")
    person: str | None = None
    tenant: str
    customer: str | None = None
    tool: str | None = None
    worker: str | None = Field(default=None, description="For `drain` and `readmit`.")
    build: str | None = Field(default=None, description="For `promote` and `withdraw`.")
    run_id: str | None = None
    call_id: str | None = None
    revision: int | None = None
    preview: str | None = None
    reason: str | None = None
    happened: bool | None = Field(default=None, description="For `resolve`.")


class AuditPage(BaseModel):
    entries: list[AuditEntry]
    next: str | None = Field(default=None, description="Pass as `cursor` for older entries.")


class Erasure(BaseModel):
    id: str
    status: str = Field(description="`running` or `completed`.")
    runs: int = Field(default=0, description="How many it has deleted so far.")
    files: int = 0
    completed_at: datetime | None = None
