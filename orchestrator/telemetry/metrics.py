"""The ledger's figures as Prometheus metrics.

Nothing here is counted in this process, so every orchestrator of a fleet reports the same, apart
from whether it can reach the store and the database.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from toolrelay.ledger import Ledger
from toolrelay.ledger.catalog import ToolState
from toolrelay.records import FAILURES, SUCCESSES, CallStatus, QueueInfo, RunStatus
from toolrelay.redis.durability import Durability
from toolrelay.stats.counters import Counters
from toolrelay.stats.models import ModelState
from toolrelay.stats.reader import Growth, Totals

Labels = TypeVar("Labels", bound=tuple[str, ...])

_CALL_ENDS = (*SUCCESSES, *FAILURES, CallStatus.INVALID, CallStatus.DENIED, CallStatus.CANCELLED)
_RUN_ENDS = (RunStatus.COMPLETED, RunStatus.INCOMPLETE, RunStatus.FAILED, RunStatus.CANCELLED)
_DOUBLINGS = range(23)
"""Bounds from 1 ms to 70 minutes. The ledger's counts are exact at each of them."""


@dataclass(frozen=True, slots=True)
class StorageState:
    up: dict[str, bool]
    """Whether the `store` and the `database` answer and take writes, if they are in use."""
    growth: Growth


@dataclass(frozen=True, slots=True)
class FleetMetrics:
    """One reading of the ledger, and a collector for prometheus-client."""

    totals: Totals
    queues: list[QueueInfo]
    states: dict[str, ToolState]
    models: list[ModelState]
    storage: StorageState
    durability: Durability

    def collect(self) -> Iterator[Metric]:
        # rate() cannot see the count with which a series appears, so a tool's start at zero.
        unused = {tool: Counters(Counter()) for tool in self.states}
        yield from _tools(unused | self.totals.tools)
        yield from _states(self.states)
        yield from _queues(self.queues)
        yield from _models(self.totals.models)
        yield from _model_waits(self.totals.models, self.models)
        yield from _fleet(self.totals)
        yield from _storage(self.storage)
        yield from _durability(self.durability)


async def read_metrics(ledger: Ledger) -> FleetMetrics:
    totals, queues, catalog, models = await asyncio.gather(
        ledger.stats.totals(), ledger.stats.queues(), ledger.catalog.read(), ledger.stats.models()
    )
    states = await ledger.catalog.states(list(catalog.tools))
    storage, durability = await asyncio.gather(read_storage(ledger), ledger.durability())
    return FleetMetrics(totals, queues, states, models, storage, durability)


async def read_storage(ledger: Ledger) -> StorageState:
    return StorageState(await ledger.outages.read_up(), await ledger.stats.growth())


def _storage(state: StorageState) -> Iterator[Metric]:
    yield _gauge("storage_up", "1 while it answers, and takes writes.", "kind", state.up)
    for name, text, value in (
        ("runs_in_redis", "Runs that Redis holds, ended ones included.", state.growth.runs),
        ("archive_waiting_runs", "Ended runs that wait to be archived.", state.growth.waiting),
        ("archive_lag_seconds", "How long the oldest has waited.", state.growth.behind_seconds),
    ):
        yield GaugeMetricFamily(f"toolrelay_{name}", text, value)


def _durability(found: Durability) -> Iterator[Metric]:
    for name, text, value in (
        ("redis_replicas", "Replicas that are keeping up with the primary.", found.replicas),
        ("redis_wanted_replicas", "Replicas that each change waits for.", found.wanted_replicas),
        ("redis_unsafe_settings", "Settings that undo the promise.", len(found.flaws)),
    ):
        if value is not None:
            yield GaugeMetricFamily(f"toolrelay_{name}", text, value)


def _tools(tools: Mapping[str, Counters]) -> Iterator[Metric]:
    statuses = {
        (tool, status.value): counts.values[f"status:{status}"]
        for tool, counts in tools.items()
        for status in _CALL_ENDS
    }
    yield _counter("calls", "Calls that have ended.", ("tool", "status"), statuses)
    yield _counter(
        "call_errors",
        "Calls that count as failures, by error type.",
        ("tool", "error_type"),
        _family(tools, "error"),
    )
    for name, field, text in (
        ("call_retries", "retries", "Attempts after which the call was to be tried again."),
        ("calls_deduplicated", "deduplicated", "Calls that got the outcome of an earlier one."),
    ):
        yield _counter(name, text, ("tool",), {(t,): c.values[field] for t, c in tools.items()})
    yield _histogram("attempt_duration", "How long attempts ran.", "tool", tools, "duration")
    yield _histogram("attempt_wait", "How long attempts waited to start.", "tool", tools, "wait")


