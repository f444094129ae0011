import json
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from toolrelay import ToolContext, tool
from toolrelay.errors import InvalidArguments
from toolrelay.schemas.checking import screen_arguments
from toolrelay.testing import call_tool
from toolrelay.tools.execution import steps


@dataclass
class Address:
    city: str
    zip: str = ""


@tool
def annotated(
    n: int = 0,
    x: float = 0,
    items: list[int] | None = None,
    either: str | list[int] = "",
    address: Address | None = None,
    free: Any = None,
):
    """Echo."""
    return {key: value for key, value in locals().items() if value}


def echo(**arguments):
    """Echo."""
    return arguments


by_schema = tool(echo, parameters=annotated.spec.parameters)
both = pytest.mark.parametrize("subject", [annotated, by_schema], ids=["annotated", "by_schema"])


@both
@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ("", {}),
        ("null", {}),
        ('{"n": "15"}', {"n": 15}),
        ('{"n": 15.0}', {"n": 15}),
        ('{"n": 123456789012345678901234567890}', {"n": 123456789012345678901234567890}),
        ('{"items": "[1, \\"2\\"]"}', {"items": [1, 2]}),
        ('{"either": "[1]", "free": "15"}', {"either": "[1]", "free": "15"}),
        (
            json.dumps({"address": '{"city": "1", "zip": "75001"}'}),
            {"address": {"city": "1", "zip": "75001"}},
        ),
    ],
)
def test_strings_are_converted_only_where_the_schema_allows_no_string(subject, sent, received):
    assert json.dumps(call_tool(subject, sent).result) == json.dumps(received)


