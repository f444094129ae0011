"""Arguments that would take a naive validator hours. A test here that is wrong never ends."""

import re
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from toolrelay import tool
from toolrelay.errors import InvalidArguments
from toolrelay.schemas.checking import screen_arguments
from toolrelay.testing import call_tool

WORDS = r"^(\w+\s?)*$"
TITLE = "a" * 59 + "!"


def with_property(schema, **more):
    parameters = {"type": "object", "properties": {"value": schema}, **more}
    return tool(lambda **_: "ran", name="take", description="Take.", parameters=parameters)


@tool
def compiled(value: Annotated[str, Field(pattern=re.compile(WORDS))]):
    """pydantic gives a compiled pattern to Python's own engine."""


@pytest.mark.parametrize(
    ("subject", "value"),
    [
        (with_property({"pattern": WORDS}), TITLE),
        (with_property({"pattern": r"^(a|aa)+\Z"}), TITLE),
        (with_property({"items": {"pattern": r"^(a|a)*$"}}), [TITLE] * 1000),
        (with_property({"propertyNames": {"pattern": WORDS}}), {TITLE: 1}),
        (
            with_property({"patternProperties": {WORDS: {}}, "additionalProperties": False}),
            {TITLE: 1},
        ),
        (compiled, TITLE),
    ],
)
def test_a_pattern_that_backtracks_makes_its_call_invalid(subject, value):
    assert call_tool(subject, {"value": value}).status == "invalid"


def test_an_orchestrator_refuses_it_too_and_a_fitting_text_passes():
    subject = with_property({"pattern": WORDS})
    with pytest.raises(InvalidArguments):
        screen_arguments(subject.spec.parameters, f'{{"value": "{TITLE}"}}')
    assert call_tool(subject, {"value": "two words"}).status == "succeeded"


@pytest.mark.parametrize(("extra", "status"), [([], "succeeded"), ([{"id": 7.0}], "invalid")])
def test_twenty_thousand_objects_are_checked_for_repeats(extra, status):
    rows = [{"id": number} for number in range(20_000)] + extra
    subject = with_property({"type": "array", "uniqueItems": True})
    assert call_tool(subject, {"value": rows}).status == status


class Left(BaseModel):
    side: Literal["left"]
    inner: "Left | Right | None" = None


class Right(BaseModel):
    side: Literal["right"]
    inner: "Left | Right | None" = None


@tool
def nested(value: Left | Right):
    """Each choice of the union checks all that lies below it."""


@pytest.mark.parametrize(
    "subject",
    [nested, tool(lambda **_: None, name="n", description="N.", parameters=nested.spec.parameters)],
)
def test_a_recursive_union_does_not_double_the_work_at_each_level(subject):
    value = {"side": "neither"}
    for _ in range(29):
        value = {"inner": value, "side": "right"}
    assert call_tool(subject, {"value": value}).status == "invalid"
