"""Checking the JSON Schema that an author gives as `parameters`."""

import json

from ..errors import ToolDefinitionError
from ..jsontext import dumps
from ..text import shorten
from .patterns import is_readable
from .rewriting import Schema, alternatives, inline_references, walk
from .shapes import member, top_shapes


def check_schema(given: object) -> Schema:
    """A run-time tool's `parameters`, as they are to be published."""
    from jsonschema.exceptions import SchemaError

    from .keywords import draft_of

    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ToolDefinitionError(
            'parameters must be a JSON Schema like {"type": "object", "properties": {...}}.'
        )
    try:
        schema: Schema = json.loads(dumps(given))
        draft_of(schema).check_schema(schema, format_checker=None)  # type: ignore[call-arg]
    except SchemaError as error:
        raise ToolDefinitionError(
            f"parameters is not a valid JSON Schema: at {error.json_path}, "
            f"{shorten(error.message, 200)}."
        ) from None
    except (TypeError, ValueError) as error:
        raise ToolDefinitionError(f"parameters must hold only JSON values: {error}.") from None

    for node in walk(schema):
        for pattern in (node.get("pattern", ""), *node.get("patternProperties", ())):
            if not is_readable(pattern):
                raise ToolDefinitionError(
                    f"its schema has the pattern {shorten(pattern, 200)!r}, which is neither "
                    "Python's nor JavaScript's."
                )
        for keyword in ("$dynamicRef", "$recursiveRef", "$id"):
            if keyword in node and not (keyword == "$id" and node is schema):
                raise ToolDefinitionError(
                    f'its schema uses {keyword}. Use "$ref": "#/$defs/NAME" instead.'
                )
    try:
        schema = inline_references(schema)
        for node in walk(schema):
            alternatives(node, schema)
    except RecursionError:
        raise ToolDefinitionError(
            "its schema has a $ref that leads back to itself without passing through a property "
            "or an item. Break the cycle."
        ) from None
    _check_required_are_allowed(schema)
    return {"type": "object", **schema}


def _check_required_are_allowed(schema: Schema) -> None:
    barred = [
        [
            name
            for name in (*schema.get("required", ()), *shape.get("required", ()))
            if member(shape, name) is False
        ]
        for shape in top_shapes(schema)
    ]
    if barred and all(barred):
        raise ToolDefinitionError(
            f"its schema requires {barred[0][0]!r}, but does not allow it. "
            'List it under "properties".'
        )
