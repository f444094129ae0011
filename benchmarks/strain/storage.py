"""The archive on PostgreSQL, and the store in a folder or at BENCH_STORE_URL."""

import asyncio
import hashlib
import json
import os
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psycopg
from redis import Redis

from toolrelay import AsyncClient

from ..fleet import Fleet
from ..http_api import http_api
from ..load import Load, drive, each
from ..results import Figure
from ..scale.rig import gauge, until_archived
from ..systems.servers import postgresql
from ..usage import rss_mb
from ..workload import BenchmarkError, Plan
from .rig import TOOLS, Trial, probing, start_call

_LOAD_SECONDS = 600
_LANES = 64


class Production(NamedTuple):
    url: str
    database_url: str
    redis: Redis
    folder: Path
    pids: dict[str, int]


@contextmanager
def production(trial: Trial, **env: str) -> Iterator[Production]:
    with postgresql("", {}) as database, TemporaryDirectory() as folder:
        env["TOOLRELAY_DATABASE_URL"] = database.addresses[0]
        env["TOOLRELAY_STORE_URL"] = os.getenv("BENCH_STORE_URL") or Path(folder, "store").as_uri()
        with Fleet(trial.python, **env) as fleet, Redis.from_url(fleet.redis.url) as redis:
            orchestrator = fleet.orchestrator(trial.model.url)
            worker = fleet.worker(TOOLS, f"{__package__}.file_tools")
            pids = {"orchestrator": orchestrator.child.pid, "worker": worker.pid}
            yield Production(orchestrator.url, database.addresses[0], redis, Path(folder), pids)


@asynccontextmanager
async def _peaks(
    read: Callable[[], Awaitable[dict[str, float]]], pause: float
) -> AsyncIterator[dict[str, float]]:
    peaks: dict[str, float] = {}

    async def sample() -> None:
        peaks.update(
            {name: max(value, peaks.get(name, 0)) for name, value in (await read()).items()}
        )

    async with probing(sample, pause):
        yield peaks


@asynccontextmanager
async def _growth(trial: Trial, pids: dict[str, int], at_most: float | None) -> AsyncIterator[None]:
    before = {name: rss_mb(pid) for name, pid in pids.items()}

    async def read() -> dict[str, float]:
        return {name: rss_mb(pid) - before[name] for name, pid in pids.items()}

    async with _peaks(read, 0.02) as peaks:
        yield
    for name, peak in peaks.items():
        trial.section.add(Figure.of(f"RSS growth of the {name}", peak, "MB", at_most=at_most))


async def archive_load(trial: Trial) -> None:
    add, seconds = trial.section.add, _LOAD_SECONDS * trial.size
    made: dict[str, Plan] = {}
    with production(trial) as stack:
        async with http_api(stack.url) as api:

            async def one_run() -> None:
                run = await api.start((plan := Plan()).question, wait=True)
                plan.check(run["output"])
                made[run["id"]] = plan

            async def read() -> dict[str, float]:
                memory: Any = stack.redis.info("memory")
                return {
                    "mb": memory["used_memory"] / 1e6,
                    "lag": await gauge(api, "archive_lag_seconds"),
                }

            async def is_whole(run_id: str) -> bool:
                run = await api.request("GET", f"/v1/runs/{run_id}")
                made[run_id].check(run["output"])
                return len(run["calls"]) == made[run_id].calls

            async with _peaks(read, 1) as peaks:
                await drive(one_run, Load(_LANES, seconds))
            await until_archived(api)
            left = (await read())["mb"]
            whole = sum(await each(is_whole, made))
    add(Figure.of(f"Calls/s for {seconds:g} s", len(made) * Plan().calls / seconds, "calls/s"))
    add(Figure.of("Redis's memory, at its peak", peaks["mb"], "MB", at_most=100))
    add(Figure.of("Redis's memory afterwards, with each run's idempotency key", left, "MB"))
    add(Figure.of("The most that the archive was behind", peaks["lag"], "s", at_most=30))
    add(Figure.of(f"Runs read whole afterwards, of {len(made):,}", whole, at_least=len(made)))


_PAGES = (
    *("/v1/runs", "/v1/runs?status=failed", "/v1/runs?customer=c7", "/v1/runs?conversation_id=t7"),
    *("/v1/runs?until={middle}", "/v1/calls", "/v1/calls?tool=title", "/v1/calls?failed=true"),
    *(
        "/v1/calls?status=invalid",
        "/v1/calls?error_type=invalid_arguments",
        "/v1/calls?customer=c7",
    ),
    *(
        "/v1/calls?tool_call_id=call",
        "/v1/calls?since={middle}",
        "/v1/calls?tool=title&customer=c7",
    ),
    *("/", "/?window=7776000", "/runs", "/calls", "/inbox", "/tools/mirror", "/runs/{run}"),
)
# Each copy gets an id of its own, and a position one second earlier than the copy before.
_NEW_ID = "substr({0}, 1, 16) || lpad(to_hex(n), 8, '0') || substr({0}, 25)"
_NEW_RECORD = (
    "replace(replace(record, {0}, " + _NEW_ID + "), position::text, (position - n * 1000000)::text)"
)


