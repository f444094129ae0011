from toolrelay.records import BreakerPolicy, Policy
from toolrelay.workers.attempt.policy import stricter

LAX = Policy(idempotent=True, timeout=60, max_attempts=5, rate_limit="2/s", approval_timeout=1)
STRICT = Policy(
    timeout=5,
    max_attempts=1,
    approval=True,
    approval_timeout=600,
    dedupe=True,
    max_concurrency=3,
    rate_limit="60/m",
    breaker=BreakerPolicy(failure_rate=0.5, min_calls=5, cooldown=30),
)


def test_the_stricter_policy_wins_whichever_version_the_worker_has():
    assert stricter(LAX, STRICT) == stricter(STRICT, LAX) == STRICT


def test_a_call_for_the_workers_own_version_keeps_its_policy():
    assert stricter(LAX, None) == LAX
