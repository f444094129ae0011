"""`ctx.checkpoint`, with no fleet."""

import asyncio
import threading
from datetime import date

import pytest

from toolrelay import ToolContext, ToolDefinitionError, tool
from toolrelay.testing import call_tool


def count(to: int, ctx: ToolContext):
    """Count."""
    state = ctx.last_checkpoint or {"done": []}
    for number in range(len(state["done"]), to):
        state["done"].append(number)
        ctx.checkpoint(state)
    return ctx.last_checkpoint


def in_a_callback(context: ToolContext):
    return list(map(lambda n: context.checkpoint(n), [1]))  # noqa: C417


def of_something_else(ctx: ToolContext):
    model = ctx.state
    return model.checkpoint, ctx.state.checkpoint, lambda ctx: ctx.checkpoint


def through_a_helper(ctx: ToolContext):
    return count(1, ctx)


def test_a_tool_goes_on_from_its_checkpoint_and_each_is_a_copy():
    saved, subject = [], tool(count, idempotent=True)
    call = call_tool(subject, {"to": 3}, last_checkpoint={"done": [9]}, on_checkpoint=saved.append)
    assert saved == [{"done": [9, 1]}, {"done": [9, 1, 2]}]
    assert call.result == saved[-1]
    assert count(1, ToolContext()) == {"done": [0]}


@pytest.mark.parametrize("function", [count, in_a_callback])
def test_a_tool_that_is_not_idempotent_is_refused_at_import(function):
    with pytest.raises(ToolDefinitionError, match="needs idempotent=True"):
        tool(function, description="Does.")


def test_only_the_contexts_own_method_is_refused_and_a_helper_is_caught_when_it_runs():
    tool(of_something_else, description="Does.")
    call = call_tool(tool(through_a_helper, description="Does."))
    assert call.status == "failed"
    assert "needs idempotent=True" in call.error.message


@pytest.mark.parametrize("value", [0, None, "", 10**30, "caf\udce9.txt", "é" * 32767])
def test_any_json_comes_back_as_it_was(value):
    context = ToolContext(last_checkpoint="earlier")
    context.checkpoint(value)
    assert context.last_checkpoint == value


@pytest.mark.parametrize(
    ("value", "said"),
    [("é" * 32768, "has 65,538"), (date.min, "plain JSON.*date"), (float("nan"), "plain JSON")],
    ids=["large", "date", "nan"],
)
def test_what_cannot_be_kept_is_refused_and_replaces_nothing(value, said):
    context = ToolContext(last_checkpoint=1)
    with pytest.raises((TypeError, ValueError), match=said):
        context.checkpoint(value)
    assert context.last_checkpoint == 1


def test_a_call_that_must_stop_is_interrupted_once_and_only_in_a_thread():
    (cancel := threading.Event()).set()
    context = ToolContext(cancel=cancel)

    async def clean_up():
        context.checkpoint(1)

    asyncio.run(clean_up())
    with pytest.raises(asyncio.CancelledError):
        context.checkpoint(2)
    assert context.last_checkpoint == 2
    context.checkpoint(3)
