"""Deferred tools, questions and agents, as they are defined and as `call_tool` tries them."""

import pytest

from toolrelay import Question, ToolContext, ToolDefinitionError, agent_tool, tool
from toolrelay.testing import call_tool


def agent(**changes):
    return agent_tool(
        **{"name": "helper", "description": "Help.", "instructions": "Help.", "tools": ["*"]}
        | changes
    )


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        ({"tools": "get_order"}, "Give a list of names"),
        ({"timeout": 5}, "run_timeout"),
        ({"deferred": 5}, "already waits"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"model_params": {"messages": []}}, "cannot have messages"),
        ({"model_params": {"seed": object()}}, "only JSON"),
        ({"output_schema": {"type": "thing"}}, "output_schema"),
    ],
)
def test_a_mistake_in_an_agent_is_refused_with_its_remedy(mistake, remedy):
    with pytest.raises(ToolDefinitionError, match=remedy):
        agent(**mistake)


def test_an_approval_does_not_carry_over_to_an_agent_with_other_tools():
    assert agent().spec.version == agent().spec.version != agent(tools=["pay"]).spec.version


@pytest.mark.parametrize(
    "arguments",
    [(" ",), ("x" * 4001,), ("Which?", "AB"), ("Which?", []), ("Which?", [1]), ("Which?", None, 0)],
    ids=["blank", "long", "text for choices", "no choices", "a number", "no time"],
)
def test_a_question_that_nobody_could_answer_is_refused(arguments):
    with pytest.raises(ToolDefinitionError, match="A Question"):
        Question(*arguments)


def test_call_tool_gives_a_call_as_it_waits():
    urls = []

    @tool(deferred=60)
    def job(ctx: ToolContext) -> None:
        """Start a job."""
        urls.append(ctx.completion_url)

    @tool
    def ask() -> Question:
        """Ask."""
        return Question("Which?", ["A"])

    calls = [call_tool(job), call_tool(ask), call_tool(agent(), {"task": "Go"})]
    assert [call.waiting_for for call in calls] == ["completion", "input", "agent"]
    assert (calls[1].preview, calls[1].choices) == ("Which?", ["A"])
    assert "/v1/completions/" in urls[0]
