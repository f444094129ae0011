"""Ordinary ways to write a tool, each of which a careless reading would get wrong in silence."""

import json
from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field

from toolrelay import Approval, ToolContext, ToolDefinitionError, tool
from toolrelay.testing import call_tool
from toolrelay.testing.scripted_rules import check_tool


def taking(annotation, default=..., **options):
    def show(value):
        return repr(value)

    show.__annotations__ = {"value": annotation}
    show.__defaults__ = None if default is ... else (default,)
    return tool(show, description="Show.", **options)


def with_schema(schema, **options):
    return tool(
        lambda **given: given, name="show", description="Show.", parameters=schema, **options
    )


def returning(value, **options):
    return tool(lambda: value, name="give", description="Give.", **options)


def test_what_partial_has_bound_is_hidden_and_fixed():
    def post(text: str, board: str, token: str, client: object) -> str:
        return f"{text} on {board}"

    bound = partial(post, board="staff", token="s3cret", client=object())
    subject = tool(bound, name="post", description="Post.", approval=True)
    assert list(subject.definition["function"]["parameters"]["properties"]) == ["text"]
    assert "s3cret" not in subject.spec.model_dump_json()
    call = call_tool(subject, {"text": "Hi"})
    assert (call.result, call.preview) == ("Hi on staff", 'post(text="Hi")')
    assert call_tool(subject, {"text": "Hi", "board": "public"}).status == "invalid"


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (datetime, '"20270315"'),
        (datetime, "20270315"),
        (datetime, '"202703150930"'),
        (datetime | None, '"2027"'),
        (list[datetime], '["20270315"]'),
        (date, '"86400"'),
        (time, "930"),
    ],
)
def test_digits_are_not_read_as_seconds_since_1970(annotation, sent):
    call = call_tool(taking(annotation), f'{{"value": {sent}}}')
    assert (call.status, "like" in call.content) == ("invalid", True)


def test_a_unix_time_is_still_read_as_one():
    assert "2027, 3, 15" in call_tool(taking(datetime), {"value": 1805068800}).result


class Invoice(BaseModel):
    total: Decimal


@pytest.mark.parametrize(
    ("annotation", "template"),
    [(Decimal, "%s"), (list[Decimal], "[%s]"), (Invoice, '{"total": %s}'), (Decimal | None, "%s")],
)
def test_a_decimal_keeps_every_digit(annotation, template):
    sent = template % "1.234567890123456789"
    assert "'1.234567890123456789'" in call_tool(taking(annotation), f'{{"value": {sent}}}').result


def test_null_means_the_default_unless_none_is_a_value():
    assert call_tool(taking(int, 20), {"value": None}).result == "20"
    assert call_tool(taking(int | None, 20), {"value": None}).result == "None"
    assert call_tool(taking(int), {"value": None}).status == "invalid"


@pytest.mark.parametrize(
    ("amount", "status"), [(19.99, "succeeded"), (123456789.99, "succeeded"), (19.995, "invalid")]
)
def test_an_amount_is_a_multiple_of_a_cent_as_it_is_written(amount, status):
    schema = {"type": "object", "properties": {"value": {"type": "number", "multipleOf": 0.01}}}
    assert call_tool(with_schema(schema), {"value": amount}).status == status


def test_a_property_that_is_declared_under_then_is_accepted():
    subject = with_schema(
        {
            "type": "object",
            "properties": {"country": {"type": "string"}},
            "if": {"properties": {"country": {"const": "US"}}},
            "then": {"properties": {"state": {"type": "string"}}, "required": ["state"]},
        }
    )
    assert call_tool(subject, {"country": "US", "state": "OR"}).status == "succeeded"
    assert call_tool(subject, {"country": "US"}).status == "invalid"


BY_ID_OR_NAME = {
    "type": "object",
    "anyOf": [
        {"properties": {"id": {"type": "integer"}}, "required": ["id"]},
        {"properties": {"name": {"type": "string"}}, "required": ["name"]},
    ],
}


