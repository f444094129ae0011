"""`Batch`, and the checks that a tool can take its calls in batches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from ..errors import ToolDefinitionError
from ..records.policy import BatchPolicy
from .option_types import check_fields, wrong

_Size = Annotated[int, Field(ge=1, le=1000, description="a whole number from 1 to 1,000")]
_Wait = Annotated[float, Field(ge=0, le=60, description="a number of seconds from 0 to 60")]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Run calls together. Each parameter is a list with one item for each call, as is the result.

    Constraints and defaults are one call's: `top: list[Annotated[int, Field(default=5, ge=1)]]`.

    - An exception in a call's place in the result ends that call as if it had raised it.
    - If the function raises, or returns the wrong number of results, it is called again with each
      half, within the same `timeout`. The calls that are not at fault lose no attempt.
    - If it raises `Retry`, every call is tried again later.
    - After a timeout or a crash, each call is tried again in a batch of half the size. Only an
      attempt that ran alone counts.
    - A call that is cancelled ends at once. The function is stopped only when all its calls are.
    - A batch counts once for `max_concurrency`, `rate_limit` and `limit`. The limits for each
      customer count each call.

    Args:
        max_size: The most calls that the function gets at once, up to 1,000.
        max_wait: Seconds that a call may wait for others to join it, up to 60.
    """

    max_size: _Size = 64
    max_wait: _Wait = 0.05

    def __post_init__(self) -> None:
        check_fields(Batch, vars(self), "Batch's ")


def batch_policy(options: Mapping[str, Any]) -> BatchPolicy:
    """Raises `ToolDefinitionError` if the other options rule batches out."""
    batch = options["batch"]
    if not isinstance(batch, Batch):
        raise wrong("batch", "Batch(max_size=, max_wait=)", batch)
    if not options.get("idempotent"):
        raise ToolDefinitionError(
            "a batch that fails is split and run again, so its calls must be safe to repeat. "
            "Say idempotent=True if they are, or drop batch."
        )
    if options.get("session"):
        raise ToolDefinitionError(
            "a batch mixes conversations, and a session belongs to one. Drop one of the two."
        )
    if options.get("deferred"):
        raise ToolDefinitionError(
            "a batch's function returns its calls' results, so it cannot be deferred. "
            "Drop one of the two."
        )
    if batch.max_wait >= (options.get("queue_timeout") or float("inf")):
        raise ToolDefinitionError(
            "a call would expire while it waits for its batch. Make max_wait shorter than "
            "queue_timeout."
        )
    return BatchPolicy(**vars(batch))
