"""`@tool`, and the `Tool` that it makes."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from ..errors import ToolDefinitionError
from ..records import ToolSpec, tool_definition
from ..schemas.rewriting import UnusableSchema, argument_names, conditional
from .celery_tasks import limits_of_task
from .checkpoints import NEEDS_IDEMPOTENT, saves_checkpoints
from .options import Behaviour, Options, check_name, check_options
from .parameters.annotated import AnnotatedParameters
from .parameters.batched import BatchedSignature
from .parameters.docstrings import read_docstring
from .parameters.given import SchemaParameters
from .parameters.signature import Signature, innermost, layers
from .sessions import Session, check_session
from .version import version_of

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")


class Tool(Generic[P, R]):
    """A function that a model may call. Made by `tool`, and still callable as it was."""

    def __init__(
        self,
        function: Callable[P, R],
        signature: Signature,
        parameters: AnnotatedParameters | SchemaParameters,
        behaviour: Behaviour,
        spec: ToolSpec,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.spec = spec
        self._function = function
        self._parameters = parameters
        self._behaviour = behaviour
        self._context_names = signature.context_names
        self._bound = signature.bound
        self._defaults = signature.defaults
        self._needs_instance = signature.is_method
        self._is_async = _is_async(function)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def definition(self) -> dict[str, Any]:
        """What the model sees, in the form of Chat Completions' `tools`."""
        return copy.deepcopy(tool_definition(self.spec))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[S, Q], R]", instance: S, owner: type | None = None
    ) -> "Tool[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        if instance is None or not self._needs_instance:
            return self
        bound: Tool[..., R] = copy.copy(self)
        bound._function = MethodType(self._function, instance)
        bound._needs_instance = False
        functools.update_wrapper(bound, bound._function, updated=())
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: dict[str, Any] | None = None,
    session: Session | None = None,
    **options: Unpack[Options],
) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: dict[str, Any] | None = None,
    session: Session | None = None,
    **options: Unpack[Options],
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: dict[str, Any] | None = None,
    session: Session | None = None,
    **options: Unpack[Options],
) -> Tool[P, R] | Callable[[Callable[P, R]], Tool[P, R]]:
    """Make a function or method a tool. Use it bare, with options, or as a plain call.

    A tool that is made from another inherits no options, and must be given `approval` and `dedupe`
    again.

    Args:
        name: By default, the function's.
        description: By default, from the docstring.
        parameters: A JSON Schema, in place of one made from the annotations. The function gets the
            arguments as keywords. Defaults are not filled in, `format` is not checked, and a `$ref`
            must point inside the schema. An argument that `properties` lacks is invalid unless the
            schema sets `additionalProperties`.
        session: A generator under `@session`, whose value the tool gets as `ctx.session`.
        strict: Ask the provider to hold the model to the schema.
        queue: Which workers run it.
        timeout: Seconds for one attempt (300).
        queue_timeout: Seconds that it may wait for a worker (an hour; a day if `background`).
        idempotent: Safe to run again after an exception, a timeout or a lost worker.
        max_attempts: How often it is tried in all (3).
        dedupe: `True`, argument names or a `Dedupe`: repeats get the first call's outcome.
        approval: `True` or an `Approval`: a person confirms each call.
        return_direct: Its result is the run's output.
        background: The model goes on without its result.
        detach_after: Seconds after which the model goes on. It gets the result when that comes.
        deferred: Seconds that a job may take. The function starts it, and returns None.
        max_concurrency: Calls at once, across the fleet.
        rate_limit: Such as "10/s", "600/m" or "1000/h", across the fleet.
        max_concurrency_per_customer: The same for each customer, beside the fleet's limit.
        rate_limit_per_customer: Likewise.
        limit: A `Limit` that it shares with other tools, beside its own.
        breaker: A `Breaker`.
        batch: A `Batch`: the function gets many calls at once, with a list for each parameter.
        alert_failure_rate: The failure rate at which it alerts (0.05), or `None` for no alerts.
        cache: Seconds, or a `Cache`: equal calls get a successful call's result.
        render: Turns the result into the text for the model.
        max_result_chars: Where that text is cut (20,000).

    Raises:
        ToolDefinitionError: Says what is wrong with the definition.
    """
    # Annotations kept as strings may name types of the enclosing function or class.
    scope = sys._getframe(1).f_locals

    def decorate(function: Callable[P, R]) -> Tool[P, R]:
        label = getattr(function, "__name__", None) if name is None else name
        try:
            return _define(function, label, description, parameters, session, options, scope)
        except (ToolDefinitionError, UnusableSchema) as error:
            raise ToolDefinitionError(f"Tool {label or function!r}: {error}") from None

    return decorate if function is None else decorate(function)


