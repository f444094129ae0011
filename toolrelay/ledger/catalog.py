"""The tools that workers offer, and the workers themselves."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, RootModel

from ..jsontext import digest
from ..records import BuildState, Ejection, ToolSpec, WorkerInfo
from ..redis.replies import Script
from ..redis.rows import decode_readable, decode_rows
from ..redis.scripts import Scripts, ms
from .builds.ejections import read_ejections
from .limits import encode_shared_limits
from .offers import Offers
from .snapshot import ServedTool, Snapshot
from .work import PROBE, Load

_DIGESTS_AT_ONCE = 500

_Model = TypeVar("_Model", bound=BaseModel)


class ToolState(NamedTuple):
    paused: bool
    breaker_open: bool
    held: int


class Standing(NamedTuple):
    """What a listed worker learns from its heartbeat."""

    draining: bool
    withdrawn: bool = False
    """Its build is withdrawn, and another has its tools. It should fail its health check."""


class _Listing(WorkerInfo):
    """A worker as it is stored: `tools` is empty, and its offer names them."""

    offer: str


class _QueueOffer(BaseModel):
    at: int
    offer: str


class _Offer(RootModel[dict[str, str]]):
    """From `TOOL@VERSION` to the digest of its definition."""


class _WorkerRow(NamedTuple):
    listing: str
    running: int
    sessions: int


class _Changed(NamedTuple):
    revision: int
    workers: list[str]
    queues: dict[str, str]
    held_back: dict[str, str]


_RENEW_WORKER = Script("renew_worker", Standing | None)
_DRAIN_WORKER = Script("drain_worker", bool)
_REGISTER_WORKER = Script("register_worker", bool)
_READMIT_WORKER = Script("readmit_worker", bool)
_READ_WORKERS = Script("read_workers", list[_WorkerRow])
_READ_CATALOG_REVISION = Script("read_catalog_revision", int)
_READ_CATALOG = Script("read_catalog", _Changed | None)
_READ_TOOL_STATES = Script("read_tool_states", list[ToolState])
_READ_LIMIT_PAUSES = Script("read_limit_pauses", list[int | None])
_READ_BY_DIGEST = Script("read_by_digest", list[str | None])


class Catalog:
    def __init__(self, scripts: Scripts) -> None:
        self._scripts = scripts
        self._cached = Snapshot.of(0, ())
        self._fetching = asyncio.Lock()
        self._offers: dict[str, _Offer] = {}
        self._definitions: dict[str, ToolSpec] = {}

    async def publish(self, specs: Sequence[ToolSpec]) -> None:
        """Say what these tools' queues offer while they have no worker."""
        offers = Offers()
        queues = _by_queue(offers, specs, ())
        await self._scripts.run("publish_tools", queues=queues, **offers.texts)

    async def forget(self, queue: str) -> None:
        """Retire a queue that has no worker and no calls, and with it its last known tools."""
        await self._scripts.run("forget_queue", queue=queue)

    async def register(
        self, worker: WorkerInfo, specs: Sequence[ToolSpec], *, capacity: int, take_up: float
    ) -> bool:
        """List a worker for one lease. `specs` are its tools on the queues that it serves.

        A call that it has not taken up after `take_up` seconds is placed again. The answer is
        that of `Standing.withdrawn`.
        """
        offers = Offers()
        fields = {**dict(worker), "tools": [], "wait_replicas": self._scripts.wanted_replicas}
        listing = _Listing(**fields, offer=offers.add(specs))
        queues, served = _by_queue(offers, specs, worker.queues), sorted(worker.queues)
        return await self._scripts.run_until_available(
            _REGISTER_WORKER,
            name=worker.name,
            worker=listing.model_dump_json(),
            queues=queues,
            **offers.texts,
            pool=digest(listing.offer, served, worker.build),
            build=worker.build,
            served=served,
            tools=[f"{spec.name}@{spec.version}" for spec in (*specs, PROBE)],
            limits=encode_shared_limits(specs) or None,
            started_at=worker.started_at.isoformat(),
            draining=worker.state == "draining",
            capacity=capacity,
            take_up=ms(take_up),
        )

    async def heartbeat(self, name: str, load: Load) -> Standing | None:
        """List a worker for one more lease. None if it had been dropped: register again."""
        waits = self._scripts.wanted_replicas
        return await self._scripts.run_until_available(
            _RENEW_WORKER, name=name, **load._asdict(), waits=waits
        )

    async def drain(self, name: str, *, by: str, tenant: str) -> bool:
        """Have a worker drain and exit. False if there is no such worker."""
        return await self._scripts.run(_DRAIN_WORKER, name=name, by=by, tenant=tenant)

    async def begin_drain(self, worker: WorkerInfo, *, if_idle: bool = False) -> bool:
        """A worker asks for no more calls. With `if_idle`, false if one has just been given it."""
        started_at = worker.started_at.isoformat()
        return await self._scripts.run_until_available(
            _DRAIN_WORKER, name=worker.name, started_at=started_at, if_idle=if_idle
        )

    async def readmit(self, name: str, *, by: str, tenant: str) -> bool:
        """End a worker's ejections. False if it had none, or there is no such worker."""
        return await self._scripts.run(_READMIT_WORKER, name=name, by=by, tenant=tenant)

    async def ejections(self) -> dict[str, list[Ejection]]:
        """By the worker's name."""
        return await read_ejections(self._scripts)

    async def deregister(self, name: str, started_at: datetime | None = None) -> None:
        await self._scripts.run(
            "deregister_worker", name=name, started_at=started_at and started_at.isoformat()
        )

    async def workers(self) -> list[WorkerInfo]:
        listings = decode_rows(_decode_worker, await self._scripts.run(_READ_WORKERS))
        digests = {listing.offer for listing in listings}
        offers = await _fetch(self._scripts, "offers", _Offer, digests, self._offers)
        names = {key: [tool.rpartition("@")[0] for tool in offers[key].root] for key in offers}
        ejections = await self.ejections()
        workers = [
            WorkerInfo(**{**dict(listing), "tools": names.get(listing.offer, [])})
            for listing in sorted(listings, key=lambda listing: listing.name)
        ]
        for worker in workers:
            worker.ejections = ejections.get(worker.name, [])
            worker.ejected = [ejection.tool for ejection in worker.ejections]
        return workers

    async def read(self) -> Snapshot:
        """The catalog as it is now. Where nothing has changed, that costs one small command."""
        if await self._scripts.run(_READ_CATALOG_REVISION) != self._cached.revision:
            await self._refresh()
        return self._cached

    async def as_of(self, revision: int) -> Snapshot:
        """The catalog at this revision or later, waiting out an outage."""
        if revision != self._cached.revision:
            await self._scripts.retry_until_available(self._refresh)
        return self._cached

    async def _refresh(self) -> None:
        # One task fetches what has changed, and those that waited then find nothing new.
        async with self._fetching:
            if reply := await self._scripts.run(_READ_CATALOG, known=self._cached.revision):
                await self._rebuild(*reply)

    async def _rebuild(
        self, revision: int, workers: list[str], queues: dict[str, str], held_back: dict[str, str]
    ) -> None:
        """Where two give one name, a live worker wins over a memory, and a newer over an older.

        A withdrawn build's workers count as the oldest.
        """
        scripts = self._scripts
        live = [w for w in decode_readable(_Listing, workers) if w.state != "draining"]
        states = {worker.name: held_back.get(worker.build or "") for worker in live}
        live.sort(key=lambda w: (states[w.name] != BuildState.WITHDRAWN, w.started_at))
        served = {queue for worker in live for queue in worker.queues}
        unserved = [entry for queue, entry in queues.items() if queue not in served]
        remembered = sorted(decode_readable(_QueueOffer, unserved), key=lambda entry: entry.at)
        oldest_first = [entry.offer for entry in remembered] + [worker.offer for worker in live]

        self._offers = await _fetch(scripts, "offers", _Offer, oldest_first, self._offers)
        wanted = (key for offer in self._offers.values() for key in offer.root.values())
        self._definitions = await _fetch(
            scripts, "definitions", ToolSpec, wanted, self._definitions
        )

        workers_with, slots_with = Counter[str](), Counter[tuple[str, str | None]]()
        for worker in live:
            workers_with[worker.offer] += 1
            slots_with[worker.offer, states[worker.name]] += worker.concurrency
        self._cached = Snapshot.of(
            revision,
            (
                ServedTool(
                    spec,
                    workers_with[offer],
                    slots_with[offer, None],
                    slots_with[offer, BuildState.TRIAL],
                )
                for offer in dict.fromkeys(reversed(oldest_first))
                if offer in self._offers
                for key in self._offers[offer].root.values()
                if (spec := self._definitions.get(key))
            ),
        )

    async def states(self, tools: Sequence[str]) -> dict[str, ToolState]:
        rows = await self._scripts.run(_READ_TOOL_STATES, tools=list(tools))
        return dict(zip(tools, rows, strict=True))

    async def limit_pauses(self, names: Sequence[str]) -> dict[str, datetime | None]:
        """For each of these shared limits, when its pause ends."""
        ends = await self._scripts.run(_READ_LIMIT_PAUSES, names=list(names)) if names else []
        return {
            name: None if end is None else datetime.fromtimestamp(end / 1000, UTC)
            for name, end in zip(names, ends, strict=True)
        }

    async def set_paused(
        self,
        tool: str,
        *,
        paused: bool,
        limit: str | None = None,
        by: str | None = None,
        tenant: str = "default",
    ) -> None:
        """Resuming a tool also ends any pause of its shared `limit`."""
        await self._scripts.run(
            "pause_tool", tool=tool, paused=paused, limit=limit, by=by, tenant=tenant
        )


def _decode_worker(row: _WorkerRow) -> _Listing:
    counts = {"running": row.running, "sessions": row.sessions}
    return _Listing.model_validate_json(row.listing).model_copy(update=counts)


def _by_queue(offers: Offers, specs: Sequence[ToolSpec], queues: Sequence[str]) -> dict[str, str]:
    return {
        queue: offers.add([spec for spec in specs if spec.queue == queue])
        for queue in {*queues, *(spec.queue for spec in specs)}
    }


async def _fetch(
    scripts: Scripts,
    kind: str,
    model: type[_Model],
    digests: Iterable[str],
    known: dict[str, _Model],
) -> dict[str, _Model]:
    """These records, of which only the unknown ones are read. One that is gone is left out."""
    wanted = set(digests)
    found = {key: known[key] for key in wanted & known.keys()}
    missing = list(wanted - found.keys())
    while missing:
        texts = await scripts.run(_READ_BY_DIGEST, kind=kind, digests=missing[:_DIGESTS_AT_ONCE])
        for key, text in zip(missing, texts, strict=False):
            found.update((key, record) for record in decode_readable(model, [text] if text else []))
        del missing[: len(texts)]
    return found
