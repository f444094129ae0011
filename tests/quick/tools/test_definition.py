from __future__ import annotations

import enum
import functools
import inspect
import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from toolrelay import Approval, Breaker, ToolContext, tool
from toolrelay.testing import call_tool

if TYPE_CHECKING:
    from fractions import Fraction


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Book:
    title: str
    size: Size = Size.SMALL


class Node(BaseModel):
    book: Book
    children: list[Node] = []


def find(order_id: str):
    """Find an order."""


def anything(**arguments):
    """Take anything."""
    return arguments


def test_the_definition_is_compact_and_leaves_out_the_context():
    @tool
    def shelve(book: Book, ctx: ToolContext, row: Annotated[int, Field(ge=1)] | None = None):
        """Shelve a book.

        Args:
            book: The book.
            ctx: Never shown.
        """

    book = {
        "type": "object",
        "description": "The book.",
        "properties": {
            "title": {"type": "string"},
            "size": {"type": "string", "enum": ["small", "large"], "default": "small"},
        },
        "required": ["title"],
        "additionalProperties": False,
    }
    row = {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]}
    assert shelve.definition == {
        "type": "function",
        "function": {
            "name": "shelve",
            "description": "Shelve a book.",
            "parameters": {
                "type": "object",
                "properties": {"book": book, "row": row},
                "required": ["book"],
                "additionalProperties": False,
            },
        },
    }


@pytest.mark.parametrize(
    "docstring",
    [
        "Find it.\n\nArgs:\n    order_id: The id.\n\nReturns:\n    The order.",
        "Find it.\nArgs:\n    order_id (str): The id.",
        "Find it.\nArgs:\n\n    order_id: The id.\nReturns:\n    It.\nRaises: KeyError",
        "Find it.\n\nParameters\n----------\norder_id : str\n    The id.",
        "Find it.\n\n:param order_id: The id.",
        "Find it.\n\n:param str order_id: The id.\n:returns: The order.",
    ],
)
def test_each_docstring_style_describes_the_parameters(docstring):
    def function(order_id: str): ...

    function.__doc__ = f"{docstring}\n".replace("\n", "\n    ")
    spec = tool(function).spec
    assert spec.description == "Find it."
    assert spec.parameters["properties"]["order_id"]["description"] == "The id."


def test_prose_with_lists_and_notes_reaches_the_model_whole():
    @tool
    def send():
        """Send it. The rules:
        - only once

        Note:
            It costs money.
        """

    assert "- only once" in send.spec.description
    assert "It costs money." in send.spec.description


@pytest.mark.parametrize(
    ("left_out", "kept"),
    [
        ("Args:\n    x: An x.", "Warnings:\n    Never twice.\n\nExamples:\n    ORD-1"),
        ("Yields:\n    One.\n\n    Or two.", "Methods:\n    card: By card."),
        ("Returns\n-------\nint\n    One.", "Warnings\n--------\nNever twice."),
        ("Raises: KeyError", "Mind what it\nreturns: cents.\nExceptions: gift cards."),
        (":param x: An x,\n    or so.\n:returns: One.", "Never twice."),
    ],
)
def test_only_parameters_returns_and_raises_are_left_out_of_the_description(left_out, kept):
    def function(x: int): ...

    function.__doc__ = f"Refund.\n\n{left_out}\n\n{kept}\n".replace("\n", "\n    ")
    assert tool(function).spec.description == f"Refund.\n\n{kept}"


def test_a_field_may_be_the_default_and_give_an_alias():
    @tool
    def fly(from_: str = Field(alias="from", description="Airport."), seats: int = Field(1, le=9)):
        """Book a flight."""
        return [from_, seats]

    assert fly.spec.parameters["properties"]["from"]["description"] == "Airport."
    assert call_tool(fly, {"from": "CDG"}).result == ["CDG", 1]
    assert call_tool(fly, {"from": "CDG", "seats": 10}).status == "invalid"


def test_only_a_recursive_type_keeps_its_reference():
    @tool
    def count(tree: Node):
        """Count the children."""
        return len(tree.children)

    assert list(count.spec.parameters["$defs"]) == ["Node"]
    assert "#/$defs/Book" not in json.dumps(count.definition)
    leaf = {"book": {"title": "a"}}
    assert call_tool(count, {"tree": {**leaf, "children": [leaf, leaf]}}).result == 2


def test_parameters_may_be_named_like_pydantics_own_attributes():
    @tool
    def odd(schema: int, json: int, model_config: int, _id: int, copy: int):
        """Add."""
        return schema + json + model_config + _id + copy

    names = ["schema", "json", "model_config", "_id", "copy"]
    assert odd.spec.parameters["required"] == names
    assert call_tool(odd, dict.fromkeys(names, 1)).result == 5


def test_local_types_resolve_and_the_return_type_need_not():
    class Local(BaseModel):
        x: int

    @tool
    def read(value: Local) -> Fraction:
        """Read."""
        return value.x

    assert call_tool(read, {"value": {"x": 4}}).result == 4


