"""Two orchestrators and three workers, each behind its own proxy and replaced when it is ended."""

import asyncio
import re
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass

from tests.released.deployment import Deployment
from tests.released.releases import TODAY, Installation
from tests.servers import S3, PostgreSQL
from toolrelay.testing import Process, RedisServer

from . import tools
from .proxy import Proxy

LEASE = 2.0
APIS = ("chat", "responses", "anthropic")
"""Each is also the name of a model. Format 1 asks them all over Chat Completions."""

_ROLES = ("orchestrator", "orchestrator", "async", "async", "prefork")
_PREFORK_OPTIONS = ["--concurrency=4", "--pool=prefork", "--queues=default"]
_INTERNAL_ERROR = re.compile(rb'"exception"|Traceback \(most recent|cmp_[0-9a-f]')


@dataclass(eq=False)
class Member:
    role: str
    """`orchestrator`, or a worker's pool."""
    name: str
    installation: Installation
    process: Process
    proxy: Proxy | None
    store_proxy: Proxy | None
    afflicted: bool = False
    retired: bool = False
    log_bytes_read: int = 0


class Cluster:
    """Each process's log is left in `folder`. With a `ReplicatedRedis`, Redis has no proxies."""

    def __init__(
        self, folder, model, journal, *, drain_timeout, slots=8, env=None, storage=False, redis=None
    ):
        self.database, self.store = (PostgreSQL(), S3()) if storage else (None, None)
        self.members = []
        """Those that have been retired too."""
        self.redis = redis or RedisServer(folder / "redis")
        self.redis_up = asyncio.Lock()
        """Held through an outage, and while a process starts, so that the two never overlap."""
        self._model = model
        self._models_file = folder / "models.toml"
        self._models_file.write_text("".join(f'[models.{api}]\napi = "{api}"\n' for api in APIS))
        self._drain_timeout = drain_timeout
        self._worker_options = {"async": [f"--concurrency={slots}"], "prefork": _PREFORK_OPTIONS}
        settings = {
            "TOOLRELAY_LEASE_SECONDS": str(LEASE),
            "TOOLRELAY_LOG_FORMAT": "json",
            "CHAOS_JOURNAL": str(journal.path),
        }
        self._deployment = Deployment(folder, settings | (env or {}))
        self._cleanup = AsyncExitStack()

    async def __aenter__(self):
        self._cleanup.enter_context(self.redis)
        if self.database:
            self.database_url = self._cleanup.enter_context(self.database).new_database()
            self._cleanup.enter_context(self.store)
        return self

    async def __aexit__(self, *_):
        self._deployment.close()
        await self._cleanup.aclose()

    @property
    def has_run_format_1(self):
        return any(member.installation.ledger_format == 1 for member in self.members)

    async def start(self, installation=TODAY):
        for role in _ROLES:
            await self.add(role, installation)

    def live(self, *roles):
        return [m for m in self.members if not m.retired and (not roles or m.role in roles)]

    async def replace(self, member):
        member.process.kill()
        await self.add(member.role)
        member.retired = True  # Not sooner: callers go on trying an address that has just died.

    def crashes(self):
        """Exits that nobody asked for, and the internal errors logged since the last look."""
        for member in self.members:
            if not member.retired and member.process.returncode is not None:
                yield f"{member.name} exited by itself, with {member.process.returncode}"
            with member.process.log_path.open("rb") as log:
                log.seek(member.log_bytes_read)
                for line in filter(_INTERNAL_ERROR.search, log):
                    yield f"{member.name} logged {line.decode(errors='replace').rstrip()}"
                member.log_bytes_read = log.tell()

    async def add(self, role, installation=TODAY, *, wait=True):
        async with self.redis_up:
            name = f"{role}-{len(self.members) + 1}"
            if isinstance(self.redis, RedisServer):
                proxy = Proxy(self.redis.port)
                env = {"TOOLRELAY_REDIS_URL": await proxy.open()}
                self._cleanup.push_async_callback(proxy.close)
            else:
                proxy, env = None, {"TOOLRELAY_REDIS_URL": self.redis.fleet_url}
            store_proxy = self.store and Proxy(self.store.port)
            if store_proxy:
                await store_proxy.open()
                self._cleanup.push_async_callback(store_proxy.close)
                env["TOOLRELAY_STORE_URL"] = self.store.new_store("chaos", store_proxy.port)
                env["TOOLRELAY_DATABASE_URL"] = f"{self.database_url}?application_name={name}"
            if role == "orchestrator":
                server = self._cleanup.enter_context(self._model.server_for(name))
                env |= {"OPENAI_BASE_URL": server.url, "ANTHROPIC_BASE_URL": server.url}
                if installation.ledger_format > 1:
                    env["TOOLRELAY_MODELS_FILE"] = str(self._models_file)
                start, arguments = self._deployment.orchestrator, []
            else:
                env |= {"CHAOS_WORKER": name}
                drain = f"--drain-timeout={self._drain_timeout}"
                start = self._deployment.worker
                arguments = [tools.__file__, drain, *self._worker_options[role]]
            with nullcontext() if wait else self._deployment.not_waiting():
                process = await asyncio.to_thread(start, installation, name, *arguments, env=env)
            self.members.append(Member(role, name, installation, process, proxy, store_proxy))
