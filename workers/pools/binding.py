"""Binding an approval to the arguments that the person saw.

They are validated again when the call comes back, perhaps by another version of the tool, and a
default such as `uuid4` or `now` comes out differently each time.
"""

from typing import Any

from toolrelay.jsontext import dumps
from toolrelay.records.outcome import Outcome
from toolrelay.tools import Tool
from toolrelay.tools.context import Private
from toolrelay.tools.execution import steps
from toolrelay.tools.execution.steps import Arguments
from toolrelay.tools.parameters.canonical import canonical


def bind(tool: Tool[..., Any], arguments: Arguments, context: Private) -> str:
    """JSON for the ledger to keep: with every default, where those can be read back."""
    whole = _with_every_default(arguments)
    return whole if whole and restore(tool, whole, arguments, context) else arguments.text


def restore(
    tool: Tool[..., Any], bound: str, fresh: Arguments, context: Private
) -> Arguments | None:
    """The arguments that were approved. None if they cannot be had again."""
    if bound == fresh.text:
        return fresh
    seen = steps.validate(tool, bound, context=context)
    if isinstance(seen, Outcome) or bound not in (seen.text, _with_every_default(seen)):
        return None
    # Keys are made of `values`, which must go on leaving out the defaults that differ.
    return Arguments(seen.kwargs, _pruned(seen.values, like=fresh.values))


def _with_every_default(arguments: Arguments) -> str | None:
    try:
        return dumps(canonical(arguments.kwargs))
    except ValueError:
        return None


def _pruned(value: Any, *, like: Any) -> Any:
    if isinstance(value, dict) and isinstance(like, dict):
        return {key: _pruned(item, like=like[key]) for key, item in value.items() if key in like}
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return [_pruned(item, like=other) for item, other in zip(value, like, strict=True)]
    return value
