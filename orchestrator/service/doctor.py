"""Checks everything that a run depends on, by using it."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from toolrelay.config.settings import Settings
from toolrelay.errors import ToolrelayError
from toolrelay.ledger import Ledger
from toolrelay.ledger.codec import NewCall, Turn
from toolrelay.ledger.new_run import NewRun
from toolrelay.ledger.transcripts.plan import Plan
from toolrelay.ledger.work import PROBE
from toolrelay.records import (
    BuildInfo,
    BuildState,
    Call,
    CallStatus,
    Check,
    QueueInfo,
    ToolSpec,
    WorkerInfo,
)
from toolrelay.records.ids import new_run_id
from toolrelay.redis.durability import Durability
from toolrelay.stats.models import ModelState
from toolrelay.stats.reader import Damage

from ..providers import Models
from .storage_checks import check_storage
from .waiting import LongPolls

_USUAL_MAX_TOOLS = 128


class Doctor:
    def __init__(
        self, settings: Settings, ledger: Ledger, models: Models, polls: LongPolls
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._models = models
        self._polls = polls

    async def run_checks(self) -> list[Check]:
        """A part that is broken is a finding, never an error."""
        (redis, queues), models = await asyncio.gather(self._check_ledger(), self._check_models())
        mistakes = [
            Check(name="settings", status="warning", detail=w) for w in self._settings.warnings
        ]
        return [*mistakes, *redis, *models, *queues]

    async def _check_ledger(self) -> tuple[list[Check], list[Check]]:
        started = time.monotonic()
        try:
            await self._ledger.ping()
            redis = [Check(name="redis", status="ok", detail=f"Answered in {_since(started)}.")]
            workers = await self._ledger.catalog.workers()
            durability = await self._ledger.durability()
            redis += _durability(durability, workers) + _replicas(durability)
            if any(check.status == "failed" for check in redis):
                return redis, []  # No probe could start.
            redis += _damage(await self._ledger.stats.damaged())
            redis += await check_storage(self._ledger)
            queues = await self._ledger.stats.queues()
            limits = _unlike_limits((await self._ledger.catalog.read()).tools.values())
            builds = await self._ledger.builds.list()
        except ToolrelayError as error:
            return [Check(name="redis", status="failed", detail=str(error))], []
        if not queues:
            detail = "No worker has offered a tool: start one with `toolrelay worker MODULE`."
            return redis, [Check(name="queues", status="failed", detail=detail)]
        probes = await asyncio.gather(*map(self._check_queue, queues))
        problems = [
            Check(name=f"worker {worker.name}", status="failed", detail=problem)
            for worker in workers
            for problem in worker.problems
        ]
        problems += _set_aside(workers, builds)
        return redis, [
            *probes,
            *limits,
            *problems,
            *(_stuck(worker) for worker in workers if worker.stuck),
        ]

    async def _check_models(self) -> list[Check]:
        """With the fleet's own tools, since a server may refuse tools, or only these."""
        tools: list[ToolSpec] = []
        notes: list[Check] = []
        with suppress(ToolrelayError):  # The check of Redis reports it.
            tools = list((await self._ledger.catalog.read()).tools.values())
            notes = [_waits(state) for state in await self._ledger.stats.models() if state.waiting]
        if len(tools) > _USUAL_MAX_TOOLS:
            detail = (
                f"The fleet has {len(tools)} tools, and many servers take at most "
                f"{_USUAL_MAX_TOOLS} in a request: give each run the names or patterns it needs."
            )
            notes.append(Check(name="tools", status="warning", detail=detail))
        names: dict[str, str | None] = {f"model {name}": name for name in self._models.listed}
        checks = (
            self._check_model(title, name, tools)
            for title, name in (names or {"model": self._models.default}).items()
        )
        return [*chain.from_iterable(await asyncio.gather(*checks)), *notes]

    async def _check_model(
        self, title: str, name: str | None, tools: list[ToolSpec]
    ) -> list[Check]:
        started = time.monotonic()
        mended: dict[str, str] = {}
        try:
            for start in range(0, len(tools) if name and tools else 1, _USUAL_MAX_TOOLS):
                mended |= await self._models.check(name, tools[start : start + _USUAL_MAX_TOOLS])
        except ToolrelayError as error:
            # Callers with their own loop need no model.
            status = "failed" if self._models.configured else "warning"
            return [Check(name=title, status=status, detail=str(error))]
        answered = Check(name=title, status="ok", detail=f"Answered in {_since(started)}.")
        return [answered, *(_mended(title, tool, said) for tool, said in mended.items())]

    async def _check_queue(self, queue: QueueInfo) -> Check:
        name = f"queue {queue.name}"
        if not queue.workers:
            # With nothing waiting, it may just be scaled to zero.
            return Check(
                name=name,
                status="failed" if queue.demand else "warning",
                detail=f"It has no worker, and a demand of {queue.demand}: start one with "
                f"`toolrelay worker MODULE --queues {queue.name}`.",
            )
        started = time.monotonic()
        try:
            call = await self._probe(queue.name)
        except ToolrelayError as error:
            return Check(name=name, status="failed", detail=str(error))
        if call.status == CallStatus.SUCCEEDED:
            detail = f"A round trip through {call.attempts[-1].worker} took {_since(started)}."
            return Check(name=name, status="ok", detail=detail)
        return Check(
            name=name,
            status="failed",
            detail=f"A probe was {call.status} after {_since(started)}, with a demand of "
            f"{queue.demand} on a capacity of {queue.capacity}: add workers, or read their logs.",
        )

    async def _probe(self, queue: str) -> Call:
        """Send one call through a queue and back."""
        spec = PROBE.model_copy(update={"queue": queue})
        call = NewCall(tool_call_id="probe", tool=spec.name, arguments="{}", spec=spec)
        run = NewRun(
            id=(run_id := new_run_id()),
            tenant="toolrelay.doctor",
            title=f"Doctor's probe of the queue {queue}",
            plan=Plan(tools=[], given_ids=["probe"]),
            turn=Turn(message={"role": "assistant", "tool_calls": [{"id": "probe"}]}, calls=[call]),
            context={},
            conversation_id=run_id,
            metadata={},
        )
        with self._polls.before_creating(run_id, run.tenant) as poll:
            await self._ledger.runs.create(run)
            return (await poll(spec.queue_timeout + spec.timeout)).calls[0]


