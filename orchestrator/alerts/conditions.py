"""Every alert's condition. Each is a pure function on the figures, and is defined only here.

Prometheus's rules repeat what these have found, from the metric `toolrelay_alert`.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Literal, NamedTuple
from urllib.parse import quote

from toolrelay.display import percentage
from toolrelay.records import FAILURES, CallStatus
from toolrelay.stats.alerts import alert_key
from toolrelay.stats.causes import find_suspects
from toolrelay.stats.rates import Rate

from .figures import WINDOWS, Figures, ToolFigures
from .wording import duration

TOOL_FAILING = "ToolrelayToolFailing"
WORKER_EJECTED = "ToolrelayWorkerEjected"
NEW_ERROR = "ToolrelayNewError"
_JUMPS = {
    CallStatus.TOOL_ERROR: "ToolrelayToolErrorsUp",
    CallStatus.INVALID: "ToolrelayInvalidCallsUp",
}

_MIN_FAILURES = 3
"""Without a minimum, one failure of a tool that is seldom called would be a rate of 100%."""
_BEYOND_CHANCE = 7
"""This and the next are on the scale of `Rate.surprise`."""
_CLEAR_JUMP = 10
"""Higher, since every tool is tested for a jump all day long, in several windows."""
_MIN_RISE = 0.1
_ENOUGH_CALLS = 20
_CAUSE_SECONDS = 10
"""Time for calls to reach every worker and the archive, so that the alert can say where."""
_DOCTOR = "toolrelay doctor says why."


@dataclass(frozen=True, slots=True)
class Finding:
    text: str
    labels: Mapping[str, str] = field(default_factory=dict)
    value: float = 1
    page: str = "/"
    seconds: float | None = None
    """For how long it must hold before it fires, if that differs from its condition's time."""
    baseline: float | None = None
    explain: Collection[str] = ()
    """Statuses. When it fires, its text says where its tool's calls with those are concentrated."""


Findings = Iterator[Finding]


class Condition(NamedTuple):
    name: str
    severity: Literal["warning", "critical"]
    seconds: float
    """For how long it must hold before it fires."""
    find: Callable[[Figures], Findings]


def _tool_page(tool: str) -> str:
    return f"/tools/{quote(tool, safe='')}"


def _tool_failing(figures: Figures) -> Findings:
    for tool in figures.tools:
        limit = tool.alert_failure_rate
        minute, longer = Rate.of(tool.by_status[60]), Rate.of(tool.by_status[300])
        known = figures.open.get(alert_key(TOOL_FAILING, {"tool": tool.name}))
        # A firing alert goes on down to half the limit, so a rate near the limit does not flap.
        floor = limit / 2 if known and known.fired_at else limit
        over = [r for r in (longer, minute) if r.share >= floor and r.bad >= _MIN_FAILURES]
        has_recovered = (
            minute.share < floor and longer.without(minute).excess_over(minute) >= _BEYOND_CHANCE
        )
        if not over or has_recovered:
            continue
        seconds = None
        if minute.total and minute.share < limit:
            seconds = math.inf  # It may be over, so it does not start now.
        elif any(r.surprise(limit) >= _BEYOND_CHANCE or r.bad == r.total >= 10 for r in over):
            seconds = _CAUSE_SECONDS
        yield Finding(
            f"{tool.name} fails {percentage(over[0].share)} of calls.",
            {"tool": tool.name},
            over[0].share,
            _tool_page(tool.name),
            seconds,
            explain=FAILURES,
        )


def _jump(status: CallStatus, figures: Figures) -> Findings:
    for tool in figures.tools:
        rates = {window: Rate.of(tool.by_status[window], [status]) for window in WINDOWS}
        current = rates[60] if rates[60].total >= _ENOUGH_CALLS else rates[300]
        known = figures.open.get(alert_key(_JUMPS[status], {"tool": tool.name}))
        # The rate from before the jump is kept for a day. A new baseline would include the jump.
        if known and figures.now - known.since < timedelta(days=1):
            baseline = known.baseline
        else:
            baseline = _rate_before_jump(tool, status, rates)
        if baseline is not None and current.share >= baseline + _MIN_RISE / 2:
            yield Finding(
                f"{percentage(current.share)} of {tool.name}'s calls end as {status}, up from "
                f"{percentage(baseline)}.",
                {"tool": tool.name},
                current.share,
                _tool_page(tool.name),
                baseline=baseline,
                explain=[status],
            )


