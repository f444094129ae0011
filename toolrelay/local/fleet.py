"""Orchestrators and workers, as real processes around one Redis."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import SecretStr

from toolrelay.config.settings import Settings
from toolrelay.ledger import Ledger
from toolrelay.ledger.upgrades.command import adopt
from toolrelay.records import ToolSpec, WorkerInfo
from toolrelay.redis.errors import Conflict, NotUpgraded

from .ports import HOST, ReservedPort
from .process import Process, wait_until_ready
from .threads import on_loop

T = TypeVar("T")

# With -P, as with the installed command, a user's `email.py` can't shadow the standard library's.
_TOOLRELAY = (sys.executable, "-P", "-m", "toolrelay")


class OrchestratorProcess(Process):
    """A running orchestrator."""

    port: int

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"


class Fleet:
    """Starts processes with `env` as their environment, and kills them all when it is left."""

    def __init__(self, redis_url: str, logs: Path, env: Mapping[str, str]) -> None:
        self.workers: list[Process] = []
        self.orchestrators: list[OrchestratorProcess] = []
        self._redis_url = redis_url
        self._logs = logs
        self._env = {**env, "TOOLRELAY_REDIS_URL": redis_url, "PYTHONUNBUFFERED": "1"}
        self._ports: list[ReservedPort] = []

    def __enter__(self) -> Self:
        self._logs.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
        for port in self._ports:
            port.release()

    @property
    def processes(self) -> list[Process]:
        return [*self.orchestrators, *self.workers]

    def launch_orchestrator(
        self, *, port: int = 0, env: Mapping[str, str] | None = None
    ) -> OrchestratorProcess:
        reserved = ReservedPort(port)
        self._ports.append(reserved)
        name = f"orchestrator-{len(self.orchestrators) + 1}"
        if not self.orchestrators:
            self._env["TOOLRELAY_URL"] = f"http://{HOST}:{reserved.number}"
        process = OrchestratorProcess(
            name,
            [*_TOOLRELAY, "serve", "--host", HOST, "--port", str(reserved.number)],
            log=self._logs / f"{name}.log",
            is_ready=lambda: _is_ready(reserved.number),
            env={**self._env, **(env or {})},
        )
        process.port = reserved.number
        self.orchestrators.append(process)
        return process

    def launch_worker(
        self,
        modules: Sequence[str],
        *,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        **options: str | float | None,
    ) -> Process:
        """`options` are those of `toolrelay worker`; one that is None keeps its default."""
        number = len(self.workers) + 1
        name = name or f"worker-{number}"
        # A worker that was killed stays listed for a lease, and must not pass for its successor.
        predecessor = self.listing(name)
        flags = [f"--{k.replace('_', '-')}={v}" for k, v in options.items() if v is not None]
        process = Process(
            name,
            [*_TOOLRELAY, "worker", *modules, f"--name={name}", *flags],
            log=self._logs / f"worker-{number}.log",
            is_ready=lambda: self.listing(name) not in (None, predecessor),
            env={**self._env, **(env or {})},
        )
        self.workers.append(process)
        return process

    @contextmanager
    def starting(self) -> Iterator[None]:
        """What is launched inside starts side by side. On leaving, all is ready or all is gone."""
        earlier = set(self.processes)
        try:
            yield
            wait_until_ready([process for process in self.processes if process not in earlier])
        except BaseException:
            for process in set(self.processes) - earlier:
                process.kill()
            raise

    def tools(self) -> list[ToolSpec]:
        return list(self._ask(lambda ledger: ledger.catalog.read()).tools.values())

    def listing(self, name: str) -> WorkerInfo | None:
        try:
            workers = self._ask(lambda ledger: ledger.catalog.workers())
        except NotUpgraded:  # The processes that are starting have yet to upgrade it.
            return None
        return next((worker for worker in workers if worker.name == name), None)

    def forget_idle_queues(self) -> None:
        """Retire each queue with no worker and no calls, and with it its last known tools."""

        async def forget(ledger: Ledger) -> None:
            for queue in await ledger.stats.queues():
                with suppress(Conflict):
                    await ledger.catalog.forget(queue.name)

        self._ask(forget)

    def adopt_storage(self) -> None:
        """What `toolrelay migrate` does."""
        names = ("redis_url", "store_url", "database_url")
        urls: dict[str, Any] = {
            name: SecretStr(self._env[f"TOOLRELAY_{name.upper()}"]) for name in names
        }
        on_loop(adopt(Settings.model_construct(**urls), wait=True))

    def _ask(self, question: Callable[[Ledger], Awaitable[T]]) -> T:
        async def ask() -> T:
            settings = Settings.model_construct(redis_url=SecretStr(self._redis_url))
            async with Ledger(settings) as ledger:
                return await question(ledger)

        return on_loop(ask())


def _is_ready(port: int) -> bool:
    try:
        with closing(HTTPConnection(HOST, port, timeout=1)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
