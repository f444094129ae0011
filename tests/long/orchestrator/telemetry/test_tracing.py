import json
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from tests.paths import ROOT
from tests.quick.orchestrator.http.api.wire import connect
from tests.receiver import receiver
from tests.waiting import wait_for
from toolrelay.testing import LocalStack, RawReply, ScriptedModel, ToolCall

CALLS = [ToolCall("quick", {"text": "private"}, id="q"), ToolCall("crash", {}, id="c")]
CAPTURE = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}


def script(request):
    if request.question == "refuse":
        return RawReply({"error": {"message": "no"}}, status=401)
    calls = {
        "ask": ToolCall("ask", {}),
        "delegate": ToolCall("helper", {"task": "help"}),
        "help": CALLS[0],
    }
    return [calls.get(request.question, CALLS), "Done"][request.turn]


@pytest.fixture(scope="module")
def collector():
    with receiver() as (url, received):
        yield url, received


@pytest.fixture(scope="module")
def stack(collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector[0], "OTEL_BSP_SCHEDULE_DELAY": "100"}
    env |= {"OTEL_TRACES_EXPORTER": "otlp,console", "OTEL_PROPAGATORS": "tracecontext,unheard-of"}
    tools = ROOT / "tests/quick/orchestrator/telemetry/tools.py"
    with LocalStack(tools, model=ScriptedModel(script), env=env) as stack:
        yield stack


def plain(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


def spans_of(collector, run, count):
    """Every span in the run's trace, once `count` have arrived."""

    def arrived():
        spans = [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                service=plain(resource.resource.attributes)["service.name"],
                attributes=plain(span.attributes),
            )
            for request in list(collector[1])
            for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
        traces = {span.trace for span in spans if span.attributes.get("toolrelay.run_id") == run.id}
        found = [span for span in spans if span.trace in traces]
        return len(found) >= count and found

    return wait_for(arrived)


def test_one_trace_runs_from_the_caller_into_the_tool_and_holds_no_content(stack, collector):
    with TracerProvider().get_tracer("caller").start_as_current_span("mine") as mine:
        run = stack.client.run("go", tools=["*"])
    spans = spans_of(collector, run, 7)

    names = {span.id: span.name for span in spans}
    names[trace.format_span_id(mine.context.span_id)] = "mine"
    assert {span.trace for span in spans} == {trace.format_trace_id(mine.context.trace_id)}
    assert sorted((names[span.parent], span.name, span.service) for span in spans) == [
        ("execute_tool crash", "inside", "toolrelay-worker"),
        ("execute_tool quick", "inside", "toolrelay-worker"),
        ("invoke_agent", "chat scripted", "toolrelay-orchestrator"),
        ("invoke_agent", "chat scripted", "toolrelay-orchestrator"),
        ("invoke_agent", "execute_tool crash", "toolrelay-worker"),
        ("invoke_agent", "execute_tool quick", "toolrelay-worker"),
        ("mine", "invoke_agent", "toolrelay-orchestrator"),
    ]
    by_name = {span.name: span.attributes for span in spans}
    assert by_name["invoke_agent"]["gen_ai.usage.input_tokens"] == run.usage.prompt_tokens
    assert by_name["chat scripted"]["gen_ai.operation.name"] == "chat"
    for name in ("invoke_agent", "chat scripted"):
        assert by_name[name]["gen_ai.provider.name"] == "openai"
    assert "error.type" not in by_name["execute_tool quick"]
    assert by_name["execute_tool crash"].items() >= {
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "crash"),
        ("gen_ai.tool.call.id", "c"),
        ("error.type", "KeyError"),
        ("toolrelay.worker", run.calls[0].attempts[0].worker),
        ("toolrelay.build", run.calls[0].attempts[0].build),
    }
    assert "private" not in str(spans).lower()
    wait_for(lambda: '"name": "execute_tool quick"' in stack.workers[0].logs())


def test_a_sub_agents_spans_are_inside_the_call_that_started_it(stack, collector):
    spans = {s.id: s for s in spans_of(collector, stack.client.run("delegate", tools=["*"]), 9)}
    chain = [span for span in spans.values() if span.name == "inside"]
    while chain[-1].parent:
        chain.append(spans[chain[-1].parent])
    assert [span.name for span in reversed(chain)] == [
        "invoke_agent",
        "execute_tool helper",
        "invoke_agent",
        "execute_tool quick",
        "inside",
    ]


def test_a_run_that_fails_or_is_cancelled_still_has_its_root_span(stack, collector):
    failed = stack.client.run("refuse", tools=["*"])
    assert {span.attributes["error.type"] for span in spans_of(collector, failed, 2)} == {
        failed.error.type
    }
    cancelled = stack.client.cancel_run(stack.client.run("ask", tools=["*"]).id)
    (root,) = [span for span in spans_of(collector, cancelled, 2) if not span.parent]
    assert root.attributes["toolrelay.status"] == "cancelled"


def test_the_mcp_sdk_adds_no_span_of_its_own(stack, collector):
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "invented"}}
    with connect(stack.url) as http:
        accept = {"Accept": "application/json, text/event-stream"}
        assert "invented" in http.post("/mcp", json=asked, headers=accept).text
    # Spans leave in the order of their ends.
    spans_of(collector, stack.client.run("refuse", tools=["*"]), 2)
    assert not any(b"tools/call" in request.body for request in list(collector[1]))


def test_contents_are_opt_in_and_a_prefork_child_sends_its_spans_as_it_exits(stack, collector):
    for process in [*stack.workers, *stack.orchestrators]:
        process.stop()
    stack.start_orchestrator(env=CAPTURE)
    late = {**CAPTURE, "OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_SERVICE_NAME": "shop"}
    worker = stack.start_worker(pool="prefork", concurrency=1, env=late)
    run = stack.client.run("go", tools=["*"])
    worker.stop()

    spans = {span.name: span for span in spans_of(collector, run, 7)}
    tool = spans["execute_tool quick"]
    assert (tool.service, tool.attributes["gen_ai.tool.call.result"]) == ("shop", "PRIVATE")
    sent = json.loads(spans["chat scripted"].attributes["gen_ai.input.messages"])
    assert sent[2]["parts"] == [{"type": "tool_call_response", "id": "q", "response": "PRIVATE"}]


def test_spans_name_the_provider_and_count_the_cache(collector):
    usage = {"output_tokens": 1, "cache_read_input_tokens": 6, "cache_creation_input_tokens": 3}
    model = ScriptedModel([RawReply({"content": [{"type": "text", "text": "A"}], "usage": usage})])
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector[0], "OTEL_BSP_SCHEDULE_DELAY": "100"}
    tools = ROOT / "tests/quick/orchestrator/telemetry/tools.py"
    with LocalStack(tools, model=model, env=env | {"TOOLRELAY_MODEL_API": "anthropic"}) as stack:
        spans = spans_of(collector, stack.client.run("go", tools=[]), 2)
    for span in spans:
        assert span.attributes.items() >= {
            ("gen_ai.provider.name", "anthropic"),
            ("gen_ai.usage.cache_read.input_tokens", 6),
            ("gen_ai.usage.cache_creation.input_tokens", 3),
        }