@both
@pytest.mark.parametrize(
    ("sent", "told"),
    [
        ('{"n": 1}{"n": 2}', "one JSON object"),
        ('{"n": ', "one JSON object"),
        ("[1]", "must be a JSON object"),
        ('{"x": NaN}', "not usable JSON"),
        ('{"free": [1e999]}', "too large"),
        ('{"x": "Infinity"}', "number"),
        ('{"free": "\\ud800"}', "not usable JSON"),
        ('{"free": "\ud800"}', "not usable JSON"),
        ('{"free": ' + "[" * 32 + "]" * 32 + "}", "32 deep"),
        (json.dumps({"items": [1] * 50_000}), "more than 50,000 values"),
        ("[" * 5_000, "not usable JSON"),
        ('{"n": "many"}', "- n: "),
        ('{"n": 1.5}', "- n: "),
        ('{"n": true}', "not true or false"),
        ('{"items": [1, "x"]}', "- items[1]: "),
        ('{"m": 1}', "- m: unknown name; the names here are n, x, items"),
        ('{"toolrelay_0": 1}', "unknown name"),
        ('{"address": {"city": "a", "zpi": "1"}}', "- address.zpi: unknown name"),
        ('{"address": {}}', "city"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_bad_arguments_tell_the_model_what_to_mend(subject, sent, told):
    call = call_tool(subject, sent)
    assert (call.status, call.attempts) == ("invalid", [])
    assert told in call.content


@both
def test_the_complaint_is_bounded_and_the_error_quotes_no_value(subject):
    sent = {"n": "private" * 10_000, "items": ["private"] * 1000}
    call = call_tool(subject, sent)
    assert len(call.content) < 1000
    assert "items[" in call.error.message
    assert "private" not in call.error.message
    assert len(call_tool(subject, {f"{n}" * 900: 1 for n in range(500)}).content) < 1000


def test_a_model_that_asks_for_extra_fields_gets_them_and_its_neighbours_do_not():
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")

    @tool
    def save(data: Open, address: Address | None = None):
        """Save."""
        return data

    assert call_tool(save, {"data": {"a": 1}}).result == {"a": 1}
    assert call_tool(save, {"data": {}, "address": {"city": "", "b": 1}}).status == "invalid"


@pytest.mark.parametrize(
    ("schema", "status"),
    [
        ({"properties": {"a": {}}}, "invalid"),
        ({"properties": {"a": {}}, "additionalProperties": True}, "succeeded"),
        ({"properties": {"a": {}}, "patternProperties": {"^b": {}}}, "succeeded"),
        ({"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}, "succeeded"),
        ({"anyOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}, "succeeded"),
    ],
)
def test_a_given_schema_must_allow_unlisted_arguments_explicitly(schema, status):
    assert call_tool(tool(echo, parameters=schema), {"a": {"any": 1}, "b": 2}).status == status


def test_the_model_cannot_set_the_context_even_where_any_argument_goes():
    def who(ctx: ToolContext, **arguments):
        """Say who."""
        return ctx.values["user"]

    made = tool(who, parameters={"additionalProperties": True})
    assert call_tool(made, {"self": 1}, context={"user": "ann"}).result == "ann"
    assert call_tool(made, {"ctx": 1}, context={"user": "ann"}).status == "invalid"


def test_a_validator_that_crashes_fails_the_call_without_running_it():
    @tool
    def divide(n: Annotated[int, AfterValidator(lambda n: 1 // n)]):
        """Divide."""

    outcome = steps.validate(divide, '{"n": 0}', context={})
    assert (outcome.status, outcome.error_type) == ("failed", "ZeroDivisionError")
    assert outcome.harmless


NAMES = st.sampled_from(["n", "x", "items", "either", "address", "free", "city", "zip"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner) | inner.map(json.dumps),
    max_leaves=6,
)


@both
@given(sent=st.dictionaries(NAMES, VALUES, max_size=2))
def test_any_json_is_either_invalid_or_has_a_canonical_form_that_is_stable(subject, sent):
    checked = steps.validate(subject, json.dumps(sent), context={})
    if isinstance(checked, steps.Arguments):
        assert steps.validate(subject, checked.text, context={}).values == checked.values
    else:
        assert checked.status == "invalid"


@pytest.mark.parametrize("pattern", [r"^\p{L}+$", "^(?<all>[a-z]+)$", "^[[:alpha:]]+$"])
def test_a_pattern_that_only_pydantic_reads_is_left_to_the_worker(pattern):
    word = Annotated[str, Field(pattern=pattern)]

    @tool
    def greet(name: word, ages: dict[word, int], code: Annotated[str, Field(pattern="^a")] = "a"):
        """Greet."""

    good = {"name": "zoe", "ages": {"zoe": 3}}
    screen_arguments(greet.spec.parameters, json.dumps({**good, "name": "1"}))
    with pytest.raises(InvalidArguments, match="code"):
        screen_arguments(greet.spec.parameters, json.dumps({**good, "code": "b"}))
    changes = [{}, {"name": "1"}, {"ages": {"1": 3}}]
    statuses = [call_tool(greet, {**good, **change}).status for change in changes]
    assert statuses == ["succeeded", "invalid", "invalid"]


@dataclass
class Period:
    since: date | None = None


@tool
def search(
    day: date | None = None,
    limit: int = 10,
    exact: bool = True,
    order: Literal["new", "old"] = "new",
    customer: UUID | None = None,
    price: Decimal = Decimal(1),
    within: timedelta | None = None,
    tags: tuple[str, ...] = ("all",),
    period: Period | None = None,
    note: str | None = "none",
    answer: Literal["yes", ""] = "yes",
):
    """Search."""
    return locals()


@pytest.mark.parametrize(
    "name", ["day", "limit", "exact", "order", "customer", "within", "tags", "period"]
)
@pytest.mark.parametrize("subject", [search, tool(echo, parameters=search.spec.parameters)])
def test_empty_text_for_an_optional_argument_that_cannot_be_empty_is_the_default(subject, name):
    screen_arguments(subject.spec.parameters, json.dumps({name: ""}))
    call = call_tool(subject, {name: ""})
    assert (call.status, call.result) == ("succeeded", call_tool(subject).result)


def test_empty_text_is_no_decimal():
    assert call_tool(search, {"price": ""}).result["price"] == "1"


def test_empty_text_is_kept_where_it_is_a_value_and_invalid_where_one_is_required():
    result = call_tool(search, {"note": "", "answer": "", "period": {"since": ""}}).result
    assert (result["note"], result["answer"], result["period"]) == ("", "", {"since": None})

    @tool
    def book(day: date | None):
        """Book."""

    assert call_tool(book, {"day": ""}).status == "invalid"
