"""What a checkpoint may hold, and which tools may save one."""

import dis
from collections.abc import Callable
from itertools import pairwise
from types import CodeType
from typing import NoReturn

from ..errors import ToolDefinitionError
from ..jsontext import dumps
from ..records import Policy

MAX_CHECKPOINT_BYTES = 64 * 1024
NEEDS_IDEMPOTENT = (
    "ctx.checkpoint() needs idempotent=True, since the work after the last checkpoint is done "
    "again. Add that if it is safe, or else remove the checkpoint."
)


def encode_checkpoint(value: object) -> str:
    try:
        # Half a surrogate pair, as in a file's name that is not UTF-8, becomes JSON's own escape.
        data = dumps(value).encode(errors="backslashreplace")
    except (TypeError, ValueError) as error:
        raise TypeError(f"A checkpoint must be plain JSON: {error}.") from None
    if len(data) > MAX_CHECKPOINT_BYTES:
        raise ValueError(
            f"A checkpoint may have {MAX_CHECKPOINT_BYTES:,} bytes of JSON, and this one has "
            f"{len(data):,}. Keep the data elsewhere, and save only where it is."
        )
    return data.decode()


def refusal_for(policy: Policy) -> Callable[[str], NoReturn] | None:
    """What to do with a checkpoint of a tool that may not have one."""
    return _refuse_in_batch if policy.batch else None if policy.idempotent else _refuse


def _refuse(_checkpoint: str) -> NoReturn:
    raise ToolDefinitionError(NEEDS_IDEMPOTENT)


def _refuse_in_batch(_checkpoint: str) -> NoReturn:
    raise ToolDefinitionError(
        "ctx.checkpoint() does not work with batch=, since one call cannot leave a running batch "
        "for another worker. Remove one of the two."
    )


def saves_checkpoints(code: CodeType, context_names: set[str]) -> bool:
    """Whether this code, or a function inside it, names `ctx.checkpoint`."""
    if "checkpoint" in code.co_names:
        for first, second in pairwise(dis.get_instructions(code)):
            is_variable = first.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
            is_attribute = second.opname in ("LOAD_ATTR", "LOAD_METHOD")
            is_ours = first.argval in context_names and second.argval == "checkpoint"
            if is_variable and is_attribute and is_ours:
                return True
    return any(
        saves_checkpoints(inner, context_names & set(inner.co_freevars))
        for inner in code.co_consts
        if isinstance(inner, CodeType)
    )
