"""Schemas as one model's server takes them. Arguments are still checked against the original."""

from collections.abc import Collection
from typing import Any

from toolrelay.records import ToolSpec, tool_definition
from toolrelay.schemas.providers import describe
from toolrelay.schemas.rewriting import Schema, map_children

_MAX_FUNCTIONS = 8192
_functions: dict[tuple[int, frozenset[str]], tuple[ToolSpec, dict[str, Any]]] = {}
"""By the identity of a tool, which each entry keeps alive. A run's turns share its tools."""


def function_of(tool: ToolSpec, strip: frozenset[str]) -> dict[str, Any]:
    """The tool's name, description and parameters, and `strict` if it is."""
    key = id(tool), strip
    if key not in _functions:
        if len(_functions) >= _MAX_FUNCTIONS:
            _functions.clear()
        _functions[key] = tool, _function_of(tool, strip)
    return _functions[key][1].copy()


def _function_of(tool: ToolSpec, strip: Collection[str]) -> dict[str, Any]:
    function: dict[str, Any] = tool_definition(tool)["function"]
    if strip:
        function["parameters"] = without_keywords(function["parameters"], strip)
        if "strict" in strip:
            function.pop("strict", None)
    return function


def with_loose_patterns_in_words(schema: Schema) -> Schema:
    pattern = schema.get("pattern")
    is_loose = isinstance(pattern, str) and not (pattern.startswith("^") and pattern.endswith("$"))
    kept = describe(schema, ["pattern"] if is_loose else [])
    return map_children(kept, with_loose_patterns_in_words)


def without_keywords(schema: Schema, keywords: Collection[str]) -> Schema:
    """A property that has a keyword's name stays."""
    kept = {name: value for name, value in schema.items() if name not in keywords}
    return map_children(kept, lambda child: without_keywords(child, keywords))
