"""A real model on a real server. Opt in with TEST_MODEL_URL, TEST_MODEL and TEST_MODEL_KEY."""

import os

import pytest
from pydantic import BaseModel

from toolrelay.testing import LocalStack

URL = os.environ.get("TEST_MODEL_URL")
pytestmark = [
    pytest.mark.skipif(not URL, reason="Set TEST_MODEL_URL to test against a real model."),
    pytest.mark.timeout(600),
]

QUESTION = "What is the weather in Oslo?"
STEADY = {"temperature": 0, "max_tokens": 300}


@pytest.fixture(scope="module", params=os.environ.get("TEST_MODEL_APIS", "chat").split(","))
def client(request):
    prefix = "ANTHROPIC" if request.param == "anthropic" else "OPENAI"
    env = {
        f"{prefix}_BASE_URL": URL,
        f"{prefix}_API_KEY": os.environ.get("TEST_MODEL_KEY", ""),
        "TOOLRELAY_MODEL": os.environ.get("TEST_MODEL", "default"),
        "TOOLRELAY_MODEL_API": request.param,
    }
    with LocalStack("tests.quick.orchestrator.providers.loop_tools", env=env) as stack:
        yield stack.client


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_the_model_calls_a_tool_on_a_worker_and_answers_from_the_result(client, stream):
    run = client.run(QUESTION, tools=["get_weather"], stream=stream, model_params=STEADY)
    assert (run.status, run.error) == ("completed", None)
    [made] = run.calls
    assert made.status == "succeeded"
    assert "Oslo" in made.arguments["city"]
    assert made.attempts[0].worker
    assert "17" in run.output
    assert run.usage.total_tokens > 0

    deltas = [event for event in client.trace(run.id) if event.type == "model.delta"]
    answer = "".join(delta.text for delta in deltas if delta.iteration == run.iterations)
    assert answer == (run.output if stream else "")


class Weather(BaseModel):
    city: str
    degrees: int


def test_the_model_calls_a_tool_and_then_fits_its_answer_to_a_schema(client):
    task = "Call get_weather for Oslo."
    # A small model would go on calling the tool, since that is what it was told to do.
    run = client.run(
        task, tools=["get_weather"], output_schema=Weather, max_iterations=1, model_params=STEADY
    )
    assert [call.status for call in run.calls] == ["succeeded"], run.messages
    assert run.output_as(Weather) == Weather(city="Oslo", degrees=17)
