"""A tool and its options, as the fleet knows them."""

import json
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, Field
from pydantic_core import to_json

ALERT_FAILURE_RATE = 0.05


class BreakerPolicy(BaseModel):
    failure_rate: float
    min_calls: int
    cooldown: float


class BatchPolicy(BaseModel):
    max_size: int
    max_wait: float


class CachePolicy(BaseModel):
    seconds: float
    per_customer: bool


class SessionPolicy(BaseModel):
    name: str
    idle: float
    per_worker: int
    parallel: bool = Field(
        default=False,
        description="It is a customer's, as for an MCP server. Its calls may run side by side.",
    )


class LimitPolicy(BaseModel):
    """A limit that all the tools which name it share."""

    name: str
    max_concurrency: int | None = None
    rate_limit: str | None = None

    def in_words(self) -> str:
        at_once = f"{self.max_concurrency:,} at once" if self.max_concurrency else None
        return " and ".join(filter(None, [self.rate_limit, at_once])) or "no maximum"


class Policy(BaseModel):
    """A tool's options, as far as the fleet must know them. Times are in seconds."""

    queue: str = "default"
    timeout: float = 300
    queue_timeout: float = 3600
    idempotent: bool = False
    max_attempts: int = 3
    dedupe: bool = False
    approval: bool = False
    approval_timeout: float = 86400
    return_direct: bool = False
    background: bool = False
    detach_after: float | None = Field(default=None, description="How long the model waits for it.")
    max_concurrency: int | None = None
    rate_limit: str | None = None
    max_concurrency_per_customer: int | None = None
    rate_limit_per_customer: str | None = None
    limit: LimitPolicy | None = None
    breaker: BreakerPolicy | None = None
    alert_failure_rate: float | None = ALERT_FAILURE_RATE
    deferred: float | None = Field(default=None, description="How long its job may take.")
    agent: bool = Field(default=False, description="Each call is a run of its own.")
    session: SessionPolicy | None = None
    batch: BatchPolicy | None = None
    cache: CachePolicy | None = None


def read_rate(rate_limit: str) -> tuple[int, float]:
    """So many calls, in so many seconds. A Celery task's "0.5/s" is kept as "1/2s"."""
    count, _, period = rate_limit.partition("/")
    return int(count), float(period[:-1] or 1) * {"s": 1, "m": 60, "h": 3600}[period[-1]]


class ToolSpec(Policy):
    """What a worker publishes of a tool."""

    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = Field(default=False, description="Providers are asked for strict arguments.")
    version: str = Field(description="A digest of the schema and the options.")


def tool_definition(spec: ToolSpec) -> dict[str, Any]:
    """What the model sees, in the form of Chat Completions' `tools`. Copy it before changing it."""
    function: dict[str, Any] = {
        "name": spec.name,
        "description": spec.description,
        "parameters": _for_providers(to_json(spec.parameters), spec.strict),
    }
    if spec.strict:
        function["strict"] = True
    return {"type": "function", "function": function}


@lru_cache(maxsize=4096)  # Every request to a model has the definitions of all its tools.
def _for_providers(schema: bytes, strict: bool) -> dict[str, Any]:
    # Here, because toolrelay-client has the records without the schemas.
    from ..schemas.providers import portable
    from ..schemas.strict import strict_form

    return (strict_form if strict else portable)(json.loads(schema))
