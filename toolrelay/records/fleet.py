"""What an operator sees of tools, workers and queues."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from .builds import Ejection
from .policy import ToolSpec


class ToolInfo(ToolSpec):
    """A tool in the catalog."""

    workers: int = 0
    paused: bool = False
    breaker_open: bool = False
    held: int = Field(default=0, description="Calls waiting for a limit or for `resume`.")
    limit_paused_until: datetime | None = Field(
        default=None, description="Set while its `limit` is paused, as after a 429."
    )
    definition: dict[str, Any] = Field(default={}, description="Ready for a model's `tools`.")


class WorkerInfo(BaseModel):
    name: str
    state: str = Field(default="active", description="`active`, or `draining` on its way out.")
    build: str | None = Field(default=None, description="The name of the code that it runs.")
    ejected: list[str] = Field(default=[], description="The tools for which it is ejected.")
    ejections: list[Ejection] = Field(default=[], description="Why, for each of those tools.")
    queues: list[str]
    pool: str
    concurrency: int
    running: int = Field(default=0, description="Its slots that hold a call.")
    sessions: int = Field(default=0, description="The sessions that are open on it.")
    stuck: int = Field(default=0, description="Slots held by tools that would not stop.")
    tools: list[str]
    problems: list[str] = Field(default=[], description="Such as an MCP server that is down.")
    wait_replicas: int = Field(default=0, description="Its TOOLRELAY_REDIS_WAIT_REPLICAS.")
    started_at: datetime


class QueueInfo(BaseModel):
    name: str
    depth: int = Field(description="Calls ready for a worker.")
    running: int
    demand: int = Field(
        description="The slots that its ready and running calls need: scale on this."
    )
    oldest_seconds: float
    workers: int = Field(description="Not counting those that are draining.")
    capacity: int = Field(description="Its workers' slots, less those stuck or withdrawn.")
    stuck: int = Field(default=0, description="Slots held by tools that would not stop.")


class ToolStats(BaseModel):
    """The calls of one tool that ended within a window. Grouped, it counts attempts."""

    name: str
    worker: str | None = Field(default=None, description="Set where it is grouped by worker.")
    build: str | None = Field(default=None, description="Set where it is grouped.")
    calls: int = 0
    by_status: dict[str, int] = {}
    by_error: dict[str, int] = Field(default={}, description="Failures, by error type.")
    failures: int = 0
    failure_rate: float | None = Field(
        default=None, description="Failures over failures plus successes; null with neither."
    )
    retries: int = 0
    deduplicated: int = 0
    batch_sizes: dict[int, int] = Field(
        default={}, description="How many batches had up to 1, 2, 4, 8... calls."
    )
    mean_batch_size: float | None = None
    cached: int = Field(
        default=0, description="Cache hits. They are among `calls`, and in no other figure."
    )
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    queue_p50_ms: float | None = None
    queue_p95_ms: float | None = None
    queue_p99_ms: float | None = None
    cause: str | None = Field(
        default=None, description="Where its failures of the last 15 minutes are concentrated."
    )


class Check(BaseModel):
    """One finding of `doctor`."""

    name: str
    status: str = Field(description="`ok`, `warning` or `failed`.")
    detail: str