def _replicas(found: Durability) -> list[Check]:
    have, wanted = found.replicas, found.wanted_replicas
    if have is None or not wanted:
        return []
    detail = f"Replicas that are keeping up: {have}. Each change waits for {wanted}."
    if have < wanted:
        detail += " No call starts and no run is accepted: bring the others back."
    return [Check(name="replicas", status="failed" if have < wanted else "ok", detail=detail)]


def _durability(found: Durability, workers: list[WorkerInfo]) -> list[Check]:
    warnings = found.warnings + [
        f"The worker {worker.name} waits for {worker.wait_replicas} replicas, so a failover can "
        f"repeat its calls: give it TOOLRELAY_REDIS_WAIT_REPLICAS={found.wanted_replicas} too."
        for worker in workers
        if worker.wait_replicas < found.wanted_replicas
    ]
    if warnings:
        return [Check(name="durability", status="warning", detail=text) for text in warnings]
    if found.hidden:
        detail = f"Redis hides {', '.join(found.hidden)}. The settings that it shows are safe."
    elif found.wanted_replicas:
        detail = "Every change waits for a replica, and nothing is evicted."
    else:
        detail = "Every write is synced, and none is evicted."
    return [Check(name="durability", status="ok", detail=detail)]


def _damage(found: list[Damage]) -> list[Check]:
    newest = {damage.record: damage for damage in reversed(found)}
    return [
        Check(
            name="damaged record",
            status="warning",
            detail=f"{damage.record} was found damaged at {damage.at:%Y-%m-%d %H:%M:%S %Z}: "
            f"{damage.error.rstrip('.')}. Check whether anything else writes to this Redis.",
        )
        for damage in newest.values()
    ]


def _waits(model: ModelState) -> Check:
    why = model.error.message if model.error else "It is at its limits, or has just come back."
    detail = f"Runs that wait for it: {model.waiting:,}. {why}"
    return Check(name=f"waiting for {model.name}", status="warning", detail=detail)


def _mended(model: str, tool: str, said: str) -> Check:
    return Check(
        name=f"tool {tool} on {model}",
        status="warning",
        detail=f"The model's server refuses the tool {tool} as it is written ({said}). It is sent "
        "in a simpler form, and its arguments are still checked against its own schema.",
    )


def _set_aside(workers: list[WorkerInfo], builds: list[BuildInfo]) -> list[Check]:
    ejected = [
        Check(
            name=f"worker {worker.name}",
            status="warning",
            detail=f"It is ejected for {ejection.tool}. {ejection.reason} For its errors, run "
            f"`toolrelay errors --tool {ejection.tool}`. It comes back by itself once mended.",
        )
        for worker in workers
        for ejection in worker.ejections
    ]
    return ejected + [
        Check(
            name=f"build {build.name}",
            status="warning",
            detail=f"It is withdrawn. {build.reason} Stop its workers, or overrule that with "
            f"`toolrelay builds promote {build.name}`.",
        )
        for build in builds
        if build.state == BuildState.WITHDRAWN
    ]


def _unlike_limits(tools: Iterable[ToolSpec]) -> list[Check]:
    users: dict[str, dict[str, str]] = {}
    for tool in tools:
        if tool.limit:
            users.setdefault(tool.limit.name, {}).setdefault(tool.limit.in_words(), tool.name)
    return [
        Check(
            name=f"limit {name}",
            status="warning",
            detail="".join(f"{tool} defines it as {rules}. " for rules, tool in found.items())
            + "The lowest figures hold for all: give these tools the same Limit.",
        )
        for name, found in users.items()
        if len(found) > 1
    ]


def _stuck(worker: WorkerInfo) -> Check:
    return Check(
        name=f"worker {worker.name}",
        status="warning",
        detail=f"Tools that would not stop hold {worker.stuck} of its {worker.concurrency} slots. "
        "Its log names them. Restart it to free the slots now, and give those tools' own network "
        "calls a timeout.",
    )


def _since(started: float) -> str:
    return f"{(time.monotonic() - started) * 1000:,.0f} ms"