def _rate_before_jump(tool: ToolFigures, status: str, rates: Mapping[int, Rate]) -> float | None:
    """The last 15 minutes are compared with their end, and one build with the others."""
    pairs = [(rates[window], rates[WINDOWS[-1]].without(rates[window])) for window in WINDOWS[:-1]]
    builds = tool.tool_errors_by_build if status == CallStatus.TOOL_ERROR else ()
    if found := find_suspects({"build": builds}):
        higher, lower = (Rate.sum(p.rate for p in side) for side in (found.parts, found.others))
        pairs.append((higher, lower))
    jumps = (
        before.share
        for after, before in pairs
        if after.excess_over(before) >= _CLEAR_JUMP
        and after.share >= before.share + min(max(_MIN_RISE, before.share), 3 * _MIN_RISE)
    )
    return min(jumps, default=None)


def _new_error(figures: Figures) -> Findings:
    """One alert for each tool and type, however many groups its messages make."""
    errors = figures.storage.new_errors
    if errors is None:  # Nothing is known, so nothing changes.
        for alert in figures.open.values():
            if alert.name == NEW_ERROR:
                yield Finding(alert.text, alert.labels, page=alert.page)
    for error in errors or ():
        if error.tool not in figures.muted:
            builds = {worker.build for worker in figures.workers if error.tool in worker.tools}
            has_peers = error.build in builds and len(builds) > 1
            where = f", so far only on build {error.build}" if error.build and has_peers else ""
            yield Finding(
                f"{error.tool} has a new error: {error.type}{where}.",
                {"tool": error.tool, "error_type": error.type},
                page=f"/errors/{error.group_id}",
            )


def _worker_ejected(figures: Figures) -> Findings:
    withdrawn = {build.name for build in figures.builds if build.state == "withdrawn"}
    for worker in figures.workers:
        known = figures.open.get(alert_key(WORKER_EJECTED, {"worker": worker.name}))
        # A bad build has one alert, and not one more for each of its workers.
        if worker.ejections and (worker.build not in withdrawn or (known and known.fired_at)):
            first = min(worker.ejections, key=lambda ejection: ejection.since)
            tools = ", ".join(worker.ejected[:3]) + (" and more" if worker.ejected[3:] else "")
            text = f"The worker {worker.name} is ejected for {tools}. {first.reason}"
            yield Finding(text, {"worker": worker.name}, len(worker.ejected), "/workers")


def _build_withdrawn(figures: Figures) -> Findings:
    for build in figures.builds:
        if build.state == "withdrawn":
            text = f"The build {build.name} is withdrawn. {build.reason or ''}"
            yield Finding(text, {"build": build.name}, page="/workers#builds")


def _backlog_old(figures: Figures) -> Findings:
    for queue in figures.queues:
        if queue.workers and queue.oldest_seconds > 120:
            yield Finding(
                f"A call has waited {duration(queue.oldest_seconds)} on the queue {queue.name}, "
                f"which has a demand of {queue.demand:,} and a capacity of {queue.capacity:,}. "
                "Add workers, or find the tool that has slowed down.",
                {"queue": queue.name},
                queue.oldest_seconds,
                "/#queues",
            )


def _queue_has_no_worker(figures: Figures) -> Findings:
    for queue in figures.queues:
        if queue.demand and not queue.workers:
            yield Finding(
                f"The queue {queue.name} has a demand of {queue.demand:,} and no worker. Start "
                "one, or its calls will expire.",
                {"queue": queue.name},
                queue.demand,
                "/#queues",
            )


