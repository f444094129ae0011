"""The steps of an attempt that need no Redis, shared by the worker and `call_tool`.

In order: `validate`, `fingerprint` and `dedupe_key`, `review`, `invoke`, then `from_result` or
`from_exception`. A step that returns an `Outcome` has ended the attempt. Only `invoke` raises.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from ...jsontext import digest, dumps
from ...records import CallStatus
from ...records.outcome import Outcome
from ...redaction import Secrets
from ..context import Private, ToolContext, to_redact
from ..definition import Tool
from ..errors import InvalidArguments
from ..options import Approval, Dedupe
from ..schema.arguments import Arguments
from ..schema.canonical import for_keys
from .outcomes import from_exception, from_result, with_files_copied
from .text import shorten

__all__ = [
    "Arguments",
    "dedupe_key",
    "dedupe_seconds",
    "dedupes_by_customer",
    "fingerprint",
    "for_customer",
    "from_exception",
    "from_result",
    "invoke",
    "is_async",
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


def fingerprint(
    tool: Tool[..., Any], arguments: Arguments, *, tenant: str, conversation_id: str
) -> str:
    """What a doubt blocks. Without the context, which may change from one run to the next."""
    return digest(tenant, conversation_id, tool.name, for_keys(arguments.values))


def dedupe_key(
    tool: Tool[..., Any],
    arguments: Arguments,
    *,
    tenant: str,
    conversation_id: str,
    context: Mapping[str, Any],
    required: bool = False,
) -> str | Outcome | None:
    """What makes a call a repeat; None where the tool has no `dedupe` and it is not `required`."""
    dedupe = tool._behaviour.dedupe or required
    if dedupe is False:
        return None
    values = for_keys(arguments.values)
    if dedupe is not True:
        names = dedupe.arguments if isinstance(dedupe, Dedupe) else dedupe
        values = {name: values[name] for name in names if name in values}
    if not isinstance(dedupe, Dedupe):
        return digest("dedupe", tenant, conversation_id, dict(context), tool.name, values)

    # Keyed without it, one customer would be given the outcome of another's call.
    if missing := [name for name in dedupe.context if context.get(name) is None]:
        return Outcome(
            status=CallStatus.FAILED,
            content="The tool cannot be used in this conversation. Nothing was done.",
            error_type="missing_context",
            error_message=f"{tool.name} is deduplicated by {', '.join(missing)}, which the run's "
            "context lacks. Pass it in `context`.",
            harmless=True,
        )
    shared = {name: context[name] for name in dedupe.context}
    return digest("dedupe across conversations", tenant, shared, tool.name, values)


def for_customer(key: str, customer: str | None) -> str:
    """A fingerprint or a dedupe key that only this customer's calls have."""
    return key if customer is None else digest(key, customer)


def dedupes_by_customer(tool: Tool[..., Any]) -> bool:
    dedupe = tool._behaviour.dedupe
    return dedupe.per_customer if isinstance(dedupe, Dedupe) else True


def dedupe_seconds(tool: Tool[..., Any]) -> float | None:
    dedupe = tool._behaviour.dedupe
    return dedupe.seconds if isinstance(dedupe, Dedupe) else None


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
