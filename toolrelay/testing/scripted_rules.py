"""What the strict forms of the three scripted APIs have in common."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from .scripted_replies import BadRequest

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ANTHROPICS_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_COMBINATORS = ("oneOf", "anyOf", "allOf")
_NOT_IN_ANTHROPICS_STRICT = ("minimum", "maximum", "multipleOf", "minLength", "maxLength", "oneOf")


class Prefix:
    """A running digest of a request, from which signatures are made without keeping any state."""

    def __init__(self, *start: object) -> None:
        self._hash = hashlib.sha256()
        self.add(start)

    def add(self, value: object) -> None:
        self._hash.update(_canonical(value))

    def sign(self, value: object) -> str:
        """A signature that holds only for this value, after all that was added so far."""
        signed = self._hash.copy()
        signed.update(_canonical(value))
        return signed.hexdigest()


def _canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def check_tool(function: dict[str, Any], *, anthropic: bool = False) -> None:
    """Refuse a tool that the provider would. `function` is in the form of Chat Completions."""
    name = function["name"]
    if not _NAME.fullmatch(name):
        raise BadRequest(f"The tool name {name!r} must match {_NAME.pattern}.")
    schema = function.get("parameters") or {"type": "object"}
    banned = _COMBINATORS if anthropic else (*_COMBINATORS, "enum", "not")
    if schema.get("type") != "object" or any(keyword in schema for keyword in banned):
        raise BadRequest(
            f"Invalid schema for {name!r}: its top level must have the type 'object', "
            f"and none of {', '.join(banned)}.",
            "invalid_function_parameters",
        )
    check_schema(name, schema, strict=bool(function.get("strict")), anthropic=anthropic)


def check_schema(name: str, schema: object, *, strict: bool, anthropic: bool = False) -> None:
    for part in _subschemas(schema):
        if fault := _fault(part, strict, anthropic):
            raise BadRequest(f"Invalid schema for {name!r}: {fault}.", "invalid_json_schema")


def _fault(schema: dict[str, Any], strict: bool, anthropic: bool) -> str | None:
    if not anthropic and schema.get("type") == "array" and "items" not in schema:
        return "an array has no 'items'"
    if anthropic and not all(map(_ANTHROPICS_KEY.fullmatch, schema.get("properties", ()))):
        return f"property keys should match pattern '^{_ANTHROPICS_KEY.pattern}$'"
    if not anthropic and not _compiles(schema.get("pattern", "")):
        return f"{schema['pattern']!r} is not a 'regex'"
    if not strict:
        return None
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        return "a strict object needs 'additionalProperties': false"
    if anthropic:
        found = [keyword for keyword in _NOT_IN_ANTHROPICS_STRICT if keyword in schema]
        return f"a strict schema cannot have {found[0]!r}" if found else None
    if set(schema.get("properties", ())) - set(schema.get("required", ())):
        return "a strict object must require all its properties"
    return None


def _compiles(pattern: str) -> bool:
    try:
        return bool(re.compile(pattern))
    except re.error:
        return False


def _subschemas(schema: object) -> Iterator[dict[str, Any]]:
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("properties", "$defs"):
        inner.extend(schema.get(keyword, {}).values())
    for keyword in (*_COMBINATORS, "prefixItems"):
        inner.extend(schema.get(keyword, ()))
    for part in inner:
        yield from _subschemas(part)
