"""The steps of an attempt that need no Redis, shared by the worker and `call_tool`.

In order: `validate`, `keys_of`, `review`, `invoke`, then `from_result` or
`from_exception`. A step that returns an `Outcome` has ended the attempt. Only `invoke` raises.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ...errors import InvalidArguments
from ...jsontext import dumps
from ...records import CallStatus, Policy
from ...records.outcome import Outcome
from ...records.repeat_keys import RepeatKeys
from ...redaction import Secrets
from ...text import shorten
from ..context import Private, ToolContext, to_redact
from ..definition import Tool
from ..options import Approval
from ..parameters.arguments import Arguments
from ..parameters.canonical import for_keys
from .outcomes import from_exception, from_result, with_files_copied
from .repeat_keys import Asker, repeat_keys
from .results import has_work_left

__all__ = [
    "Arguments",
    "Asker",
    "from_exception",
    "from_result",
    "has_work_left",
    "invoke",
    "is_async",
    "keys_of",
    "review",
    "validate",
    "with_files_copied",
]

MAX_PREVIEW_CHARS = 4_000

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]


def validate(tool: Tool[..., Any], arguments: str, *, context: Private) -> Arguments | Outcome:
    """Check JSON text from a model or a person. `context` is only kept out of errors."""
    try:
        return tool._parameters.validate(arguments)
    except InvalidArguments as invalid:
        return Outcome(
            status=CallStatus.INVALID,
            content=str(invalid),
            error_type="invalid_arguments",
            error_message=invalid.summary,
        )
    except (Exception, SystemExit) as error:  # From one of the author's validators.
        return from_exception(tool, error, context=context, began=False)


def keys_of(
    tool: Tool[..., Any], arguments: Arguments, asker: Asker, policy: Policy
) -> RepeatKeys | Outcome:
    """`policy` may be stricter than the tool's own, if the call was made for another version."""
    dedupe, values = tool._behaviour.dedupe or policy.dedupe, for_keys(arguments.values)
    return repeat_keys(
        asker, tool.name, values, dedupe=dedupe, idempotent=policy.idempotent, cache=policy.cache
    )


async def review(
    tool: Tool[..., Any],
    arguments: Arguments,
    context: ToolContext,
    *,
    required: bool = False,
    in_thread: InThread = asyncio.to_thread,
) -> str | Outcome | None:
    """The preview to put before a person, or None where the call needs no approval.

    `required` asks for one even if the tool has no `approval`. Plain hooks may block, so they
    are run by `in_thread`.
    """
    approval = tool._behaviour.approval or (Approval() if required else None)
    if approval is None:
        return None

    async def ask(hook: Callable[..., Any]) -> object:
        call = partial(_call_hook, hook, {**tool._bound, **arguments.kwargs}, context)
        answer = call() if inspect.iscoroutinefunction(hook) else await in_thread(call)
        return await answer if inspect.isawaitable(answer) else answer

    try:
        if approval.when is not None:
            needed = await ask(approval.when)
            if needed is None:  # A forgotten `return` must not wave a call through.
                raise TypeError("Approval's when must return True or False, not None.")
            if not needed:
                return None
        preview = await ask(approval.preview) if approval.preview else _preview(tool, arguments)
        if not (isinstance(preview, str) and preview):
            raise TypeError("Approval's preview must return some text.")
    except (asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:
        return from_exception(
            tool, error, context=to_redact(context.values, context.secrets), began=False
        )
    return shorten(Secrets(context.secrets.values()).hide(preview), MAX_PREVIEW_CHARS)


def is_async(tool: Tool[..., Any]) -> bool:
    """Whether `invoke` only makes a coroutine, and so may be called on the event loop."""
    return tool._is_async


def invoke(tool: Tool[..., Any], arguments: Arguments, context: ToolContext) -> Any:
    """Call the function. Await what comes back if it is awaitable, even from a plain tool."""
    return tool(**arguments.kwargs, **dict.fromkeys(tool._context_names, context))


def _call_hook(hook: Callable[..., Any], arguments: dict[str, Any], context: ToolContext) -> Any:
    try:
        return hook(arguments, context)
    except StopIteration as error:
        # As from `next(matches)`. An asyncio future cannot carry it, and would never finish.
        raise RuntimeError("The hook raised StopIteration.") from error


def _preview(tool: Tool[..., Any], arguments: Arguments) -> str:
    # Each value is cut on its own, so that a long one cannot push the others out of sight.
    values = {key: it for key, it in arguments.values.items() if key not in tool._parameters.fixed}
    room = max(40, MAX_PREVIEW_CHARS // (len(values) + 1))
    shown = (f"{name}={shorten(dumps(value), room)}" for name, value in values.items())
    return f"{tool.name}({', '.join(shown)})"
