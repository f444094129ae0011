"""Two orchestrators and three workers, each behind its own proxy and replaced when it is ended."""

import asyncio
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass

from toolrelay.local.process import Process
from toolrelay.testing import LocalStack

from . import tools
from .proxy import Proxy

LEASE = 2.0

_ROLES = ("orchestrator", "orchestrator", "async", "async", "prefork")
_CONCURRENCY = {"async": 8, "prefork": 4}
_INTERNAL_ERROR = re.compile(r'^.*(?:"exception"|Traceback \(most recent).*$', re.MULTILINE)


@dataclass(eq=False)
class Member:
    role: str
    """`orchestrator`, or a worker's pool."""
    name: str
    process: Process
    proxy: Proxy
    afflicted: bool = False
    retired: bool = False


class Cluster:
    def __init__(self, model, journal, env):
        self.members = []
        """Those that have been retired too."""
        self.redis_up = asyncio.Lock()
        """Held through an outage, and while a process starts: it would refuse to without Redis."""
        self._model = model
        self._env = {
            "TOOLRELAY_LEASE_SECONDS": str(LEASE),
            "TOOLRELAY_LOG_FORMAT": "json",
            "CHAOS_JOURNAL": str(journal.path),
            **env,
        }
        self._cleanup = AsyncExitStack()

    async def __aenter__(self):
        stack = LocalStack(tools.__name__, workers=0, orchestrators=0, env=self._env)
        self._stack = self._cleanup.enter_context(stack)
        self.redis = stack.redis
        return self

    async def __aexit__(self, *_):
        await self._cleanup.aclose()

    async def start(self):
        for role in _ROLES:
            await self._add(role)

    def live(self, *roles):
        return [m for m in self.members if not m.retired and (not roles or m.role in roles)]

    async def replace(self, member):
        member.process.kill()
        await self._add(member.role)
        member.retired = True  # Not sooner: callers go on trying an address that has just died.

    def crashes(self):
        for member in self.members:
            if not member.retired and member.process.returncode is not None:
                yield f"{member.name} exited by itself, with {member.process.returncode}"
            for line in _INTERNAL_ERROR.findall(member.process.logs()):
                yield f"{member.name} logged {line}"

    def save_logs(self, folder):
        for member in self.members:
            (folder / f"{member.name}.log").write_text(member.process.logs())

    async def _add(self, role):
        async with self.redis_up:
            name = f"{role}-{len(self.members) + 1}"
            proxy = Proxy(self.redis.port)
            env = {"TOOLRELAY_REDIS_URL": await proxy.open()}
            self._cleanup.push_async_callback(proxy.close)
            if role == "orchestrator":
                server = self._cleanup.enter_context(self._model.server_for(name))
                env |= {"OPENAI_BASE_URL": server.url, "TOOLRELAY_MODEL": "scripted"}
                process = await asyncio.to_thread(self._stack.start_orchestrator, env=env)
            else:
                process = await asyncio.to_thread(
                    self._stack.start_worker,
                    name=name,
                    pool=role,
                    concurrency=_CONCURRENCY[role],
                    drain_timeout=LEASE / 4,  # Short, so that a drain cuts the slow calls off.
                    env={**env, "CHAOS_WORKER": name},
                )
            self.members.append(Member(role, name, process, proxy))
