"""The faults to the database, the store and the copying between them: a part of `Faults`."""

import asyncio
import time
from contextlib import asynccontextmanager

import psycopg

from toolrelay.history.archive.database import WRITE_LOCK

from .cluster import LEASE
from .evidence import Span
from .kinds import storage_fault

_WAITING = (
    "SELECT application_name FROM pg_stat_activity WHERE wait_event = 'advisory' "
    "AND application_name LIKE 'orchestrator%'"
)


class StorageFaults:
    @storage_fault
    async def kill_database(self):
        await self._kill_and_restart(self._cluster.database)

    @storage_fault
    async def kill_store(self):
        self._callers.submit(4, "bulky")
        await self._until(lambda: any(line["size"] > 500_000 for line in self._journal.running()))
        await self._kill_and_restart(self._cluster.store)

    @storage_fault
    async def fill_store(self):
        proxies = [member.store_proxy for member in self._cluster.live()]
        start, refused = time.time(), sum(proxy.refused for proxy in proxies)
        for proxy in proxies:
            proxy.full = True
        try:
            self._callers.submit(4, "bulky")
            await self._until(lambda: sum(proxy.refused for proxy in proxies) > refused)
            await asyncio.sleep(2 * LEASE)
        finally:
            for proxy in proxies:
                proxy.full = False
            self.storage_outages.append(Span(start, time.time()))

    @storage_fault
    async def kill_in_mid_copy(self):
        async with self._copier_in_its_transaction() as (member, _):
            self._kill(member)

    @storage_fault
    async def kill_between_copy_and_drop(self):
        async with self._copier_in_its_transaction() as (member, let_go):
            member.proxy.partitioned = True  # It commits, and cannot tell Redis.
            self._hit(member)
            let_go()
            await asyncio.sleep(0.5)
            self._kill(member)

    async def _kill_and_restart(self, server):
        start = time.time()
        server.kill()
        await asyncio.sleep(2 * LEASE)
        await asyncio.to_thread(server.start)
        self.storage_outages.append(Span(start, time.time()))

    @asynccontextmanager
    async def _copier_in_its_transaction(self):
        """Hold the archive's lock until an orchestrator is waiting for it."""
        await self.healed()
        with psycopg.connect(self._cluster.database_url, autocommit=True) as connection:
            await asyncio.to_thread(connection.execute, f"SELECT pg_advisory_lock({WRITE_LOCK})")

            def copier():
                names = {name for (name,) in connection.execute(_WAITING)}
                return next((m for m in self._healthy("orchestrator") if m.name in names), None)

            await self._until(copier)
            yield copier(), connection.close
