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
    """What follows `{run_id}.` in a call's id. No fit id has a `~`, so the two forms never meet."""
    return tool_call_id if _FIT_FOR_URL.fullmatch(tool_call_id) else f"~{digest(tool_call_id)}"
