"""Schemas and calls that others wrote, from the model through real workers and back."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from jsonschema import Draft202012Validator

from tests.quick.orchestrator.providers.bfcl import FOLDER, read_cases
from toolrelay.testing import LocalStack, ScriptedModel, ToolCall

TOOLS = "tests.quick.orchestrator.providers.bfcl_tools"


pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason=f"The BFCL data is not in {FOLDER}.")


def is_valid(schema, arguments):
    return Draft202012Validator({"additionalProperties": False, **schema}).is_valid(arguments)


@pytest.mark.timeout(400)
def test_each_valid_call_comes_back_with_its_own_id_and_arguments_and_the_rest_are_invalid():
    cases = {case.id: case for case in read_cases()}

    async def script(request):
        if request.turn:
            return json.dumps(request.results)
        calls = cases[request.question].calls
        return [ToolCall(*call, id=f"call_{n}") for n, call in enumerate(calls)]

    with (
        LocalStack(
            "tests.quick.orchestrator.providers.bfcl_tools", model=ScriptedModel(script), workers=2
        ) as stack,
        ThreadPoolExecutor(8) as pool,
    ):
        client = stack.client
        runs = list(pool.map(lambda c: client.run(c.id, tools=[*c.functions]), cases.values()))

    statuses = Counter()
    for case, run in zip(cases.values(), runs, strict=True):
        assert run.status == "completed", case.id
        told = zip(case.calls, run.calls, json.loads(run.output), strict=True)
        for n, ((name, arguments), call, content) in enumerate(told):
            valid = is_valid(case.functions[name]["parameters"], arguments)
            assert call.status == ("succeeded" if valid else "invalid"), (case.id, content)
            if valid:
                expected = {"id": f"call_{n}", "tool": name, "arguments": arguments}
                assert json.loads(content) == call.result == expected, case.id
            statuses[call.status] += 1
    assert (len(runs), statuses.total()) == (200, 607)
    assert statuses["succeeded"] > statuses["invalid"] > 0
