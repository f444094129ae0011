"""Mending a schema that somebody else wrote, such as an MCP server's, into valid JSON Schema.

A rule that cannot be mended goes into the description, where the model still reads it. Only the
server then enforces it.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from pydantic_core import from_json, to_json

from ..jsontext import dumps
from .patterns import is_readable
from .providers import describe
from .rewriting import Schema, argument_names, map_children, with_numeric_bounds

_TYPES = {
    **dict.fromkeys(("str", "text"), "string"),
    **dict.fromkeys(("int", "int32", "int64", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("list", "tuple"), "array"),
    **dict.fromkeys(("dict", "map"), "object"),
    "bool": "boolean",
    "none": "null",
}
_MAY_BE_NULL = ("default", "const")
_OF_OBJECTS = ("properties", "patternProperties", "$defs", "definitions")


def as_object(given: object) -> Any:
    """The same schema, where a server has left it out, sent it as text, or sent only its fields."""
    if isinstance(given, str):
        with suppress(ValueError):
            given = from_json(given)
    if not given or given is True:
        return {"type": "object"}
    keywords = {*_OF_OBJECTS, "additionalProperties", "not", "if", "dependentSchemas"}
    if not isinstance(given, dict) or given.keys() & keywords:
        return given
    has_only_fields = all(isinstance(value, dict) for value in given.values())
    return {"type": "object", "properties": given} if has_only_fields else given


def mend(given: Schema) -> Schema:
    """The schema of a tool's arguments, in draft 2020-12."""
    schema = _mend(from_json(to_json(given, inf_nan_mode="strings")))
    kinds = schema.get("type", "object")
    if "object" in (kinds if isinstance(kinds, list) else [kinds]):
        schema["type"] = "object"
    if given.get("properties") and "properties" not in schema:
        schema["additionalProperties"] = True  # The properties are now only in the description.
    listed = argument_names(schema)
    if unlisted := [name for name in schema.get("required", ()) if name not in listed]:
        schema["properties"] = schema.get("properties", {}) | {name: {} for name in unlisted}
    return schema


def _mend(given: Schema) -> Schema:
    schema = {
        keyword: value
        for keyword, value in given.items()
        if keyword not in ("$schema", "$id")
        and (value is not None or keyword in _MAY_BE_NULL)
        and not (value == [] and keyword in _OF_OBJECTS)  # PHP's empty object.
    }
    if not isinstance(schema.get("description", ""), str):
        schema["description"] = dumps(schema["description"])
    if "type" in schema:
        schema["type"] = _mend_type(schema["type"])
    if isinstance(schema.get("items"), list):  # Before draft 2020-12, this was a tuple.
        if leading := schema.pop("items"):
            schema["prefixItems"] = leading
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    schema = with_numeric_bounds(schema)
    _mend_members(schema)
    schema = map_children(schema, _mend)
    return describe(schema, _invalid_keywords(schema))


def _mend_type(given: object) -> object:
    if isinstance(given, list):
        kinds = [_mend_type("null" if kind is None else kind) for kind in given]
        return [kind for index, kind in enumerate(kinds) if kind not in kinds[:index]]
    return _TYPES.get(given.lower(), given.lower()) if isinstance(given, str) else given


def _mend_members(schema: Schema) -> None:
    required = schema.pop("required", [])
    required = [] if isinstance(required, bool) else required
    required = list(required) if isinstance(required, list) else [required]
    if isinstance(properties := schema.get("properties"), dict):
        schema["properties"] = {name: _as_schema(each) for name, each in properties.items()}
        # Draft 3 marks each property.
        marked = (name for name, each in properties.items() if isinstance(each, dict))
        required += [name for name in marked if properties[name].get("required") is True]
    if required:
        schema["required"] = [it for index, it in enumerate(required) if it not in required[:index]]


def _as_schema(given: object) -> object:
    """Some servers give only a property's type."""
    return given if isinstance(given, dict | bool) else {"type": given}


def _invalid_keywords(schema: Schema) -> list[str]:
    own = map_children(schema, lambda _: True)  # Its subschemas have been mended.
    invalid = [error.path[0] for error in _metaschema().iter_errors(own) if error.path]
    if "pattern" in schema and not ("pattern" in invalid or is_readable(schema["pattern"])):
        invalid.append("pattern")
    by_pattern = schema.get("patternProperties", ())
    if "patternProperties" in invalid or not all(map(is_readable, by_pattern)):
        invalid += ["patternProperties", "additionalProperties"]
    return invalid


@cache
def _metaschema() -> Any:
    from jsonschema import Draft202012Validator

    return Draft202012Validator(Draft202012Validator.META_SCHEMA)
