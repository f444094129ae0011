"""The whole system, for a test."""

import os
import sys
import sysconfig
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from toolrelay.errors import ToolrelayError
from toolrelay.local.environment import isolated_environment
from toolrelay.local.fleet import Fleet, OrchestratorProcess
from toolrelay.local.process import Process
from toolrelay.local.redis_server import RedisServer
from toolrelay.local.storage import database_in

if TYPE_CHECKING:
    from toolrelay.client import Client

    from .scripted import ScriptedModel


class LocalStack:
    """A real Redis, a SQLite database, orchestrators and workers, all gone when the block ends.

    Args:
        modules: Where the tools are, as for `toolrelay worker`. With none, no worker starts.
        model: Started and stopped with the stack, unless it is running already.
        env: Variables for every process. They inherit no toolrelay, OpenAI or OpenTelemetry
            setting, and read no `.env`.
        redis_config: redis.conf settings, such as `{"maxmemory": "8mb"}`. They are accepted
            even if Redis can then lose data.
    """

    redis: RedisServer

    def __init__(
        self,
        *modules: str | os.PathLike[str],
        model: "ScriptedModel | None" = None,
        workers: int = 1,
        orchestrators: int = 1,
        env: Mapping[str, str] | None = None,
        redis_config: Mapping[str, str | int] | None = None,
    ) -> None:
        self._modules = modules
        self._model = model
        self._worker_count = workers if modules else 0
        self._orchestrator_count = orchestrators
        self._env = dict(env or {})
        self._redis_config = redis_config
        self._one_start = threading.Lock()
        self._clients: dict[str, Client] = {}

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="toolrelay-")))
            self.redis = cleanup.enter_context(RedisServer(directory, self._redis_config))
            env = {**isolated_environment(), **database_in(directory), "PYTHONPATH": _import_path()}
            if self._redis_config:
                env["TOOLRELAY_REDIS_ALLOW_DATA_LOSS"] = "true"
            if self._model is not None:
                if not _is_running(self._model):
                    cleanup.enter_context(self._model)
                urls = dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), self._model.url)
                env |= {**urls, "TOOLRELAY_MODEL": "scripted"}
            self._fleet = cleanup.enter_context(Fleet(self.redis_url, directory, env | self._env))
            with self._fleet.starting():
                for _ in range(self._orchestrator_count):
                    self._fleet.launch_orchestrator()
                for _ in range(self._worker_count):
                    self._fleet.launch_worker([os.fspath(module) for module in self._modules])
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._clients.clear()
        self._cleanup.close()

    @property
    def url(self) -> str:
        """The address of the first orchestrator that is still running."""
        for orchestrator in self.orchestrators:
            if orchestrator.returncode is None:
                return orchestrator.url
        raise ToolrelayError("No orchestrator is running. Call start_orchestrator().")

    @property
    def client(self) -> "Client":
        """A client for `url`, with the stack's TOOLRELAY_API_KEY if it has one."""
        from toolrelay.client import Client

        url = self.url
        if url not in self._clients:
            client = Client(url, api_key=self._env.get("TOOLRELAY_API_KEY", ""))
            self._clients[url] = self._cleanup.enter_context(client)
        return self._clients[url]

    @property
    def redis_url(self) -> str:
        return self.redis.url

    @property
    def workers(self) -> list[Process]:
        """Every worker started so far, in order, those that have ended included."""
        return list(self._fleet.workers)

    @property
    def orchestrators(self) -> list[OrchestratorProcess]:
        """Every orchestrator started so far, in order, those that have ended included."""
        return list(self._fleet.orchestrators)

    def start_worker(
        self,
        *modules: str | os.PathLike[str],
        queues: Sequence[str] | None = None,
        concurrency: int | None = None,
        pool: str | None = None,
        drain_timeout: float | None = None,
        exit_when_idle: float | None = None,
        name: str | None = None,
        build: str | None = None,
        max_tasks_per_child: int | None = None,
        max_memory_per_child: int | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        """Start a worker, by default on the stack's modules, and wait until it is listed."""
        with self._one_start, self._fleet.starting():
            return self._fleet.launch_worker(
                [os.fspath(module) for module in modules or self._modules],
                queues=queues if queues is None or isinstance(queues, str) else ",".join(queues),
                concurrency=concurrency,
                pool=pool,
                drain_timeout=drain_timeout,
                exit_when_idle=exit_when_idle,
                name=name,
                build=build,
                max_tasks_per_child=max_tasks_per_child,
                max_memory_per_child=max_memory_per_child,
                env=env,
            )

    def start_orchestrator(self, *, env: Mapping[str, str] | None = None) -> OrchestratorProcess:
        """Start an orchestrator on a free port, and wait until it is ready."""
        with self._one_start, self._fleet.starting():
            return self._fleet.launch_orchestrator(env=env)


def _is_running(model: "ScriptedModel") -> bool:
    try:
        return bool(model.url)
    except ToolrelayError:
        return False


def _import_path() -> str:
    """What the test runner added to `sys.path`, so that workers can import what the test can."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    folders = (Path(entry).absolute() for entry in sys.path)
    return os.pathsep.join(
        str(folder)
        for folder in folders
        if folder.is_dir() and not any(map(folder.is_relative_to, installed))
    )
