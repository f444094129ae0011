"""The OpenAPI document is true of the server, whatever is sent."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.quick.orchestrator.http.api.wire import DESK, connect, run_tool
from toolrelay.testing import LocalStack, ScriptedModel

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
EXAMPLES = 12


@pytest.fixture(scope="module")
def stack():
    # No webhook host is allowed, so no generated URL is ever contacted.
    with LocalStack(DESK, model=ScriptedModel(lambda _: "Done.")) as stack:
        yield stack


@pytest.mark.timeout(600)
@pytest.mark.parametrize("mode", list(GenerationMode), ids=lambda mode: mode.value)
def test_schemathesis_finds_no_500_and_no_answer_that_the_document_leaves_out(stack, mode):
    with connect(stack.url) as http:
        run = run_tool(http, "crash")
    real = {"run_id": run["id"], "call_id": run["calls"][0]["id"]}
    schema = schemathesis.openapi.from_url(f"{stack.url}/openapi.json")
    operations = [found.ok() for found in schema.get_all_operations()]
    assert len(operations) >= 25

    for operation in operations:
        takes_input = operation.body or any(operation.iter_parameters())
        if mode is GenerationMode.NEGATIVE and not takes_input:
            continue

        @settings(
            max_examples=EXAMPLES if takes_input else 1,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(case=operation.as_strategy(generation_mode=mode), exists=st.booleans())
        def check(case, exists):
            # Made-up ids and tool names alone would never get past the first check.
            if exists:
                for name in real.keys() & (case.path_parameters or {}).keys():
                    case.path_parameters[name] = real[name]
                if isinstance(case.body, dict) and "tools" in case.body:
                    case.body["tools"] = ["*"]
            case.call_and_validate(checks=CHECKS, timeout=90)

        check()
    assert "request.failed" not in stack.orchestrators[0].logs()
