"""A tool's schema in a form that providers take. One odd schema makes them refuse a whole request.

The form allows at least what the schema does. A rule that it cannot hold is put in a description,
and the arguments are still validated against the schema itself.
"""

import re
from collections.abc import Iterable
from typing import Any

from ..jsontext import dumps
from .rewriting import Schema, alternatives, any_of, conditional, map_children, with_numeric_bounds

_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref")
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_ANCHORS = {r"\A": "^", r"\Z": "$"}
_CLASS = re.compile(r"\[\^?(\]?[^\]]*)\]")
_SET_OPERATION = re.compile(r"[\[\]]|--|&&|\|\||~~")
# A named or atomic group, a flag, a comment, a condition, or a possessive repeat.
_EXTENSION = re.compile(r"\(\?(?![:=!]|<[=!])|[*+?}]\+")


def portable(schema: Schema) -> Schema:
    return _adapt({"type": "object", **flatten(schema, schema)})


def flatten(schema: Schema, root: Schema) -> Schema:
    """An object's schema with all its properties listed, and no choice between schemas."""
    shapes = alternatives(schema, root)
    declared: dict[str, list[Any]] = {}
    for shape in shapes:
        for name, inner in shape.get("properties", {}).items():
            declared.setdefault(name, []).append(inner)
    properties = {name: any_of(found) for name, found in declared.items()}
    for name, inner in conditional(schema, root).items():
        properties.setdefault(name, inner)

    flat = {**describe(schema, _NOT_AT_THE_ROOT), "properties": properties}
    if shapes and (always := _always_required(schema, shapes)):
        flat["required"] = always
    return flat


def _always_required(schema: Schema, shapes: list[Schema]) -> Any:
    if shapes == [schema]:
        return schema.get("required")
    shared = set.intersection(*(set(shape.get("required", ())) for shape in shapes))
    own = schema.get("required", [])
    return [*own, *sorted(shared.difference(own))]


def describe(schema: Schema, keywords: Iterable[str]) -> Schema:
    """Move these keywords into the description, where the model still reads them."""
    moved = {keyword: schema[keyword] for keyword in keywords if keyword in schema}
    kept = {keyword: value for keyword, value in schema.items() if keyword not in moved}
    if moved:
        rules = f"Also, in JSON Schema: {dumps(moved)}"
        kept["description"] = f"{schema.get('description', '')}\n{rules}".lstrip()
    return kept


def _adapt(schema: Schema) -> Schema:
    schema = map_children(schema, _adapt)
    if "properties" in schema:
        listed = schema["properties"].items()
        schema["properties"] = {name: {} if it is True else it for name, it in listed}
    if isinstance(schema.get("items"), list):  # Before draft 2020-12, this was a tuple.
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if "prefixItems" in schema:
        schema = _tuple_as_list(schema)
    kinds = schema.get("type")
    is_array = "array" in kinds if isinstance(kinds, list) else kinds == "array"
    if is_array and schema.get("items", True) is True:
        schema["items"] = {}
    if "pattern" in schema:
        schema["pattern"] = _ESCAPE.sub(lambda it: _ANCHORS.get(it[0], it[0]), schema["pattern"])
        if not _is_portable(schema["pattern"]):
            schema = describe(schema, ["pattern"])
    if not all(map(_is_portable, schema.get("patternProperties", ()))):
        # The last two would forbid the names that the patterns allow.
        moved = ("patternProperties", "additionalProperties", "unevaluatedProperties")
        schema = {**describe(schema, moved), "additionalProperties": True}
    return with_numeric_bounds(schema)


def _is_portable(pattern: str) -> bool:
    """OpenAI compiles a pattern as Python does, and other providers as JavaScript does."""
    plain = _ESCAPE.sub("x", pattern)
    if (
        not {r"\N", r"\U", r"\a"}.isdisjoint(_ESCAPE.findall(pattern))
        or any(map(_SET_OPERATION.search, _CLASS.findall(plain)))
        or _EXTENSION.search(_CLASS.sub("x", plain))
    ):
        return False
    try:
        return bool(re.compile(pattern))
    except (re.error, OverflowError):
        return False


def _tuple_as_list(schema: Schema) -> Schema:
    leading, rest = schema["prefixItems"], schema.get("items", True)
    if rest is False:
        schema["maxItems"] = min(len(leading), schema.get("maxItems", len(leading)))
    has_rest = schema.get("maxItems", len(leading) + 1) > len(leading)
    choices = [*leading, rest] if has_rest else leading
    items = True if True in choices or {} in choices else any_of(choices)
    if all(choice == items for choice in leading):
        del schema["prefixItems"]
    return {**describe(schema, ["prefixItems"]), "items": items}
