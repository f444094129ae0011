"""The policy for a call that was made for another version of its tool."""

from toolrelay.records import Policy, read_rate


def stricter(ours: Policy, theirs: Policy | None) -> Policy:
    """Keep every safeguard of either: nobody knows which of the two versions is the newer."""
    if theirs is None:
        return ours
    limits: dict[str, object] = {}
    for suffix in ("", "_per_customer"):
        for name, order in (
            (f"max_concurrency{suffix}", int),
            (f"rate_limit{suffix}", _per_second),
        ):
            given = filter(None, (getattr(ours, name), getattr(theirs, name)))
            limits[name] = min(given, key=order, default=None)
    waits = [policy.approval_timeout for policy in (ours, theirs) if policy.approval]
    return ours.model_copy(
        update={
            "idempotent": ours.idempotent and theirs.idempotent,
            "timeout": min(ours.timeout, theirs.timeout),
            "max_attempts": min(ours.max_attempts, theirs.max_attempts),
            "approval": ours.approval or theirs.approval,
            "approval_timeout": min(waits, default=ours.approval_timeout),
            "dedupe": ours.dedupe or theirs.dedupe,
            **limits,
            "limit": ours.limit or theirs.limit,
            "breaker": ours.breaker or theirs.breaker,
        }
    )


def _per_second(rate: str) -> float:
    count, seconds = read_rate(rate)
    return count / seconds
