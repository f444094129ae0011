"""Schemas as one model's server takes them. Arguments are still checked against the original."""

from collections.abc import Callable, Collection, Sequence
from threading import Lock
from typing import Any, TypeVar

from cachetools import LRUCache, cached

from toolrelay.records import ToolSpec, tool_definition
from toolrelay.schemas.providers import describe, portable
from toolrelay.schemas.renaming import Renaming
from toolrelay.schemas.rewriting import Schema, map_children
from toolrelay.schemas.strict import strict_form

from .records import Adjustment, Adjustments

_Made = TypeVar("_Made")

_MAX_CACHED = 16_384
_MAX_LISTS = 64
_SCALARS = ("string", "integer", "number", "boolean")


def function_of(
    tool: ToolSpec, strip: frozenset[str], adjustments: Adjustments, *, anthropic: bool = False
) -> dict[str, Any]:
    """The tool's name, description and parameters, and `strict` if it is."""
    return _cached(tool, _function_of, strip, adjustments, anthropic)[1].copy()


def functions_of(
    tools: Sequence[ToolSpec], strip: frozenset[str], adjustments: Adjustments
) -> list[dict[str, Any]]:
    """`function_of` for each, in one lookup. They are shared, so copy one before changing it."""
    return _cached_list(tuple(tools), strip, adjustments)[1]


@cached(LRUCache(_MAX_LISTS), key=lambda tools, *rest: (*map(id, tools), *rest), lock=Lock())
def _cached_list(
    tools: tuple[ToolSpec, ...], strip: frozenset[str], adjustments: Adjustments
) -> tuple[tuple[ToolSpec, ...], list[dict[str, Any]]]:
    return tools, [function_of(tool, strip, adjustments) for tool in tools]


def renaming_of(tool: ToolSpec) -> Renaming | None:
    """None if every provider takes the names of this tool's arguments."""
    return _cached(tool, _renaming_of)[1]


@cached(LRUCache(_MAX_CACHED), key=lambda tool, *rest: (id(tool), *rest), lock=Lock())
def _cached(tool: ToolSpec, make: Callable[..., _Made], *options: object) -> tuple[ToolSpec, _Made]:
    """A run's turns share its tools. An entry keeps its tool alive, so no other gets that id."""
    return tool, make(tool, *options)


def _renaming_of(tool: ToolSpec) -> Renaming | None:
    return Renaming(portable(tool.parameters)) or None


def edition(tool: ToolSpec) -> str:
    return f"{tool.name}@{tool.version}"


def _function_of(
    tool: ToolSpec, strip: Collection[str], adjustments: Adjustments, anthropic: bool
) -> dict[str, Any]:
    in_words = Adjustment.SCHEMA_IN_WORDS.of(edition(tool)) in adjustments
    if in_words or Adjustment.NO_STRICT in adjustments:
        tool_as_sent = tool.model_copy(update={"strict": False})
    else:
        tool_as_sent = tool
    function: dict[str, Any] = tool_definition(tool_as_sent)["function"]
    schema = function["parameters"]
    if tool_as_sent.strict and anthropic:  # It allows few unions, and takes optional parameters.
        schema = strict_form(tool.parameters, require_all=False)
    if (anthropic or Adjustment.PLAIN_NAMES in adjustments) and (renaming := renaming_of(tool)):
        schema = renaming.schema(schema)
    if in_words:
        schema = _in_words(schema)
    if Adjustment.NO_LOOSE_PATTERNS in adjustments:
        schema = _with_loose_patterns_in_words(schema)
    if keywords := Adjustment.NO_KEYWORD.subjects(adjustments):
        schema = _with_keywords_in_words(schema, sorted(keywords))
    if "strict" in strip:
        function.pop("strict", None)
    return {**function, "parameters": without_keywords(schema, strip) if strip else schema}


def _in_words(schema: Schema) -> Schema:
    """Only the arguments' names and plain types stay as keywords."""

    def keeping(part: Schema, *kept: str) -> Schema:
        return describe(part, [name for name in part if name not in ("description", *kept)])

    properties = {
        name: keeping(inner, "type") if inner.get("type") in _SCALARS else keeping(inner)
        for name, inner in schema["properties"].items()
        if isinstance(inner, dict)
    }
    plain = keeping({**schema, "properties": properties}, "type", "properties", "required")
    if "required" in plain:
        plain["required"] = [name for name in plain["required"] if name in properties]
    return plain


def _with_loose_patterns_in_words(schema: Schema) -> Schema:
    pattern = schema.get("pattern")
    is_loose = isinstance(pattern, str) and not (pattern.startswith("^") and pattern.endswith("$"))
    kept = describe(schema, ["pattern"] if is_loose else [])
    return map_children(kept, _with_loose_patterns_in_words)


def _with_keywords_in_words(schema: Schema, keywords: list[str]) -> Schema:
    kept = describe(schema, keywords)
    return map_children(kept, lambda child: _with_keywords_in_words(child, keywords))


def without_keywords(schema: Schema, keywords: Collection[str]) -> Schema:
    """A property that has a keyword's name stays."""
    kept = {name: value for name, value in schema.items() if name not in keywords}
    return map_children(kept, lambda child: without_keywords(child, keywords))