@pytest.mark.parametrize(
    ("subject", "good", "bad"),
    [
        (taking(tuple[int, int]), {"value": [1, 2]}, {"value": [1, 2, 3]}),
        (taking(tuple[int, str]), {"value": [1, "a"]}, {"value": ["a", 1]}),
        (with_schema({"type": "object"}), {}, {"extra": 1}),
        (with_schema(BY_ID_OR_NAME), {"name": "a"}, {}),
        (taking(int, 20, strict=True), {"value": None}, {"value": "many"}),
    ],
)
def test_a_schema_is_sent_as_providers_take_it_and_is_still_enforced(subject, good, bad):
    function = subject.definition["function"]
    check_tool(function)
    check_tool(function, anthropic=True)
    assert "properties" in function["parameters"]
    assert "prefixItems" not in function["parameters"]["properties"].get("value", {})
    assert [call_tool(subject, sent).status for sent in (good, bad)] == ["succeeded", "invalid"]


def test_a_tool_that_cannot_be_strict_says_why():
    with pytest.raises(ToolDefinitionError, match="cannot be strict, because 'value' is an object"):
        taking(dict[str, int], strict=True)


class Point(TypedDict):
    x: int


def test_a_typed_dict_of_the_standard_library_is_a_parameter():
    assert call_tool(taking(list[Point]), {"value": [{"x": "1"}]}).result == "[{'x': 1}]"


SALES = pd.DataFrame({"shop": ["a", "b"], "units": [3, 4]})


@pytest.mark.parametrize(
    ("value", "result"),
    [
        ({"total": SALES.units.sum(), "any": SALES.units.any()}, {"total": 7, "any": True}),
        (SALES, [{"shop": "a", "units": 3}, {"shop": "b", "units": 4}]),
        (SALES.groupby("shop").sum(), [{"shop": "a", "units": 3}, {"shop": "b", "units": 4}]),
        (SALES.set_index("shop").units, {"a": 3, "b": 4}),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {"columns": ["a", "a"], "rows": [[1, 2]]}),
        ([pd.NA, pd.NaT], [None, None]),
        ({np.int64(1): np.eye(2, dtype=np.float32)}, {"1": [[1, 0], [0, 1]]}),
        (np.array(["2027-03-15"], dtype="datetime64[ns]"), ["2027-03-15T00:00:00.000000000"]),
        (b"\x89PNG", {"base64": "iVBORw=="}),
        ({"text": b"plain", "data": b"\xff"}, {"text": "plain", "data": {"base64": "/w=="}}),
    ],
)
def test_arrays_frames_and_bytes_are_kept(value, result):
    call = call_tool(returning(value))
    assert (call.status, call.result, json.loads(call.content)) == ("succeeded", result, result)


def test_a_huge_array_is_refused_by_its_shape():
    huge = np.broadcast_to(np.int8(0), (10**6, 10**6))
    assert call_tool(returning({"pixels": huge})).error.type == "result_too_large"


@pytest.mark.parametrize("text", ["", " \n"])
def test_an_empty_result_is_kept_and_the_model_gets_a_placeholder(text):
    call = call_tool(returning(text))
    assert (call.result, call.content) == (text, "(no output)")
    assert call_tool(returning(text, return_direct=True)).content == text


def test_a_tool_knows_its_runs_customer():
    @tool
    def whose(ctx: ToolContext) -> str | None:
        """Say."""
        return ctx.customer

    assert call_tool(whose, customer="acme").result == "acme"


@pytest.mark.parametrize("field", [Field(default=[1]), Field(default_factory=lambda: [1])])
def test_a_default_inside_annotated_makes_the_argument_optional(field):
    assert call_tool(taking(Annotated[list[int], field]), {}).result == "[1]"


@pytest.mark.parametrize(("annotation", "default"), [(Path, Path("out")), (Path | None, None)])
def test_an_empty_path_means_the_default_and_not_the_workers_folder(annotation, default):
    assert call_tool(taking(annotation, default), {"value": ""}).result == repr(default)


def test_an_iterable_is_checked_before_the_tool_runs_and_can_be_read_twice():
    @tool(approval=Approval(when=lambda given, ctx: sum(given["cents"]) > 100))
    def pay(cents: Iterable[int]):
        """Pay each."""
        return list(cents)

    assert call_tool(pay, {"cents": [1, 2]}).result == [1, 2]
    assert call_tool(pay, {"cents": [1, "some"]}).status == "invalid"


def test_a_description_in_annotated_is_kept_when_the_argument_may_be_none():
    subject = taking(Annotated[str, "The city."] | None, None)
    assert subject.spec.parameters["properties"]["value"]["description"] == "The city."
