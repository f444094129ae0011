"""Reading a function's parameters and their annotations."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from ...errors import ToolDefinitionError
from ..context import ToolContext

_MAX_WRAPPERS = 100


class Signature:
    """A function's parameters, with those that take the `ToolContext` set apart."""

    def __init__(self, function: Callable[..., Any], scope: Mapping[str, Any]) -> None:
        try:
            parameters = list(signature_of(function).parameters.values())
        except (ValueError, NameError) as error:
            raise ToolDefinitionError(
                f"its signature cannot be read ({error}). Wrap it in a function of your own."
            ) from None
        self.is_method = bool(parameters) and parameters[0].name == "self"
        written = innermost(function)
        self._globals = getattr(written, "__globals__", {})
        # A top-level function sees only its module, whatever its caller's variables are named.
        self._scope = dict(scope) if "." in getattr(written, "__qualname__", "") else {}
        parameters = parameters[self.is_method :]
        self.bound = _bound_keywords(function)
        """The keywords that `functools.partial` has fixed. They stay among the `parameters`."""
        self.context_names = [item.name for item in parameters if self._takes_context(item)]
        self.parameters = [item for item in parameters if item.name not in self.context_names]
        self.defaults = {
            item.name: item.default
            for item in self.parameters
            if item.default is not item.empty and item.name not in self.bound
        }
        for item in parameters:
            if item.kind is item.POSITIONAL_ONLY:
                raise ToolDefinitionError(
                    f"{item.name} is positional-only, but arguments come by name. Remove the /."
                )

    def annotation(self, parameter: inspect.Parameter) -> Any:
        # One at a time, so that a return type imported only for type checkers does no harm.
        holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
        try:
            return get_type_hints(holder, self._globals, self._scope, include_extras=True)["it"]
        except Exception as error:
            raise ToolDefinitionError(
                f"the annotation of {parameter.name} cannot be resolved ({error}). Define or "
                "import the type above the tool, and not under `if TYPE_CHECKING`."
            ) from None

    def _takes_context(self, parameter: inspect.Parameter) -> bool:
        try:
            annotation = self.annotation(parameter)
        except ToolDefinitionError:
            if "ToolContext" in str(parameter.annotation):
                raise
            return False  # Matters only if the schema is to be made from it.
        if get_origin(annotation) is list and get_args(annotation) == (ToolContext,):
            raise ToolDefinitionError(
                f"only a tool with batch= gets a list of contexts. Add that, or write "
                f"`{parameter.name}: ToolContext`."
            )
        return _is_context(annotation)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if isinstance(function, partial) and hasattr(function, "__wrapped__"):
        # After `update_wrapper`, `inspect` would overlook what the partial has bound.
        function = partial(function.func, *function.args, **function.keywords)
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # An annotation may name a type that is imported only under `if TYPE_CHECKING`.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _bound_keywords(function: Callable[..., Any]) -> dict[str, Any]:
    function = inspect.unwrap(function, stop=lambda it: isinstance(it, partial))
    if not isinstance(function, partial):
        return {}
    return {**_bound_keywords(function.func), **function.keywords}


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that the author wrote, under decorators, `partial` and `__call__`."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return innermost(function.func)
    return function if inspect.isroutine(function) else innermost(type(function).__call__)


def layers(value: Any) -> Iterator[Any]:
    """The value, then each one inside it by way of `functools.partial` or `functools.wraps`."""
    for _ in range(_MAX_WRAPPERS):
        yield value
        if type(value) is partial:
            value = value.func
        # Statically, so as not to wake a lazy proxy.
        elif (value := inspect.getattr_static(value, "__wrapped__", None)) is None:
            return


def _is_context(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(annotation)))
    return annotation is ToolContext
