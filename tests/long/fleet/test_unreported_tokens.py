"""`max_total_tokens` holds with a server that reports no usage, and nothing is billed for it."""

import pytest

from tests.quick.orchestrator.providers.wire import call, completion
from toolrelay.testing import LocalStack, RawReply, ScriptedModel

USAGES = {
    "nothing": {},
    "zeros": {"usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}},
    "only the reply": {"usage": {"completion_tokens": 5}},
    "little": {"usage": {"prompt_tokens": 1, "completion_tokens": 1}},
}


def script(request):
    """It calls its one tool for as long as it may. The question says what usage it reports."""
    usage = USAGES.get(request.question, {})
    if request.body.get("tool_choice") == "none":
        return RawReply(completion(content="Done.", finish="stop", **usage))
    [name] = request.tools
    arguments = '{"task": "Go."}' if name == "reader" else "{}"
    return RawReply(completion(call(arguments, name=name), **usage))


@pytest.fixture(scope="module")
def client():
    with LocalStack("tests.long.fleet.token_tools", model=ScriptedModel(script)) as stack:
        yield stack.client


@pytest.mark.parametrize(
    ("reported", "billed"), [("nothing", 0), ("zeros", 0), ("only the reply", 15)]
)
def test_the_limit_holds_on_an_estimate_that_is_not_billed(client, reported, billed):
    # Each page is about 1,000 tokens, so the turns take about 0, 1,000 and 2,000.
    run = client.run(reported, tools=["read"], max_total_tokens=2500)
    assert (run.status, run.stop_reason, len(run.calls)) == ("incomplete", "max_total_tokens", 2)
    assert run.usage.total_tokens == billed


def test_reported_usage_is_believed(client):
    run = client.run("little", tools=["read"], max_total_tokens=100, max_iterations=3)
    assert (run.stop_reason, run.usage.total_tokens) == ("max_iterations", 8)


def test_a_sub_agents_estimates_count_for_the_run_above(client):
    run = client.run("nothing", tools=["reader"], max_total_tokens=2500)
    [delegated] = run.calls
    child = client.get_run(delegated.child_run_id)
    assert (child.stop_reason, len(child.calls)) == ("max_total_tokens", 2)
    assert (run.stop_reason, run.usage.total_tokens) == ("max_total_tokens", 0)


def test_an_image_is_not_estimated_by_its_bytes(client):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}
    asked = [{"role": "user", "content": [{"type": "text", "text": "nothing"}, image]}]
    run = client.run(asked, tools=["read"], max_total_tokens=5000, max_iterations=1)
    assert (run.stop_reason, run.output) == ("max_iterations", "Done.")
