"""Parameters that are described by a JSON Schema from the author."""

import inspect
from typing import Any

from ...errors import ToolDefinitionError
from ...schemas.checking import check_arguments
from ...schemas.declared import check_schema
from ...schemas.problems import Problem, refusal
from ...schemas.rewriting import alternatives, argument_names, conditional
from .arguments import Arguments
from .canonical import canonical
from .signature import Signature

_EMPTY = inspect.Parameter.empty


class SchemaParameters:
    """Validated by jsonschema. The function gets what the model sent, without defaults."""

    def __init__(self, signature: Signature, schema: object) -> None:
        self.schema = check_schema(schema)
        self.unsteady: set[str] = set()
        self.versioned_schema = self.schema
        self.fixed: dict[str, Any] = {}
        self._context_names = signature.context_names
        # A keyword that `partial` has bound is the model's to set only if the schema lists it.
        listed = {*argument_names(self.schema), *conditional(self.schema, self.schema)}
        self._hidden = {*signature.context_names, *signature.bound.keys() - listed}
        if not any(item.kind is item.VAR_KEYWORD for item in signature.parameters):
            self._hidden |= listed - {item.name for item in signature.parameters}
        self._defaults = {
            name: declared["default"]
            for name, declared in self.schema.get("properties", {}).items()
            if isinstance(declared, dict) and "default" in declared
        }
        self._check_fit(signature)

    def validate(self, arguments: str) -> Arguments:
        given = check_arguments(self.schema, arguments)
        if taken := given.keys() & self._hidden:
            raise refusal(Problem((name,), "unknown name") for name in sorted(taken))
        return Arguments(given, canonical({**self._defaults, **given}))

    def _check_fit(self, signature: Signature) -> None:
        named = {
            item.name: item
            for item in signature.parameters
            if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)
        }
        takes_any = any(item.kind is item.VAR_KEYWORD for item in signature.parameters)
        shapes = alternatives(self.schema, self.schema)
        required = {*self.schema.get("required", ())}.union(
            *(shape.get("required", ()) for shape in shapes)
        )
        for name in (*argument_names(self.schema), *sorted(required)):
            if name in self._context_names:
                raise ToolDefinitionError(
                    f"{name} is both an argument and the ToolContext. Rename the latter."
                )
            if name not in named and not takes_any:
                raise ToolDefinitionError(
                    f"its schema has {name!r}, which the function does not take. "
                    "Add that parameter, or **arguments."
                )
        for name, item in named.items():
            if item.default is _EMPTY and name not in required:
                raise ToolDefinitionError(
                    f"the function needs {name}, but the schema does not require it. "
                    'List it under "required", or give the parameter a default.'
                )