def _define(
    function: Callable[P, R],
    name: str | None,
    description: str | None,
    schema: dict[str, Any] | None,
    session: Session | None,
    options: Options,
    scope: Mapping[str, Any],
) -> Tool[P, R]:
    _check_function(function)
    _check_guards_are_kept(function, session, options)
    name = check_name(name)
    documented = innermost(function) if isinstance(function, functools.partial) else function
    described = read_docstring(inspect.getdoc(documented) or "")
    description = described.summary if description is None else description
    if not (isinstance(description, str) and description.strip()):
        raise ToolDefinitionError(
            "the model needs to know what it does. Write a docstring, or pass description=."
        )

    signature = (BatchedSignature if options.get("batch") else Signature)(function, scope)
    parameters = (
        AnnotatedParameters(signature, described.parameters)
        if schema is None
        else SchemaParameters(signature, schema)
    )
    versioned = parameters.versioned_schema
    names = list(dict.fromkeys([*argument_names(versioned), *conditional(versioned, versioned)]))
    behaviour = check_options(options, names, parameters.unsteady)
    if session is not None:
        policy = behaviour.policy.model_copy(update={"session": check_session(session, options)})
        behaviour = replace(behaviour, policy=policy, session=session)
    code = None if behaviour.policy.idempotent else getattr(innermost(function), "__code__", None)
    if code and saves_checkpoints(code, set(signature.context_names)):
        raise ToolDefinitionError(NEEDS_IDEMPOTENT)
    spec = ToolSpec(
        **behaviour.policy.model_dump(),
        name=name,
        description=description,
        parameters=parameters.schema,
        strict=options.get("strict", False),
        version="",
    )
    spec.version = version_of(spec.model_copy(update={"parameters": versioned}), behaviour)
    if limits := limits_of_task(function, options):  # They are not part of the version.
        spec = spec.model_copy(update=limits)
        behaviour = replace(behaviour, policy=behaviour.policy.model_copy(update=limits))
    tool_definition(spec)  # Raises if the schema cannot be strict.
    return Tool(function, signature, parameters, behaviour, spec)


def _check_function(function: object) -> None:
    if isinstance(function, str):
        raise ToolDefinitionError(f"give the name by keyword: @tool(name={function!r}).")
    if not callable(function) or isinstance(function, type):
        raise ToolDefinitionError("@tool goes on a function, or on a method of an instance.")
    inner = innermost(function)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise ToolDefinitionError(
            "a tool has one result, so it cannot yield. Return it, and report progress with "
            "ctx.progress()."
        )


def _check_guards_are_kept(function: object, session: Session | None, options: Options) -> None:
    """Options are not inherited, so renaming or wrapping a tool could drop one unnoticed."""
    if inner := wrapped_tool(function):
        if inner.spec.session and session is None:
            raise ToolDefinitionError(
                f"it wraps the tool {inner.name}, whose session would be lost. Give session= again."
            )
        for guard in ("approval", "dedupe"):
            if getattr(inner.spec, guard) and guard not in options:
                raise ToolDefinitionError(
                    f"it wraps the tool {inner.name}, whose {guard} would be lost. "
                    f"Give {guard}= again, or {guard}=False to do without."
                )


def wrapped_tool(value: object) -> Tool[..., Any] | None:
    """The tool that this is, or that it stands for through `functools.wraps` or `partial`."""
    return next((layer for layer in layers(value) if type(layer) is Tool), None)


def _is_async(function: Callable[..., Any]) -> bool:
    """A plain wrapper around an async function may block, so it counts as plain."""
    if isinstance(function, Tool):
        return function._is_async
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )
