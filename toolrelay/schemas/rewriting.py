"""Reading and rewriting JSON Schemas."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies", *_DEFINITIONS}
_DIRECT = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
KINDS: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
MAX_SHAPES = 256

_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated"}


class UnusableSchema(Exception):
    """Its text goes on from the name of the tool that has the schema."""


def map_children(schema: Schema, change: Callable[[Schema], Any]) -> Schema:
    """Change each direct subschema. A default or a property named "title" is data, and is kept."""

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, dict) else value

    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _DIRECT:
            changed[keyword] = visit(value)
        elif keyword in _BY_NAME and isinstance(value, dict):
            changed[keyword] = {name: visit(child) for name, child in value.items()}
    return changed


def walk(schema: Schema) -> Iterator[Schema]:
    """The schema and all that it holds, without following references."""
    pending = [schema]
    while pending:
        yield (node := pending.pop())
        map_children(node, pending.append)


def resolve(reference: str, root: Schema) -> Schema:
    if reference != "#" and not reference.startswith("#/"):
        raise UnusableSchema(
            f"its schema refers to {reference!r}, and nothing is ever fetched. "
            'Copy that schema into "$defs", and refer to "#/$defs/NAME".'
        )
    target: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        target = None
    if isinstance(target, bool):
        return {} if target else {"not": {}}
    if not isinstance(target, dict):
        raise UnusableSchema(f"its schema refers to {reference!r}, but does not define it.")
    return target


def inline_references(root: Schema) -> Schema:
    """Some servers refuse `$ref`, so keep it only where a type contains itself."""
    body = {key: value for key, value in root.items() if key not in _DEFINITIONS}

    def reachable(start: Schema) -> set[str]:
        found: set[str] = set()
        pending = [start]
        while pending:
            new = {node["$ref"] for node in walk(pending.pop()) if "$ref" in node} - found
            found |= new
            pending += [resolve(reference, root) for reference in new]
        return found

    recursive = {ref for ref in reachable(body) if ref in reachable(resolve(ref, root))}

    def inline(node: Schema) -> Schema:
        node = map_children(node, inline)
        if "$ref" not in node or node["$ref"] in recursive:
            return node
        target = inline(resolve(node.pop("$ref"), root))
        if (node.keys() & target.keys()) - _ANNOTATIONS:
            return {**node, "allOf": [target, *node.get("allOf", [])]}
        return {**target, **node}

    inlined = inline(body)
    for keyword in _DEFINITIONS:
        kept = {
            name: inline(definition)
            for name, definition in root.get(keyword, {}).items()
            if any(
                node is resolve(reference, root)
                for reference in recursive
                for node in (walk(definition) if isinstance(definition, dict) else ())
            )
        }
        if kept:
            inlined[keyword] = kept
    return inlined


def alternatives(schema: Schema | bool, root: Schema) -> list[Schema]:
    """The shapes that a value may take, each free of `$ref`, `allOf`, `anyOf` and `oneOf`.

    Together they allow at least what the schema does: enough to guide, not to validate.
    """
    if isinstance(schema, bool):
        return [{}] if schema else []
    shapes = [schema]
    choices = [[part] for part in schema.get("allOf", ())]
    choices += [schema[keyword] for keyword in ("anyOf", "oneOf") if keyword in schema]
    if "$ref" in schema:
        choices.append([resolve(schema["$ref"], root)])
    for choice in choices:
        options = [shape for option in choice for shape in alternatives(option, root)]
        if len(shapes) == 1 or len(shapes) * len(options) <= MAX_SHAPES:
            shapes = [_merge(shape, option) for shape in shapes for option in options]
        else:  # Many independent choices have too many combinations. Keep only their names.
            names = {name: True for option in options for name in option.get("properties", ())}
            shapes = [
                {**shape, "properties": {**shape.get("properties", {}), **names}}
                for shape in shapes
            ]
    return shapes


def _merge(first: Schema, second: Schema) -> Schema:
    merged = {**first, **second}
    if "properties" in first and "properties" in second:
        merged["properties"] = {**first["properties"], **second["properties"]}
    return merged


def argument_names(schema: Schema) -> list[str]:
    shapes = alternatives(schema, schema)
    return list(dict.fromkeys(name for shape in shapes for name in shape.get("properties", ())))


def conditional(schema: Schema, root: Schema) -> dict[str, Schema | bool]:
    """The properties that an object's conditions name, as under `then`, each with its schema."""
    declared: dict[str, list[Any]] = {}
    for part, is_conditional in _parts(schema, root, is_conditional=False, seen=set()):
        named = [*part.get("dependentRequired", {}).values()]
        named += part.get("dependencies", {}).values()
        if is_conditional:
            named.append(part.get("required"))
            for name, inner in part.get("properties", {}).items():
                declared.setdefault(name, []).append(inner)
        for names in named:
            for name in names if isinstance(names, list) else ():
                declared.setdefault(name, [])
    # `false` forbids a property under one condition, and does not say what it is under the others.
    return {
        name: any_of([it for it in found if it is not False]) for name, found in declared.items()
    }


def _parts(
    schema: object, root: Schema, *, is_conditional: bool, seen: set[int]
) -> Iterator[tuple[Schema, bool]]:
    """The subschemas that apply to the object itself, and whether each does so only sometimes."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema, is_conditional
    always = [part for keyword in ("allOf", "anyOf", "oneOf") for part in schema.get(keyword, ())]
    if "$ref" in schema:
        always.append(resolve(schema["$ref"], root))
    for part in always:
        yield from _parts(part, root, is_conditional=is_conditional, seen=seen)
    for part in (
        *(schema.get(keyword) for keyword in ("then", "else")),
        *schema.get("dependentSchemas", {}).values(),
        *schema.get("dependencies", {}).values(),
    ):
        yield from _parts(part, root, is_conditional=True, seen=seen)
    if isinstance(test := schema.get("if"), dict):
        # The values that a condition tests for are not the only ones that are allowed.
        yield {"required": [*test.get("properties", ()), *test.get("required", ())]}, True


def with_numeric_bounds(schema: Schema) -> Schema:
    """Draft 4 and OpenAPI 3.0 have a flag in `exclusiveMinimum`. Later drafts have the number."""
    schema = dict(schema)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    return schema


def any_of(schemas: list[Any]) -> Any:
    """A schema that allows what any of these does, or anything if there are none."""
    distinct = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else True


def allows(shape: Schema, kind: str) -> bool:
    """Whether one of the `alternatives` may allow a value of this JSON type."""
    listed = shape.get("enum", [shape["const"]] if "const" in shape else None)
    if "type" in shape and not (kind == "null" and listed and None not in listed):
        kinds = [shape["type"]] if isinstance(shape["type"], str) else shape["type"]
    elif listed is not None:
        kinds = [KINDS.get(type(value)) for value in listed]
    else:
        return True
    return kind in kinds or (kind == "integer" and "number" in kinds)
