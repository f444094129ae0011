"""A tool's limits, in the form that lua/limits/limits.lua takes."""

from collections.abc import Iterable

from ..records import Policy, read_rate
from ..redis.scripts import ms, present


def encode_limits(policy: Policy) -> dict[str, object]:
    limits = _rules(policy.max_concurrency, policy.rate_limit)
    if own := _rules(policy.max_concurrency_per_customer, policy.rate_limit_per_customer):
        limits["own"] = own
    if shared := policy.limit:
        limits["shared"] = {"name": shared.name} | _rules(shared.max_concurrency, shared.rate_limit)
    return limits


def encode_shared_limits(policies: Iterable[Policy]) -> dict[str, dict[str, object]]:
    limits = filter(None, (policy.limit for policy in policies))
    return {limit.name: _rules(limit.max_concurrency, limit.rate_limit) for limit in limits}


def _rules(concurrency: int | None, rate: str | None) -> dict[str, object]:
    count, seconds = read_rate(rate) if rate else (None, None)
    return present(concurrency=concurrency, rate=count, per=ms(seconds))