def _multiply(database_url: str, first: int, last: int) -> None:
    """Copy the runs that were really made, in SQL. Making a million calls takes 20 minutes."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        for table, run in (("runs", "id"), ("calls", "run_id"), ("pieces", "run_id")):
            real = f"real_{table}"
            connection.execute(
                f"CREATE TABLE IF NOT EXISTS {real} AS TABLE toolrelay_{table}".encode()
            )
            names = [
                c.name
                for c in connection.execute(f"TABLE {real} LIMIT 0".encode()).description or ()
            ]
            changed = {name: _NEW_ID.format(name) for name in ("id", "run_id")}
            if table != "pieces":
                changed |= {"position": "position - n * 1000000", "record": _NEW_RECORD.format(run)}
            columns = ", ".join(changed.get(name, name) for name in names)
            numbers = f"generate_series({first}::bigint, {last}) n"
            connection.execute(
                f"INSERT INTO toolrelay_{table} SELECT {columns} FROM {numbers}, {real}".encode()
            )
        connection.execute("VACUUM ANALYZE")


async def million_calls(trial: Trial) -> None:
    copies = trial.sized(1000)
    with production(trial) as stack:
        async with http_api(stack.url) as api:
            for n in range(80):
                owner = {"customer": f"c{n % 10}", "conversation_id": f"t{n}"}
                run = await api.start(Plan().question, wait=True, **owner)
                if n < 40:
                    await api.ended(
                        await start_call(api, "title", {"title": n % 4 or "a"}, **owner)
                    )
            await until_archived(api)

            async def median_ms(page: str) -> float:
                path = page.format(
                    run=run["id"], middle=time.strftime("%FT%T", time.gmtime(began - 50))
                )
                times = []
                for _ in range(15):
                    start = time.perf_counter()
                    async with api.session.get(path, raise_for_status=True) as response:
                        await response.read()
                    times.append(1000 * (time.perf_counter() - start))
                return statistics.median(times)

            began, sizes = time.time(), []
            for first, last in ((1, copies // 10 - 1), (copies // 10, copies - 1)):
                await asyncio.to_thread(_multiply, stack.database_url, first, last)
                sizes.append({page: await median_ms(page) for page in _PAGES})
    few, many = sizes
    worst = max(_PAGES, key=lambda page: many[page] / few[page])
    print(*(f"{page:45} {few[page]:6.1f} {many[page]:6.1f} ms" for page in _PAGES), sep="\n")
    add, name = trial.section.add, f"{len(_PAGES)} lists and pages at {1000 * copies:,} calls"
    add(Figure.of(f"The slowest of {name}", max(many.values()), "ms"))
    add(
        Figure.of(
            "The most that one grew from a tenth of that", many[worst] / few[worst], "x", at_most=2
        )
    )


async def large_file(trial: Trial) -> None:
    megabytes = trial.sized(500)
    with production(trial) as stack:
        with (source := stack.folder / "scan.bin").open("wb") as file:
            file.writelines(os.urandom(10**6) for _ in range(megabytes))
        async with AsyncClient(stack.url, api_key="") as client:

            async def through_two_tools(content: Path | bytes) -> Path:
                file = await client.upload_file(content)
                for _ in range(2):
                    function = {"name": "invert", "arguments": json.dumps({"file": file.id})}
                    calls = [{"id": "call", "type": "function", "function": function}]
                    run = await client.call_tools(calls, tools=["invert"], files=[file])
                    (file,) = run.calls[0].files
                return await client.download_file(file.id, to=stack.folder)

            await through_two_tools(b"warm up")
            began = time.perf_counter()
            async with _growth(trial, stack.pids | {"client": os.getpid()}, at_most=100):
                result = await through_two_tools(source)
            took = time.perf_counter() - began
        with source.open("rb") as one, result.open("rb") as other:
            if (
                hashlib.file_digest(one, "md5").digest()
                != hashlib.file_digest(other, "md5").digest()
            ):
                raise BenchmarkError("The file came back changed.")
    trial.section.add(Figure.of(f"{megabytes} MB up, through two tools and down", took, "s"))


async def large_run(trial: Trial) -> None:
    count = trial.sized(512)
    function = {"name": "download", "arguments": '{"at": 0}'}
    calls = [{"id": f"c{n}", "type": "function", "function": function} for n in range(count)]
    with production(trial, TOOLRELAY_MAX_CALLS_PER_TURN="1024") as stack:
        stack.redis.config_set("slowlog-log-slower-than", 1000)
        stack.redis.config_set("slowlog-max-len", 100_000)
        async with http_api(stack.url) as api:

            async def read() -> None:
                async with api.session.get(f"/v1/runs/{run['id']}?wait=300") as response:
                    size = sum([len(chunk) async for chunk in response.content.iter_any()])
                if size < count * 10**6:
                    raise BenchmarkError(f"The run was only {size:,} bytes long.")

            async with _growth(trial, {"orchestrator": stack.pids["orchestrator"]}, at_most=None):
                body = {"tools": ["download"], "tool_calls": calls}
                run = await api.request("POST", "/v1/tool-calls", json=body)
                await read()
                await until_archived(api)
                await read()
        slow: Any = stack.redis.slowlog_get(100_000)
        memory: Any = stack.redis.info("memory")
    longest = max((entry["duration"] for entry in slow), default=1000) / 1000
    trial.section.add(Figure.of("Redis's longest command", longest, "ms", at_most=50))
    trial.section.add(
        Figure.of("Redis's memory, at its peak", memory["used_memory_peak"] / 1e6, "MB")
    )
