"""Defining a tool that takes batches, and trying it with `call_tool`."""

import functools
from collections.abc import Sequence
from typing import Annotated

import numpy
import pandas
import pytest
from pydantic import Field

from toolrelay import Batch, Retry, ToolContext, ToolDefinitionError, ToolError, http_tool, tool
from toolrelay.testing import call_tool

batched = functools.partial(tool, description="Work.", idempotent=True, batch=Batch())


def test_the_model_sees_what_a_tool_for_one_call_would_show():
    def many(
        text: Annotated[list[str], "What to look for."],
        tags: Sequence[list[str]],
        top: list[Annotated[int, Field(default=5, ge=1)]],
        ctx: list[ToolContext],
        language: list[str] = "en",
    ) -> list[str]:
        return [str(call) for call in zip(text, tags, top, language, strict=True)]

    def one(
        text: Annotated[str, "What to look for."],
        tags: list[str],
        top: Annotated[int, Field(ge=1)] = 5,
        language: str = "en",
    ): ...

    assert batched(many).spec.parameters == tool(one, description="Work.").spec.parameters
    assert call_tool(batched(many), {"text": "a", "tags": []}).result == "('a', [], 5, 'en')"
    assert call_tool(batched(many), {"text": "a", "tags": [], "top": 0}).status == "invalid"


def test_contexts_come_as_a_list_and_bound_keywords_as_they_are():
    async def greet(name: list[str], greeting: str, ctx: list[ToolContext]):
        return [f"{greeting} {n} of {c.customer}" for n, c in zip(name, ctx, strict=True)]

    made = batched(functools.partial(greet, greeting="Hello"), name="greet")
    assert call_tool(made, {"name": "Ada"}, customer="C-1").result == "Hello Ada of C-1"


def test_under_a_schema_a_missing_argument_is_its_default():
    def find(text, top=3):
        return list(zip(text, top, strict=True))

    properties = {"text": {"type": "string"}, "top": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["text"]}
    assert call_tool(batched(find, parameters=schema), {"text": "a"}).result == ["a", 3]


@pytest.mark.parametrize(
    ("returned", "status", "shown"),
    [
        (numpy.array([[0.5, 2]]), "succeeded", [0.5, 2]),
        (("one",), "succeeded", "one"),
        ([ToolError("No.")], "tool_error", "ToolError"),
        ([Retry()], "failed", "Retry"),
        ([], "failed", "BadBatchResult"),
        ("a", "failed", "BadBatchResult"),
        ({0: "a"}, "failed", "BadBatchResult"),
        (pandas.DataFrame({"a": [1]}), "failed", "BadBatchResult"),
        (None, "failed", "BadBatchResult"),
    ],
)
def test_a_call_gets_its_item_of_the_result(returned, status, shown):
    def work(text: list[str]):
        return returned

    call = call_tool(batched(work), {"text": "a"})
    assert (call.status, call.error.type if call.error else call.result) == (status, shown)


def sound(text: list[str]) -> list[str]: ...
def bare(text: str): ...
def one_context(text: list[str], ctx: ToolContext): ...
def optional(text: list[str] | None = None): ...
def listed_default(text: list[str] = ["a"]): ...  # noqa: B006
def one_result(text: list[str]) -> dict[str, int]: ...
def nothing(ctx: list[ToolContext]): ...


@pytest.mark.parametrize(
    ("function", "options", "remedy"),
    [
        (sound, {"idempotent": False}, "Say idempotent=True"),
        (sound, {"batch": 64}, "Batch(max_size=, max_wait=)"),
        (sound, {"deferred": 60}, "cannot be deferred"),
        (sound, {"batch": Batch(max_wait=9), "queue_timeout": 5}, "shorter than queue_timeout"),
        (bare, {}, "Write `text: list[str]`"),
        (one_context, {}, "Write `ctx: list[ToolContext]`"),
        (optional, {}, "one item for each call"),
        (listed_default, {}, "Field(default=...)"),
        (one_result, {}, "Return `list[dict[str, int]]`"),
        (nothing, {}, "needs a parameter"),
        (nothing, {"batch": None}, "only a tool with batch="),
    ],
)
def test_a_mistake_fails_at_import_with_its_remedy(function, options, remedy):
    with pytest.raises(ToolDefinitionError) as refusal:
        batched(function, **options)
    assert remedy in str(refusal.value)


@pytest.mark.parametrize("fields", [{"max_size": 0}, {"max_size": 1001}, {"max_wait": -1}])
def test_a_batch_has_bounds(fields):
    with pytest.raises(ToolDefinitionError, match="Batch's max_"):
        Batch(**fields)


def test_only_a_function_of_ones_own_takes_batches():
    options = {"description": "Work.", "parameters": {"type": "object"}, "idempotent": True}
    with pytest.raises(ToolDefinitionError, match="function of your own"):
        http_tool(name="work", url="http://127.0.0.1:1/", batch=Batch(), **options)
