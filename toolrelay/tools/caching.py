"""`Cache`, and the checks that a tool's results can be given to other calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import ToolDefinitionError
from ..records.policy import CachePolicy
from .option_types import Flag, Seconds, check, check_fields, wrong

_RULED_OUT = {
    "deferred": "a job's report reaches no worker, and is not cached.",
    "dedupe": "dedupe keeps an effect from happening twice, and cache is for tools that only read.",
}


@dataclass(frozen=True, kw_only=True)
class Cache:
    """Give a successful call's result to equal calls, for a while.

    A hit has `call.cached`, and counts in no failure rate or latency. Approval and a pause apply to
    it, but limits and the breaker do not. Of equal calls that come at once, one runs and the others
    wait. After two failures, all the rest run.

    A person's answer is not cached, nor is the result of arguments that a person edited. Customers
    never share a file, or a result over 32 KiB that is in the store.

    All tools share TOOLRELAY_CACHE_BYTES, up to a tenth of Redis's `maxmemory`. The least recently
    used result goes first, and none outlives its run.

    Args:
        seconds: How long a result is given out.
        per_customer: Whether the run's customer, context and secrets must match too. Say False
            only if the result depends on nothing but the arguments.
    """

    seconds: Seconds
    per_customer: Flag = True

    def __post_init__(self) -> None:
        check_fields(Cache, vars(self), "Cache's ")


def cache_policy(options: Mapping[str, Any]) -> CachePolicy:
    """Raises `ToolDefinitionError` if the other options rule a cache out."""
    cache = options["cache"]
    if not isinstance(cache, Cache):
        if isinstance(cache, bool) or not isinstance(cache, int | float):
            raise wrong("cache", "a number of seconds, or Cache(seconds=, per_customer=)", cache)
        check("cache", cache, Seconds)
        cache = Cache(seconds=cache)
    if not options.get("idempotent"):
        raise ToolDefinitionError(
            "a call that gets a cached result does not run, so cache is only for tools that are "
            "safe to skip and to repeat. Say idempotent=True if this one is, or use dedupe."
        )
    for other, why in _RULED_OUT.items():
        if options.get(other):
            raise ToolDefinitionError(f"{why} Drop cache or {other}.")
    return CachePolicy(**vars(cache))
