"""A mistake in a definition is refused at import, with its remedy."""

from __future__ import annotations

import functools
import math
import socket
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from toolrelay import Approval, Breaker, Dedupe, ToolDefinitionError, tool

if TYPE_CHECKING:
    from fractions import Fraction


DRAFT_4 = "http://json-schema.org/draft-04/schema#"


@dataclass
class Book:
    title: str


def find(order_id: str):
    """Find an order."""


def anything(**arguments):
    """Take anything."""
    return arguments


def undocumented(x: int): ...
def untyped(x): ...
def starred(*items: int): ...
def positional(x: int, /): ...
def unresolved(x: Fraction): ...
def opaque(ok: int, connection: socket.socket): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (untyped, "x has no type. Annotate it"),
        (starred, "*items"),
        (anything, "parameters="),
        (positional, "Remove the /"),
        (unresolved, "TYPE_CHECKING"),
        (opaque, "the type of connection has no JSON Schema"),
        (generator, "ctx.progress()"),
        (lambda: 1, "name="),
        (Book, "goes on a function"),
        ("find", "@tool(name='find')"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_the_remedy(function, remedy):
    with pytest.raises(ToolDefinitionError) as refused:
        tool(function, description="Does.")
    assert remedy in str(refused.value)


def test_a_tool_needs_a_description():
    with pytest.raises(ToolDefinitionError, match=r"'undocumented'.*Write a docstring"):
        tool(undocumented)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"name": "a.b"}, "letters, digits"),
        ({"name": "a\n"}, "letters, digits"),
        ({"name": "a" * 65}, "1 to 64"),
        ({"queue": "a b"}, "queue must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"timeout": None}, "timeout must be"),
        ({"queue_timeout": math.nan}, "queue_timeout must be"),
        ({"idempotent": "no"}, "True or False"),
        ({"max_attempts": 0}, "whole number"),
        ({"max_concurrency": 1.5}, "whole number"),
        ({"rate_limit": "10/d"}, '"10/s"'),
        ({"rate_limit": "0/s"}, '"10/s"'),
        ({"dedupe": "order_id"}, "list of names"),
        ({"dedupe": []}, "names no argument"),
        ({"dedupe": ["id"]}, "(order_id)"),
        ({"dedupe": Dedupe(arguments=["id"], context=["a"], seconds=1)}, "(order_id)"),
        ({"approval": lambda a, c: True}, "Approval(when="),
        ({"breaker": True}, "Breaker("),
        ({"render": "json"}, "function of (result)"),
        ({"background": True, "return_direct": True}, "Drop one"),
        ({"timout": 3}, "Did you mean timeout?"),
    ],
)
def test_a_wrong_option_is_refused_with_the_remedy(options, remedy):
    with pytest.raises(ToolDefinitionError) as refused:
        tool(find, **options)
    assert remedy in str(refused.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Approval(when=lambda arguments: True),
        lambda: Approval(timeout=-1),
        lambda: Dedupe(arguments="order_id", context=[], seconds=1),
        lambda: Breaker(failure_rate=50),
    ],
)
def test_a_wrong_option_object_is_refused(make):
    with pytest.raises(ToolDefinitionError, match="must be"):
        make()


@pytest.mark.parametrize(
    ("function", "schema", "remedy"),
    [
        (anything, {"type": "array"}, '"type": "object"'),
        (anything, {"properties": {"a": {"type": "float"}}}, "$.properties.a.type"),
        (anything, {"properties": {"a": {"pattern": "("}}}, "neither Python's nor JavaScript's"),
        (anything, {"properties": {"a": {"default": {1}}}}, "only JSON values"),
        (anything, {"properties": {"a": {"$ref": "other.json"}}}, "nothing is ever fetched"),
        (anything, {"properties": {"a": {"$ref": "#/$defs/A"}}}, "does not define it"),
        (anything, {"allOf": [{"$ref": "#"}]}, "Break the cycle"),
        (
            anything,
            {"$schema": DRAFT_4, "patternProperties": {r"\p{No_Such}": {}}},
            "neither Python's",
        ),
        (anything, {"required": ["a"]}, "requires 'a', but does not allow it"),
        (anything, {"properties": {"a": False}, "required": ["a"]}, "does not allow it"),
        (anything, {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, "does not allow it"),
        (find, {"additionalProperties": True, "required": ["order_id", "a"]}, "does not take"),
        (find, {"properties": {"id": {}}}, "does not take"),
        (find, {"properties": {"order_id": {}}}, '"required"'),
    ],
)
def test_a_wrong_schema_is_refused_with_the_remedy(function, schema, remedy):
    with pytest.raises(ToolDefinitionError) as refused:
        tool(function, parameters=schema)
    assert remedy in str(refused.value)


@pytest.mark.parametrize("guard", ["approval", "dedupe"])
@pytest.mark.parametrize("wrap", [lambda it: it, functools.cache, functools.partial])
def test_a_tool_made_from_another_cannot_drop_a_guard_unnoticed(guard, wrap):
    guarded = wrap(tool(find, **{guard: True}))
    with pytest.raises(ToolDefinitionError, match=f"find, whose {guard} would be lost"):
        tool(guarded, name="search")
    for kept in (True, False):
        assert getattr(tool(guarded, name="search", **{guard: kept}).spec, guard) is kept
