"""The part of tracing that needs OpenTelemetry's SDK."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import EntryPoint
from typing import Any

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanContext, Status

from ..redaction import Secrets
from .secrets_in_use import all_secrets

_reused: ContextVar[SpanContext | None] = ContextVar("reused_ids", default=None)


class _Ids(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return ids.span_id if (ids := _reused.get()) else super().generate_span_id()

    def generate_trace_id(self) -> int:
        return ids.trace_id if (ids := _reused.get()) else super().generate_trace_id()


class _RedactingProcessor(BatchSpanProcessor):
    """A tool's own spans record exceptions and URLs, which may quote a secret."""

    def on_end(self, span: ReadableSpan) -> None:
        if not (span.instrumentation_scope and span.instrumentation_scope.name == "toolrelay"):
            span = _redacted(span, all_secrets())
        super().on_end(span)


def _redacted(span: ReadableSpan, secrets: Secrets) -> ReadableSpan:
    def hide(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: hide(item) for name, item in value.items()}
        if isinstance(value, tuple | list):
            return tuple(map(hide, value))
        return secrets.hide(value) if isinstance(value, str) else value

    return ReadableSpan(
        name=hide(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=hide(span.attributes),
        events=[Event(hide(it.name), hide(it.attributes), it.timestamp) for it in span.events],
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code, hide(span.status.description)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


@contextmanager
def reusing(ids: SpanContext) -> Iterator[None]:
    """Give a span started in this block the ids that another process drew for it."""
    token = _reused.set(ids)
    try:
        yield
    finally:
        _reused.reset(token)


def new_provider(service: str, exporters: Iterable[EntryPoint]) -> TracerProvider:
    # Merged in this order, so that OTEL_SERVICE_NAME wins over our default.
    resource = Resource.create({"service.name": service}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, id_generator=_Ids())
    for exporter in exporters:
        provider.add_span_processor(_RedactingProcessor(exporter.load()()))
    return provider
