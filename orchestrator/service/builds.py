"""Listing builds, and overruling the fleet about a build or an ejected worker."""

import structlog

from toolrelay.ledger import Ledger
from toolrelay.records import BuildInfo, BuildState, Deploy, WorkerInfo

from .caller import WATCHERS, Caller, requires
from .errors import NotFound

log = structlog.get_logger()


class Builds:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @requires(*WATCHERS)
    async def deploys(self, caller: Caller) -> list[Deploy]:
        """The last few hundred, newest first."""
        return await self._ledger.builds.deploys()

    @requires("operate")
    async def overrule(self, caller: Caller, name: str, state: BuildState) -> BuildInfo:
        """Make a build active, or withdraw it, whatever its counts say."""
        builds = self._ledger.builds
        if await builds.overrule(name, state, by=caller.name, tenant=caller.tenant):
            log.info(f"build.{state}", build=name, by=caller.name)
        for build in await builds.list():
            if build.name == name:
                return build
        raise NotFound("No worker runs such a build: `toolrelay builds` lists them.")

    @requires("operate")
    async def readmit(self, caller: Caller, name: str) -> WorkerInfo:
        """Give a worker its calls again, for every tool that it is ejected for."""
        catalog = self._ledger.catalog
        if await catalog.readmit(name, by=caller.name, tenant=caller.tenant):
            log.info("worker.readmitted", worker=name, by=caller.name)
        for worker in await catalog.workers():
            if worker.name == name:
                return worker
        raise NotFound("There is no such worker: `toolrelay workers` lists them.")

    @requires(*WATCHERS)
    async def list(self, caller: Caller) -> list[BuildInfo]:
        """Those that have a worker, newest first."""
        return await self._ledger.builds.list()
