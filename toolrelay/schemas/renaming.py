"""Other names for the arguments whose own names a provider refuses, such as `$top`."""

import json
import re
from collections.abc import Mapping
from itertools import chain, count
from typing import Any
from urllib.parse import unquote

import orjson

from .rewriting import Schema, alternatives, map_children, walk

_LEGAL = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_ILLEGAL = re.compile(r"[^a-zA-Z0-9_.-]+")
_STEM_CHARS = 56
_KEYED_BY_NAME = ("properties", "dependentRequired", "dependentSchemas", "dependencies")


class GivenTwice(ValueError):
    """An argument came under both of its names."""


class Renaming:
    """For one tool's schema. It is false if no name needs to change."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        names = dict.fromkeys(name for node in walk(schema) for name in node.get("properties", ()))
        self._aliases: dict[str, str] = {}
        taken = set(names)
        for name in names:
            if not _LEGAL.fullmatch(name):
                stem = _ILLEGAL.sub("_", name)[:_STEM_CHARS].strip("_") or "argument"
                choices = chain([stem], (f"{stem}_{n}" for n in count(2)))
                taken.add(alias := next(each for each in choices if each not in taken))
                self._aliases[name] = alias
        self._names = {alias: name for name, alias in self._aliases.items()}

    def __bool__(self) -> bool:
        return bool(self._aliases)

    def schema(self, schema: Schema) -> Schema:
        """Takes any form of the tool's schema. Errors use the real name, so that is told too."""
        schema = map_children(schema, self.schema)
        for keyword in _KEYED_BY_NAME:
            if isinstance(schema.get(keyword), dict):
                schema[keyword] = {
                    self._aliases.get(name, name): self._entry(name, inner, keyword)
                    for name, inner in schema[keyword].items()
                }
        if isinstance(schema.get("required"), list):
            schema["required"] = self._listed(schema["required"])
        if isinstance(schema.get("$ref"), str):
            schema["$ref"] = re.sub(r"(?<=/properties/)[^/]+", self._step, schema["$ref"])
        return schema

    def for_model(self, arguments: str) -> str:
        """Raises ValueError if the text is not JSON."""
        return self._rename_text(arguments, self._aliases)

    def for_tool(self, arguments: str) -> str:
        """A real name is taken too. Raises `GivenTwice`."""
        return self._rename_text(arguments, self._names)

    def _entry(self, name: str, inner: Any, keyword: str) -> Any:
        if isinstance(inner, list):
            return self._listed(inner)
        if keyword != "properties" or name not in self._aliases or not isinstance(inner, dict):
            return inner
        said = f"{inner.get('description', '')}\nAlso called: {name}".lstrip()
        if "$ref" in inner:  # In a strict schema, nothing may stand beside a reference.
            inner = {"anyOf": [inner]}
        return {**inner, "description": said}

    def _listed(self, names: list[str]) -> list[str]:
        return [self._aliases.get(name, name) for name in names]

    def _step(self, step: re.Match[str]) -> str:
        return self._aliases.get(unquote(step[0]).replace("~1", "/").replace("~0", "~"), step[0])

    def _rename_text(self, arguments: str, changes: Mapping[str, str]) -> str:
        # Numbers keep the digits that they were written with.
        value = json.loads(arguments, parse_float=orjson.Fragment, parse_int=orjson.Fragment)
        renamed = self._rename(value, [self._schema], changes)
        return arguments if renamed == value else orjson.dumps(renamed).decode()

    def _rename(self, value: Any, schemas: list[Any], changes: Mapping[str, str]) -> Any:
        """Only where the schema lists a name: the keys of a free mapping are data."""
        if not (schemas and isinstance(value, dict | list)):
            return value
        shapes = [shape for schema in schemas for shape in alternatives(schema, self._schema)]
        if isinstance(value, list):
            inner = [shape["items"] for shape in shapes if "items" in shape]
            return [self._rename(item, inner, changes) for item in value]
        renamed: dict[str, Any] = {}
        for key, item in value.items():
            name = self._names.get(key, key) if changes is self._names else key
            inner = [s["properties"][name] for s in shapes if name in s.get("properties", ())]
            if inner:
                key = changes.get(key, key)
            else:
                inner = [s["additionalProperties"] for s in shapes if "additionalProperties" in s]
                inner += [it for s in shapes for it in s.get("patternProperties", {}).values()]
            if key in renamed:
                raise GivenTwice(name)
            renamed[key] = self._rename(item, inner, changes)
        return renamed
