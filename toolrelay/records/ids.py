"""The ids of runs and calls."""

import re
import secrets

from ..jsontext import digest

_FIT_FOR_URL = re.compile(r"[A-Za-z0-9_.:-]{1,64}")


def new_run_id() -> str:
    return f"run_{secrets.token_hex(10)}"


def new_token() -> str:
    return secrets.token_hex(8)


def call_key(tool_call_id: str) -> str:
    """What follows `{run_id}.` in a call's id: the model's id, or else `~` and its digest.

    An id that is used as it is has no `~`, so it can never equal a digest's form.
    """
    return tool_call_id if _FIT_FOR_URL.fullmatch(tool_call_id) else f"~{digest(tool_call_id)}"