def test_defaults_without_a_json_form_are_used_but_not_published():
    unset = object()

    @tool
    def search(limit: float = math.inf, word: str = unset):
        """Search."""
        return [limit == math.inf, word is unset]

    assert "default" not in json.dumps(search.definition, allow_nan=False)
    assert call_tool(search).result == [True, True]


def test_functions_and_methods_stay_callable():
    class Counter:
        def __init__(self, start):
            self.start = start

        @tool
        def add(self, n: int):
            """Add."""
            return self.start + n

    one, ten = Counter(1), Counter(10)
    assert (one.add(1), ten.add(n=1), Counter.add(ten, 2)) == (2, 11, 12)
    assert list(inspect.signature(ten.add).parameters) == ["n"]
    assert (ten.add.__name__, ten.add.__doc__) == ("add", "Add.")
    assert call_tool(ten.add, {"n": 5}).result == 15


def test_partials_callable_objects_and_wrapped_coroutines_are_tools():
    async def scale(factor: int, n: int):
        """Scale."""
        return factor * n

    class Triple:
        """Triple."""

        async def __call__(self, n: int):
            return 3 * n

    @functools.wraps(scale)
    def wrapper(**arguments):
        return scale(**arguments)

    assert call_tool(tool(functools.partial(scale, 2), name="double"), {"n": 4}).result == 8
    assert call_tool(tool(Triple(), name="triple"), {"n": 4}).result == 12
    assert call_tool(tool(wrapper), {"factor": 5, "n": 4}).result == 20


def test_options_are_published_with_their_defaults():
    spec = tool(
        find, background=True, approval=Approval(timeout=5), breaker=Breaker(), rate_limit="9/m"
    ).spec
    assert (spec.queue_timeout, spec.approval, spec.approval_timeout) == (86400, True, 5)
    assert (spec.breaker.min_calls, spec.rate_limit, spec.dedupe) == (10, "9/m", False)
    assert tool(find).spec.queue_timeout == 3600


def test_the_version_follows_the_schema_and_the_options():
    variants = [
        tool(find),
        tool(find, timeout=5),
        tool(find, dedupe=True),
        tool(find, dedupe=["order_id"]),
        tool(find, description="Other."),
        tool(anything, name="find", description="Find an order.", parameters={}),
    ]
    assert len({variant.spec.version for variant in variants}) == len(variants)
    assert tool(find, timeout=300).spec.version == variants[0].spec.version


def test_references_in_a_given_schema_are_inlined_and_keep_their_constraints():
    schema = {
        "properties": {"n": {"$ref": "#/definitions/N", "maximum": 100}},
        "definitions": {"N": {"type": "integer", "maximum": 10}},
    }
    made = tool(anything, parameters=schema)
    assert "$ref" not in json.dumps(made.definition)
    assert [call_tool(made, {"n": n}).status for n in ("10", 11)] == ["succeeded", "invalid"]


def test_a_tagged_union_leaves_no_dangling_reference():
    class Cat(BaseModel):
        kind: Literal["cat"]

    class Dog(BaseModel):
        kind: Literal["dog"]
        bark: int = 0

    @tool
    def adopt(pet: Annotated[Cat | Dog, Field(discriminator="kind")]):
        """Adopt."""

    assert "$defs" not in json.dumps(adopt.definition)
    assert call_tool(adopt, {"pet": {"kind": "dog", "bark": 1}}).status == "succeeded"
    assert "pet.bark" in call_tool(adopt, {"pet": {"kind": "cat", "bark": 1}}).content


def test_text_in_annotated_describes_a_parameter():
    @tool
    def order(count: Annotated[int, "How many.", Field(gt=0)], size: Annotated[Size, "Which."]):
        """Order."""

    count, size = order.spec.parameters["properties"].values()
    assert count == {"type": "integer", "exclusiveMinimum": 0, "description": "How many."}
    assert size["description"] == "Which."


@pytest.mark.parametrize(
    ("title", "read", "unread"),
    [
        ("Args:", "", "    - x: In cents.\n    - y: In days."),
        ("Args:", "", "    x - In cents,\n        before tax."),
        ("Args:", "", "    `x`: In cents."),
        ("Args:", "", "    x, y: In cents."),
        ("Args:", "    x: In cents,\n        before tax.\n\n", "    Never call this twice."),
        ("Args:", "    x: In cents.\n", "    Note: never twice."),
        ("Parameters\n----------", "x : int\n    In cents.\ny : int\n\n", "Never call this twice."),
        ("Parameters\n----------", "", "x: In cents."),
        ("Parameters\n----------", "", "    x : int\n        In cents."),
    ],
)
def test_what_cannot_be_read_as_a_parameter_stays_in_the_description(title, read, unread):
    def function(x: int, y: int): ...

    function.__doc__ = f"Refund.\n\n{title}\n{read}{unread}\n".replace("\n", "\n    ")
    assert tool(function).spec.description == f"Refund.\n\n{title}\n{unread}"
