"""The ledger's figures as Prometheus metrics.

Nothing here is counted in this process, so every orchestrator of a fleet reports the same, apart
from whether it can reach the store and the database.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from toolrelay.ledger import Ledger
from toolrelay.ledger.catalog import ToolState
from toolrelay.records import FAILURES, SUCCESSES, CallStatus, QueueInfo, RunStatus
from toolrelay.redis.durability import Durability
from toolrelay.stats.alerts import AlertList
from toolrelay.stats.counters import Counters
from toolrelay.stats.models import ModelState
from toolrelay.stats.reader import Growth, Totals

from .builds import BuildMetrics, read_build_metrics
from .exposition import Lines, counter, gauge, histogram

_CALL_ENDS = sorted(
    [*SUCCESSES, *FAILURES, CallStatus.INVALID, CallStatus.DENIED, CallStatus.CANCELLED]
)
_RUN_ENDS = (RunStatus.COMPLETED, RunStatus.INCOMPLETE, RunStatus.FAILED, RunStatus.CANCELLED)
_STATES_AT_ONCE = 200
_CHECK_OVERDUE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class StorageState:
    up: dict[str, bool]
    """Whether the `store` and the `database` answer and take writes, if they are in use."""
    growth: Growth


@dataclass(frozen=True, slots=True)
class FleetMetrics:
    """One reading of the ledger."""

    totals: Totals
    queues: list[QueueInfo]
    states: dict[str, ToolState]
    models: list[ModelState]
    storage: StorageState
    durability: Durability
    builds: BuildMetrics
    alerts: AlertList

    def lines(self) -> Lines:
        # rate() cannot see the count with which a series appears, so a tool's start at zero.
        unused = dict.fromkeys(self.states, Counters(Counter()))
        yield from _tools(unused | self.totals.tools)
        yield from _states(self.states)
        yield from self.builds.lines(self.states)
        yield from _queues(self.queues)
        yield from _models(self.totals.models)
        yield from _model_waits(self.totals.models, self.models)
        yield from _fleet(self.totals)
        yield from _storage(self.storage)
        yield from _durability(self.durability)
        yield from _alerts(self.alerts)


async def read_metrics(ledger: Ledger) -> FleetMetrics:
    totals, queues, catalog, models = await asyncio.gather(
        ledger.stats.totals(), ledger.stats.queues(), ledger.catalog.read(), ledger.stats.models()
    )
    tools, states = list(catalog.tools), dict[str, ToolState]()
    for start in range(0, len(tools), _STATES_AT_ONCE):
        states |= await ledger.catalog.states(tools[start : start + _STATES_AT_ONCE])
    storage, durability = await asyncio.gather(read_storage(ledger), ledger.durability())
    builds, alerts = await asyncio.gather(read_build_metrics(ledger), ledger.alerts.read())
    return FleetMetrics(totals, queues, states, models, storage, durability, builds, alerts)


async def read_storage(ledger: Ledger) -> StorageState:
    return StorageState(await ledger.outages.read_up(), await ledger.stats.growth())


def _storage(state: StorageState) -> Lines:
    yield from gauge("storage_up", "1 while it answers, and takes writes.", _by("kind", state.up))
    for name, text, value in (
        ("runs_in_redis", "Runs that Redis holds, ended ones included.", state.growth.runs),
        ("archive_waiting_runs", "Ended runs that wait to be archived.", state.growth.waiting),
        ("archive_lag_seconds", "How long the oldest has waited.", state.growth.behind_seconds),
    ):
        yield from gauge(name, text, value)


def _alerts(found: AlertList) -> Lines:
    firing = (({"name": alert.name, **alert.labels}, alert.value) for alert in found.firing)
    yield from gauge("alert", "There while an alert fires, with the figure that it judges.", firing)
    text = "How long ago the alerts' conditions were last checked, or 0 if that was recent."
    overdue = found.unchecked_seconds if found.unchecked_seconds > _CHECK_OVERDUE_SECONDS else 0
    yield from gauge("alerts_unchecked_seconds", text, overdue)


def _durability(found: Durability) -> Lines:
    for name, text, value in (
        ("redis_replicas", "Replicas that are keeping up with the primary.", found.replicas),
        ("redis_wanted_replicas", "Replicas that each change waits for.", found.wanted_replicas),
        ("redis_unsafe_settings", "Settings that undo the promise.", len(found.flaws)),
    ):
        if value is not None:
            yield from gauge(name, text, value)


def _tools(tools: Mapping[str, Counters]) -> Lines:
    statuses = (
        ({"tool": tool, "status": status}, counts.values[f"status:{status}"])
        for tool, counts in tools.items()
        for status in _CALL_ENDS
    )
    yield from counter("calls", "Calls that have ended.", statuses)
    yield from counter(
        "call_errors",
        "Calls that count as failures, by error type.",
        _members(tools, "error", "tool", "error_type"),
    )
    for name, field, text in (
        ("call_retries", "retries", "Attempts after which the call was to be tried again."),
        ("calls_deduplicated", "deduplicated", "Calls that got the outcome of an earlier one."),
        ("calls_cached", "cached", "Calls that got a cached result, and have no status above."),
    ):
        yield from counter(name, text, _by("tool", {t: c.values[field] for t, c in tools.items()}))
    yield from histogram("attempt_duration", "How long attempts ran.", "tool", tools, "duration")
    yield from histogram(
        "attempt_wait", "How long attempts waited to start.", "tool", tools, "wait"
    )


def _states(tools: Mapping[str, ToolState]) -> Lines:
    for name, field, text in (
        ("tool_paused", "paused", "1 while the tool is paused."),
        ("tool_breaker_open", "breaker_open", "1 while the tool's breaker is open."),
        ("tool_held_calls", "held", "Calls waiting for a limit, or for the tool to be resumed."),
    ):
        yield from gauge(
            name, text, _by("tool", {tool: getattr(s, field) for tool, s in tools.items()})
        )


def _queues(queues: list[QueueInfo]) -> Lines:
    for field, text in (
        ("depth", "Calls ready for a worker."),
        ("running", "Calls that a worker is running."),
        ("demand", "The slots that its ready and running calls need: scale on this."),
        ("oldest_seconds", "How long the oldest ready call has waited."),
        ("workers", "Live workers that serve the queue."),
        ("capacity", "Its workers' slots. Each runs one call, or one batch."),
        ("stuck", "Slots that are held by tools that would not stop, and so are not capacity."),
    ):
        yield from gauge(
            f"queue_{field}", text, _by("queue", {q.name: getattr(q, field) for q in queues})
        )


def _models(models: Mapping[str, Counters]) -> Lines:
    yield from histogram(
        "model_duration", "How long model turns took.", "model", models, "duration"
    )
    yield from counter(
        "model_errors",
        "Failed requests to the model, those that were retried included.",
        _members(models, "error", "model", "error_type"),
    )
    yield from counter(
        "model_tokens",
        "Prompt and completion tokens.",
        _members(models, "tokens", "model", "kind"),
    )


def _model_waits(counted: Mapping[str, Counters], states: list[ModelState]) -> Lines:
    for name, field, text in (
        ("model_down", "down", "1 while the model is down or rate-limited."),
        ("model_waiting_runs", "waiting", "Runs that are parked until the model can take them."),
    ):
        values = dict.fromkeys(counted, 0) | {state.name: getattr(state, field) for state in states}
        yield from gauge(name, text, _by("model", values))


def _fleet(totals: Totals) -> Lines:
    runs = {status.value: totals.runs.get(status, 0) for status in _RUN_ENDS}
    yield from counter("runs", "Runs that have ended.", _by("status", runs))
    yield from counter(
        "damaged_records",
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
        yield from gauge(name, text, value)


def _by(label: str, values: Mapping[str, float]) -> Iterator[tuple[dict[str, str], float]]:
    return (({label: name}, value) for name, value in values.items())


def _members(
    owners: Mapping[str, Counters], prefix: str, owner_label: str, member_label: str
) -> Iterator[tuple[dict[str, str], float]]:
    for owner, counts in owners.items():
        for member, count in sorted(counts.family(prefix).items()):
            yield {owner_label: owner, member_label: member}, count
