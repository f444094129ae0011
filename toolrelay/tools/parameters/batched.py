"""The signature of a tool that takes batches, as one of its calls sees it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from ...errors import ToolDefinitionError
from ..context import ToolContext
from .signature import Signature, innermost, signature_of

_SOURCES = "toolrelay.tools.sources."
_NOT_LISTS = (str, bytes, int, float, bool, dict, set, NoneType)


class BatchedSignature(Signature):
    """Each parameter's annotation is that of its items, and its default is one call's."""

    def __init__(self, function: Callable[..., Any], scope: Mapping[str, Any]) -> None:
        if (getattr(innermost(function), "__module__", None) or "").startswith(_SOURCES):
            raise ToolDefinitionError(
                "only a function of your own can take batches. Write one that makes the bulk "
                "request, or drop batch."
            )
        super().__init__(function, scope)
        if all(item.name in self.bound for item in self.parameters):
            raise ToolDefinitionError(
                "a batch's function needs a parameter to get its calls in, as in `text: list[str]`."
            )
        self.parameters = list(map(self._with_default, self.parameters))
        self._check_result(signature_of(function).return_annotation)

    def annotation(self, parameter: inspect.Parameter) -> Any:
        whole = super().annotation(parameter)
        if parameter.name in self.bound:
            return whole
        listed, *notes = get_args(whole) if get_origin(whole) is Annotated else [whole]
        if (get_origin(listed) or listed) not in (list, Sequence):
            written = "ToolContext" if whole is ToolContext else inspect.formatannotation(listed)
            raise ToolDefinitionError(
                f"with batch, each parameter is a list that has one item for each call. Write "
                f"`{parameter.name}: list[{written}]`, with the type and any default of one call."
            )
        [item] = get_args(listed) or [Any]
        if isinstance(parameter.default, list) and item in _NOT_LISTS:
            raise ToolDefinitionError(
                f"the default of {parameter.name} is one call's, so it cannot be a list. Write "
                f"`list[Annotated[{item.__name__}, Field(default=...)]]`, or give the value alone."
            )
        return Annotated[(item, *notes)] if notes else item

    def _with_default(self, parameter: inspect.Parameter) -> inspect.Parameter:
        """A type checker would refuse one call's default after a list, so a `Field` may have it."""
        with suppress(ToolDefinitionError):  # It is raised again if the annotation is needed.
            for note in getattr(self.annotation(parameter), "__metadata__", ()):
                if isinstance(note, FieldInfo) and note.default is not PydanticUndefined:
                    return parameter.replace(default=note.default)
        return parameter

    def _check_result(self, annotation: object) -> None:
        result = inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
        resolved = None
        with suppress(ToolDefinitionError):  # It may be imported only for type checkers.
            resolved = super().annotation(result)
        if (get_origin(resolved) or resolved) in _NOT_LISTS:
            raise ToolDefinitionError(
                "with batch, the function returns a list that has one result for each call, in "
                f"order. Return `list[{inspect.formatannotation(resolved)}]`."
            )
