"""Calling a tool that takes batches, and sharing its result out between the calls."""

from collections.abc import Sequence
from typing import Any

from ..context import ToolContext
from ..definition import Tool
from ..parameters.arguments import Arguments


class BadBatchResult(Exception):
    """Nobody can say which result is whose, so no call gets one."""


def invoke_batch(tool: Tool[..., Any], calls: Sequence[tuple[Arguments, ToolContext]]) -> Any:
    """Like `steps.invoke`. Under `parameters=`, a call may lack an argument that another has."""
    given = [arguments.kwargs for arguments, _ in calls]
    names = dict.fromkeys([*tool._defaults, *(name for kwargs in given for name in kwargs)])
    lists = {name: [each.get(name, tool._defaults.get(name)) for each in given] for name in names}
    contexts = {name: [context for _, context in calls] for name in tool._context_names}
    return tool(**lists, **contexts)


def share_out(result: Any, calls: int) -> list[Any]:
    """One item for each call. An array counts as the list of its rows."""
    is_array = bool(getattr(result, "shape", ())) and not hasattr(result, "columns")
    if not (is_array or isinstance(result, Sequence)) or isinstance(result, str | bytes):
        raise BadBatchResult(
            f"The tool returned a {type(result).__name__}. With batch, it must return a list that "
            "has one result for each call."
        )
    if len(result) != calls:
        raise BadBatchResult(
            f"The tool returned {len(result)} results for a batch of {calls}. It must return one "
            "for each call, in order, with an exception in place of any that failed."
        )
    return list(result)