def _slots_stuck(figures: Figures) -> Findings:
    for queue in figures.queues:
        if queue.stuck:
            where = [w.name for w in figures.workers if w.stuck and queue.name in w.queues]
            yield Finding(
                f"Tools that would not stop hold {queue.stuck:,} of the slots of the queue "
                f"{queue.name}, on {', '.join(where[:3])}{' and more' if where[3:] else ''}.",
                {"queue": queue.name},
                queue.stuck,
                "/#queues",
            )


def _calls_in_doubt(figures: Figures) -> Findings:
    if count := figures.in_doubt:
        text = f"Calls that may or may not have taken effect: {count:,}. Check and resolve each."
        yield Finding(text, value=count, page="/inbox#doubts")


def _model_down(figures: Figures) -> Findings:
    for model in figures.models:
        if model.down:
            why = f", with {model.error.type}" if model.error else ""
            text = f"The model {model.name} is down{why}. Runs that wait for it: {model.waiting:,}."
            yield Finding(text, {"model": model.name}, model.waiting)


def _records_damaged(figures: Figures) -> Findings:
    if figures.damaged_at and figures.now - figures.damaged_at < timedelta(minutes=30):
        text = "A damaged record was found in Redis. Check whether anything else writes to it."
        yield Finding(text, page="/#damage")


def _storage_down(figures: Figures) -> Findings:
    for kind, up in figures.storage.up.items():
        if not up:
            yield Finding(f"The {kind} is down, or takes no writes. {_DOCTOR}", {"kind": kind})


def _archive_behind(figures: Figures) -> Findings:
    if (lag := figures.archive_lag_seconds) > 120:
        text = f"Ended runs are piling up in Redis, the oldest for {duration(lag)}. {_DOCTOR}"
        yield Finding(text, value=lag)


def _too_few_replicas(figures: Figures) -> Findings:
    found = figures.storage.durability
    if found.replicas is not None and found.replicas < found.wanted_replicas:
        yield Finding(
            f"Redis has too few replicas, so no call starts. Each change waits for "
            f"{found.wanted_replicas}, and those that are keeping up are {found.replicas}.",
            value=found.replicas,
        )


def _replica_missing(figures: Figures) -> Findings:
    have = figures.storage.durability.replicas
    had = max(map(int, figures.replicas_seen), default=0)
    if have is not None and have < had:
        yield Finding(f"Redis has lost a replica: it had {had}, and has {have}.", value=have)


def _redis_unsafe(figures: Figures) -> Findings:
    if flaws := figures.storage.durability.flaws:
        text = f"A side effect could be repeated. {flaws[0]}"
        yield Finding(text, value=len(flaws))


CONDITIONS = (
    # An outage can set a worker or a build aside for a moment, until the others fail too.
    Condition("ToolrelayBuildWithdrawn", "critical", 5, _build_withdrawn),
    Condition(WORKER_EJECTED, "warning", 5, _worker_ejected),
    Condition("ToolrelayQueueHasNoWorker", "critical", 180, _queue_has_no_worker),
    Condition("ToolrelayBacklogOld", "warning", 300, _backlog_old),
    # A thread that ends just after its timeout is no cause for alarm.
    Condition("ToolrelaySlotsStuck", "warning", 30, _slots_stuck),
    Condition("ToolrelayCallsInDoubt", "warning", 60, _calls_in_doubt),
    Condition("ToolrelayModelDown", "critical", 60, _model_down),
    Condition("ToolrelayRecordsDamaged", "warning", 0, _records_damaged),
    Condition("ToolrelayStorageDown", "critical", 60, _storage_down),
    Condition("ToolrelayArchiveBehind", "warning", 120, _archive_behind),
    Condition("ToolrelayTooFewReplicas", "critical", 30, _too_few_replicas),
    Condition("ToolrelayReplicaMissing", "warning", 300, _replica_missing),
    Condition("ToolrelayRedisUnsafe", "warning", 300, _redis_unsafe),
    Condition(TOOL_FAILING, "warning", 300, _tool_failing),
    *(Condition(name, "warning", _CAUSE_SECONDS, partial(_jump, s)) for s, name in _JUMPS.items()),
    Condition(NEW_ERROR, "warning", 0, _new_error),
)
"""In a flood of alerts, those that come first here start first."""
