"""The orchestrator's spans, after OpenTelemetry's conventions for generative AI.

`gen_ai.provider.name` follows from the server's host. An unknown host is named after its API.
"""

from collections.abc import Awaitable
from contextlib import suppress
from datetime import datetime
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from toolrelay.jsontext import dumps
from toolrelay.ledger.runs import Runs
from toolrelay.ledger.turns import ClaimedRun
from toolrelay.records import Message, RunSummary, Usage
from toolrelay.redis.errors import NotFound, Unavailable
from toolrelay.telemetry.tracing import (
    AGENT_SPAN,
    RunTrace,
    captures_content,
    context_of,
    is_tracing,
    tracer,
)

from ..providers import Model, ModelError, Models, Prompt
from ..providers.model import Exchange


async def close_run_span(runs: Runs, models: Models, run_id: str) -> None:
    """For whichever orchestrator ended the run."""
    if is_tracing():
        with suppress(Unavailable, NotFound):
            run, stored = await runs.summary(run_id, shown=False)
            _send_run_span(run, stored, models.provider(run.model))


def _send_run_span(run: RunSummary, stored: str | None, provider: str | None) -> None:
    from toolrelay.telemetry.tracing_sdk import reusing

    own, parent = RunTrace.parse(stored) if stored else ("", "")
    ids = trace.get_current_span(context_of(own)).get_span_context()
    if own == parent or not ids.trace_flags.sampled:  # Admitted with tracing off, or left out.
        return
    attributes = {
        **_usage(run.usage),
        "gen_ai.provider.name": provider,
        "gen_ai.operation.name": AGENT_SPAN,
        "gen_ai.conversation.id": run.conversation_id,
        "gen_ai.request.model": run.model,
        "toolrelay.run_id": run.id,
        "toolrelay.tenant": run.tenant,
        "toolrelay.status": run.status.value,
        "toolrelay.stop_reason": run.stop_reason,
    }
    with reusing(ids):
        span = tracer.start_span(
            AGENT_SPAN,
            context_of(parent),
            attributes={name: value for name, value in attributes.items() if value is not None},
            start_time=_nanoseconds(run.created_at),
        )
    if run.error:
        _fail(span, run.error.type)
    span.end(_nanoseconds(run.ended_at) if run.ended_at else None)


async def in_chat_span(
    run: ClaimedRun, model: Model, prompt: Prompt, asking: Awaitable[Exchange]
) -> Exchange:
    """One span for each try."""
    if not run.trace or not is_tracing():
        return await asking
    with tracer.start_as_current_span(
        f"chat {model.config.model}",
        context_of(RunTrace.parse(run.trace).own),
        SpanKind.CLIENT,
        attributes={
            "gen_ai.provider.name": model.config.provider,
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": run.conversation_id,
            "gen_ai.request.model": model.config.model,
            "server.address": model.endpoint.host,
            "server.port": model.endpoint.port,
            "toolrelay.run_id": run.id,
            "toolrelay.iteration": run.iterations + 1,
        },
        record_exception=False,  # A server's message may quote the input.
        set_status_on_exception=False,
    ) as span:
        exchange = await asking
        if isinstance(reply := exchange.outcome, ModelError):
            _fail(span, reply.type)
            return exchange
        for name, value in (("id", reply.response_id), ("model", reply.response_model)):
            if value:
                span.set_attribute(f"gen_ai.response.{name}", value)
        finish_reason = reply.finish_reason or "stop"
        span.set_attributes(_usage(reply.usage))
        span.set_attribute("gen_ai.response.finish_reasons", [finish_reason])
        if span.is_recording() and captures_content():
            output = {**_in_parts(reply.message), "finish_reason": finish_reason}
            span.set_attribute("gen_ai.input.messages", dumps([*map(_in_parts, prompt.messages)]))
            span.set_attribute("gen_ai.output.messages", dumps([output]))
        return exchange


def _in_parts(message: Message) -> dict[str, Any]:
    content = message.get("content")
    parts: list[dict[str, Any]] = []
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": content}]
    elif content:
        parts = [
            {"type": "text", "content": content if isinstance(content, str) else dumps(content)}
        ]
    for call in message.get("tool_calls") or ():
        parts.append({"type": "tool_call", "id": call["id"], **call.get("function", {})})
    return {"role": message["role"], "parts": parts}


def _usage(usage: Usage) -> dict[str, int]:
    parts = {
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return {
        **{name: count for name, count in parts.items() if count},
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
    }


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000) * 1_000_000
