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

    Args:
        max_size: The most calls that the function gets at once.
        max_wait: Seconds that a call may wait for others to join it.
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
