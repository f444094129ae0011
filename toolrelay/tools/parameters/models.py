"""Making a pydantic model, and its JSON Schema, from a function's parameters."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError, PydanticUndefined

from ...errors import ToolDefinitionError
from ...schemas.rewriting import Schema, inline_references, map_children
from ...schemas.shapes import EXACT, HINT, MOMENT, TIME_OF_DAY
from .canonical import canonical
from .signature import Signature

Fields = dict[str, tuple[Any, Any]]
"""Each parameter's type and default, by its name."""

_HINTS = {
    "decimal": EXACT,
    "fraction": EXACT,
    "datetime": MOMENT,
    "date": MOMENT,
    "time": TIME_OF_DAY,
}


def field_of(signature: Signature, parameter: inspect.Parameter) -> tuple[Any, Any]:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        stars = "*" if parameter.kind is parameter.VAR_POSITIONAL else "**"
        raise ToolDefinitionError(
            f"a model cannot be told what {stars}{parameter.name} takes. Name each parameter, "
            "take a list or dict, or give a JSON Schema as parameters=."
        )
    if parameter.annotation is parameter.empty:
        example = "ToolContext" if parameter.name in ("ctx", "context") else "str"
        raise ToolDefinitionError(
            f"{parameter.name} has no type. Annotate it, as in `{parameter.name}: {example}`."
        )
    # Not `...`, which would overrule the default of a `Field` in `Annotated`.
    default = PydanticUndefined if parameter.default is parameter.empty else parameter.default
    return signature.annotation(parameter), default


def make_model(fields: Fields) -> tuple[type[BaseModel], Schema]:
    """The model and its schema, which still has hints. Raises `ToolDefinitionError`."""
    try:
        model, schema = _model(fields)
    except Exception:
        raise _blame(fields) from None
    return model, _compact(inline_references(schema))


def without_hints(schema: Schema) -> Schema:
    schema = map_children(schema, without_hints)
    schema.pop(HINT, None)
    return schema


class _SchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    _parsed_by_author = False

    def generate_inner(self, schema: Any) -> Schema:
        before = self._parsed_by_author
        # A validator of the author's that sees the input first may well understand "20270315".
        self._parsed_by_author |= schema["type"] in ("function-before", "function-wrap")
        try:
            generated = super().generate_inner(schema)
        finally:
            self._parsed_by_author = before
        hint = _HINTS.get(schema["type"])
        if hint == EXACT or (hint and not before):
            return {**generated, HINT: hint}
        return generated

    def encode_default(self, dft: Any) -> Any:
        # A set's order differs between processes, and would give each worker its own version.
        try:
            return canonical(dft)
        except ValueError as error:
            raise PydanticSerializationError(str(error)) from None


def _model(fields: Fields) -> tuple[type[BaseModel], Schema]:
    # Parameters may be called `json`, `model_config` or `_id`; pydantic's fields may not.
    names = {f"toolrelay_{index}": name for index, name in enumerate(fields)}
    definitions: dict[str, Any] = dict(zip(names, fields.values(), strict=True))
    config = ConfigDict(alias_generator=lambda field: names.get(field, field))
    with _taking_any_typed_dict():
        model = create_model("Arguments", __config__=config, **definitions)
    return model, model.model_json_schema(schema_generator=_SchemaGenerator)


@contextmanager
def _taking_any_typed_dict() -> Iterator[None]:
    """On Python 3.11, pydantic refuses `typing.TypedDict` wherever it is nested.

    Its reason is that a subclass would not inherit pydantic's own configuration and validators.
    The fields are inherited all the same.
    """
    if sys.version_info >= (3, 12):
        yield
        return
    from pydantic._internal import _generate_schema

    before, _generate_schema._SUPPORTS_TYPEDDICT = _generate_schema._SUPPORTS_TYPEDDICT, True
    try:
        yield
    finally:
        _generate_schema._SUPPORTS_TYPEDDICT = before


def _blame(fields: Fields) -> ToolDefinitionError:
    """Pydantic does not say which field it could not describe, so try each alone."""
    for name, field in fields.items():
        try:
            _model({name: field})
        except Exception as error:
            reason = str(error).splitlines()[0].split(". Set `arbitrary")[0].rstrip(".")
            return ToolDefinitionError(
                f"the type of {name} has no JSON Schema ({reason}). Use JSON's types, an enum, a "
                "dataclass or a pydantic model; pass clients and connections in ctx.state."
            )
    return ToolDefinitionError("its parameters have no JSON Schema together. Simplify their types.")


def _compact(schema: Schema) -> Schema:
    """Drop what costs tokens and says nothing, and close objects so that a typo is refused."""
    schema = map_children(schema, _compact)
    schema.pop("title", None)
    schema.pop("discriminator", None)  # It refers to definitions that are now inlined.
    if schema.get("default", ...) is None:
        del schema["default"]
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema
