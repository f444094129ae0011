"""The span of one attempt, after OpenTelemetry's conventions for generative AI."""

from opentelemetry import context, trace
from opentelemetry.trace import Span, StatusCode

from toolrelay.ledger.work import Assignment, Grant
from toolrelay.records import SUCCESSES
from toolrelay.records.outcome import Outcome
from toolrelay.telemetry.tracing import RunTrace, captures_content, context_of, is_tracing, tracer

from .interface import Answer

_worker: dict[str, str] = {}


def name_worker(name: str, build: str) -> None:
    """For this process's spans and its children's. The user's own provider may send them."""
    _worker.update({"toolrelay.worker": name, "toolrelay.build": build})


def open_tool_span(call: Assignment, grant: Grant) -> Span | None:
    """Start it, and make it current for the rest of the attempt's own context variables.

    With tracing off here it records nothing, but still hands the trace on to an `http_tool`.
    """
    if not call.trace and not is_tracing():
        return None
    span = tracer.start_span(
        f"execute_tool {call.tool}",
        context_of(call.trace and RunTrace.parse(call.trace).own),
        attributes={
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.type": "function",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call.tool_call_id,
            "toolrelay.run_id": call.run_id,
            "toolrelay.iteration": call.iteration,
            "toolrelay.attempt": grant.attempt,
            "toolrelay.queued_ms": grant.queued_ms,
            **_worker,
        },
    )
    if captures_content():
        span.set_attribute("gen_ai.tool.call.arguments", call.arguments)
    context.attach(trace.set_span_in_context(span))
    return span


def close_tool_span(span: Span, answer: Answer) -> None:
    outcome = answer if isinstance(answer, Outcome) else None
    if outcome and captures_content():
        span.set_attribute("gen_ai.tool.call.result", outcome.content)
    if outcome:
        span.set_attribute("toolrelay.status", outcome.status.value)
    if outcome is None or outcome.status not in SUCCESSES:
        span.set_attribute("error.type", (outcome and outcome.error_type) or "interrupted")
        span.set_status(StatusCode.ERROR)
    span.end()
