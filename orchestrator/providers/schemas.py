"""Schemas as one model's server takes them. Arguments are still checked against the original."""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar
from weakref import ref

from toolrelay.records import ToolSpec, tool_definition
from toolrelay.schemas.providers import describe, portable
from toolrelay.schemas.renaming import Renaming
from toolrelay.schemas.rewriting import Schema, map_children
from toolrelay.schemas.strict import strict_form

from .records import Adjustment, Adjustments

_Made = TypeVar("_Made")

_MAX_OPTION_SETS = 128
_SCALARS = ("string", "integer", "number", "boolean")


def functions_of(
    tools: Sequence[ToolSpec],
    strip: frozenset[str],
    adjustments: Adjustments,
    *,
    anthropic: bool = False,
) -> list[dict[str, Any]]:
    """Each tool's name, description and parameters, and `strict` if it is.

    They are shared with other requests, so copy one before changing it.
    """
    return _for_each(tools, _function_of, strip, adjustments, anthropic)


def renamings_of(tools: Sequence[ToolSpec]) -> dict[str, Renaming]:
    """By name, for the tools with an argument whose name some provider refuses."""
    renamings = _for_each(tools, _renaming_of)
    return {tool.name: found for tool, found in zip(tools, renamings, strict=True) if found}


def _for_each(
    tools: Sequence[ToolSpec], make: Callable[..., _Made], *options: Hashable
) -> list[_Made]:
    """`make(tool, *options)` for each. Requests share their tools, so each is made only once."""
    made = _made_by(make, options)
    try:
        return [made[id(tool)][0] for tool in tools]
    except KeyError:
        for tool in tools:
            if (key := id(tool)) not in made:
                # The entry goes with its tool, before another object can get that id.
                made[key] = make(tool, *options), ref(tool, partial(made.pop, key))
        return [made[id(tool)][0] for tool in tools]


@lru_cache(_MAX_OPTION_SETS)
def _made_by(make: object, options: Hashable) -> dict[int, tuple[Any, ref[ToolSpec]]]:
    """What has been made with these options, by the tool's `id`."""
    return {}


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
    if (anthropic or Adjustment.PLAIN_NAMES in adjustments) and (
        renaming := renamings_of([tool]).get(tool.name)
    ):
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