def _states(tools: Mapping[str, ToolState]) -> Iterator[Metric]:
    for name, field, text in (
        ("tool_paused", "paused", "1 while the tool is paused."),
        ("tool_breaker_open", "breaker_open", "1 while the tool's breaker is open."),
        ("tool_held_calls", "held", "Calls waiting for a limit, or for the tool to be resumed."),
    ):
        yield _gauge(name, text, "tool", {tool: getattr(s, field) for tool, s in tools.items()})


def _queues(queues: list[QueueInfo]) -> Iterator[Metric]:
    for field, text in (
        ("depth", "Calls ready for a worker."),
        ("running", "Calls that a worker is running."),
        ("demand", "Ready plus running: the figure to scale on."),
        ("oldest_seconds", "How long the oldest ready call has waited."),
        ("workers", "Live workers that serve the queue."),
        ("capacity", "Calls that the queue's workers can run at once."),
        ("stuck", "Slots that are held by tools that would not stop, and so are not capacity."),
    ):
        yield _gauge(f"queue_{field}", text, "queue", {q.name: getattr(q, field) for q in queues})


def _models(models: Mapping[str, Counters]) -> Iterator[Metric]:
    yield _histogram("model_duration", "How long model turns took.", "model", models, "duration")
    yield _counter(
        "model_errors",
        "Failed requests to the model, those that were retried included.",
        ("model", "error_type"),
        _family(models, "error"),
    )
    yield _counter(
        "model_tokens",
        "Prompt and completion tokens.",
        ("model", "kind"),
        _family(models, "tokens"),
    )


def _model_waits(counted: Mapping[str, Counters], states: list[ModelState]) -> Iterator[Metric]:
    for name, field, text in (
        ("model_down", "down", "1 while the model is down or rate-limited."),
        ("model_waiting_runs", "waiting", "Runs that are parked until the model can take them."),
    ):
        values = dict.fromkeys(counted, 0) | {state.name: getattr(state, field) for state in states}
        yield _gauge(name, text, "model", values)


def _fleet(totals: Totals) -> Iterator[Metric]:
    runs = {(status.value,): totals.runs.get(status, 0) for status in _RUN_ENDS}
    yield _counter("runs", "Runs that have ended.", ("status",), runs)
    yield CounterMetricFamily(
        "toolrelay_damaged_records",
        "Times a record in Redis was found damaged.",
        totals.damaged_records,
    )
    for name, text, value in (
        ("open_runs", "Runs under way.", totals.open_runs),
        ("open_calls", "Calls under way.", totals.open_calls),
        ("calls_awaiting_approval", "Calls that wait for a decision.", totals.awaiting_approval),
        ("calls_awaiting_input", "Calls that wait for an answer.", totals.awaiting_input),
        ("calls_in_doubt", "Calls in doubt that nobody has resolved.", totals.in_doubt),
    ):
        yield GaugeMetricFamily(f"toolrelay_{name}", text, value)


def _family(owners: Mapping[str, Counters], prefix: str) -> dict[tuple[str, str], int]:
    return {
        (owner, member): count
        for owner, counts in owners.items()
        for member, count in counts.family(prefix).items()
    }


def _counter(name: str, text: str, labels: Labels, values: Mapping[Labels, int]) -> Metric:
    metric = CounterMetricFamily(f"toolrelay_{name}", text, labels=labels)
    for key, value in sorted(values.items()):
        metric.add_metric(key, value)
    return metric


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    metric = GaugeMetricFamily(f"toolrelay_{name}", text, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric


def _histogram(
    name: str, text: str, label: str, owners: Mapping[str, Counters], prefix: str
) -> Metric:
    metric = HistogramMetricFamily(f"toolrelay_{name}_seconds", text, labels=[label])
    for owner, counts in sorted(owners.items()):
        times = counts.histogram(prefix)
        buckets = [(str(2**n / 1000), times.at_most(n)) for n in _DOUBLINGS]
        metric.add_metric([owner], [*buckets, ("+Inf", times.count)], times.sum_ms / 1000)
    return metric
