"""The limits of a user's Celery task, which hold for a tool that is made of it.

The lower of its time limits becomes `timeout`. `.delay()` on other tasks still goes to the user's
own broker.
"""

import math
import sys
from typing import Any

from ..errors import ToolDefinitionError
from .option_types import Seconds, check
from .options import Options
from .parameters.signature import layers

_UNITS = {"s": 1, "m": 60, "h": 3600}
_MAX_COUNT = 10**9 - 1


def limits_of_task(function: object, given: Options) -> dict[str, Any]:
    """Its `rate_limit` and `timeout`, unless they are given. Empty for any other function."""
    if (task := _task_behind(function)) is None:
        return {}
    # Asking for the app binds the task, which takes in the app's defaults and annotations.
    limits_rates = not task.app.conf.worker_disable_rate_limits
    limits: dict[str, Any] = {}
    if "rate_limit" not in given and limits_rates and task.rate_limit:
        limits["rate_limit"] = _rate(task.rate_limit)
    if "timeout" not in given:
        for name in ("soft_time_limit", "time_limit"):
            if seconds := getattr(task, name):
                check(f"its Celery task's {name}", seconds, Seconds)
                limits["timeout"] = min(float(seconds), limits.get("timeout", math.inf))
    return limits


def _task_behind(function: Any) -> Any:
    """Also through `functools.partial` and `functools.wraps`."""
    if (module := sys.modules.get("celery.app.task")) is None:
        return None
    return next((layer for layer in layers(function) if isinstance(layer, module.Task)), None)


def _rate(written: object) -> str | None:
    """Celery also takes a bare number, which is for a second, and fractions. 0 is no limit."""
    number, _, unit = str(written).partition("/")
    try:
        count, seconds = float(number), _UNITS[unit or "s"]
    except (ValueError, KeyError):
        count, seconds = math.nan, 1
    if count == 0 or count > _MAX_COUNT:
        return None
    if not count > 1 / _MAX_COUNT:
        raise ToolDefinitionError(
            f"its Celery task's rate_limit, {written!r}, is not a rate. "
            'Correct it, or give the tool its own, like rate_limit="10/s".'
        )
    if count.is_integer():
        return f"{count:.0f}/{unit or 's'}"
    # "0.5/s" is one call in 2 s. As "30/m" it would let 30 start at once.
    calls = max(math.floor(count), 1)
    return f"{calls}/{round(seconds * calls / count, 3):.15g}s"
