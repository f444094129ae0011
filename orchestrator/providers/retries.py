"""What follows a request that failed: another model, a wait, or the end of the run.

Nothing waits here. The ledger parks the run until its time has come.

The wait doubles from 0.5 to 30 seconds, unless the server says how long to wait. A 5xx, 408, 409 or
425 is a `model_server_error`. A 429 for a request that alone is over the account's limit is not
tried again.
"""

import math
import random
from collections.abc import Sequence

from toolrelay.ledger.model_waits import Failure
from toolrelay.records import ErrorInfo

from .failures import ErrorType, ModelError

_FEW_ATTEMPTS = 3
_UNPROVEN_ATTEMPTS = 5
_FIRST_DELAY, _MAX_DELAY = 0.5, 30


def judge_failure(
    error: ModelError,
    attempt: int,
    *,
    max_attempts: int | None,
    others: Sequence[str],
    as_fallback: bool = False,
) -> Failure:
    """`attempt` counts this turn's requests to this model. `others` could still be asked."""
    # A wrong URL should show in seconds, and not be waited out as if it were an outage.
    unproven = error.type == ErrorType.UNREACHABLE and not error.has_answered
    if unproven:
        max_attempts = max_attempts or _UNPROVEN_ATTEMPTS
    outage = not unproven and (error.waiting_may_help or error.type == ErrorType.TIMEOUT)
    delay = retry_delay(error, attempt, max_attempts)
    # Without the fallback the run would have waited for its own model, so it still may.
    moves_on = error.fallback_may_help or (as_fallback and delay is None)
    return Failure(
        error=ErrorInfo(type=error.type, message=error.message),
        outage=outage,
        retry_after=error.retry_after if error.waiting_may_help else None,
        delay=delay,
        stay=not moves_on,
        falls_back=moves_on and bool(others),
    )


def retry_delay(error: ModelError, attempt: int, max_attempts: int | None) -> float | None:
    """Seconds before this model is asked again, or None if it is not to be."""
    if error.repeating_may_help:
        max_attempts = min(max_attempts or _FEW_ATTEMPTS, _FEW_ATTEMPTS)
    elif not error.waiting_may_help:
        return None
    if max_attempts and attempt >= max_attempts:
        return None
    if error.waiting_may_help and error.retry_after is not None:
        return error.retry_after
    ceiling = min(math.ldexp(_FIRST_DELAY, min(attempt - 1, 32)), _MAX_DELAY)
    return round(ceiling * random.uniform(0.75, 1), 3)
