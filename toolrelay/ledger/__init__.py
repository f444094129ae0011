"""The ledger: every run, call and tool, in Redis.

Each change of state is one script in `lua/`, which is safe to replay after a lost reply.
The modules here are the typed boundary around them, one for each party that uses the ledger.
"""

import asyncio
from collections.abc import Collection
from typing import TYPE_CHECKING, Self

from ..config.settings import Settings
from ..history.attempt_stats import AttemptStats
from ..history.catching_up import CatchUp
from ..history.causes import Causes
from ..history.eraser import Eraser
from ..history.erasures import Erasures
from ..history.error_groups import ErrorGroups
from ..history.finder import History
from ..history.folders import Folders
from ..history.journal import Journal
from ..history.long_stats import LongStats
from ..history.outbox import Outbox
from ..history.requests import ArchiveRequests
from ..redis.clock import read_time
from ..redis.durability import Durability, read_durability, require_durable
from ..redis.health import check_redis, read_memory, wait_for_redis
from ..redis.replicas import follow_replicas, note_replicas
from ..redis.rewrites import Rewrites
from ..redis.scripts import Scripts
from ..stats.alerts import Alerts
from ..stats.reader import Stats
from ..store.backing import Backing
from ..store.base import Store, open_store
from ..store.files import Files
from ..store.outages import Outages
from ..store.storage import Storage
from ..store.values import Values
from .attempts import Attempts
from .builds import Builds
from .calls import Calls
from .catalog import Catalog
from .completions import Completions
from .run_lookup import RunLookup
from .runs import Runs
from .sessions import Sessions
from .toolsets import Toolsets
from .transcripts.earlier import EarlierMessages
from .transcripts.inbox import Inbox
from .turns import Turns
from .upgrades.upgrade import Upgrade
from .webhooks import Webhooks

if TYPE_CHECKING:
    from ..history.archive import Archive


class Ledger:
    """Belongs to one event loop. Entering it fails clearly if Redis is away or unfit.

    Entering it changes nothing in a ledger of an earlier format, which needs `upgrade` before use.

    Args:
        wait: First give a Redis that is down or loading some time to come up.
        uses: What it needs beside Redis: `store` for a worker, and `database` too for an
            orchestrator. It uses them once `storage.attach` or `storage.check` has been called.
    """

    def __init__(
        self, settings: Settings, *, wait: bool = False, uses: Collection[str] = ()
    ) -> None:
        self._start_seconds = settings.redis_start_seconds if wait else 0
        self._scripts = scripts = Scripts(settings)
        self._following: asyncio.Task[None] | None = None
        self.store: Store | None = None
        if "store" in uses and settings.store_url:
            self.store = open_store(settings.store_url.get_secret_value())
        self._archive = _open_archive(settings.require_database()) if "database" in uses else None
        backings: dict[str, Backing | None] = {"store": self.store, "database": self._archive}
        self.storage = Storage(scripts, {kind: backings[kind] for kind in uses})
        self.outages = Outages(scripts, backings)
        self.upgrade = Upgrade(scripts, self.storage)

        values = Values(scripts, self.storage, self.store)
        self.history = history = History(scripts, self._archive)
        self.files = Files(scripts, self.storage, self.store)
        self.folders = Folders(scripts, self.storage, self.store, history)
        self.journal = Journal(scripts, history)
        self.error_groups = ErrorGroups(history, self.journal)
        self.erasures = Erasures(history, self.journal)
        self._rewrites = Rewrites(scripts)
        self.eraser = Eraser(scripts, self.store, history, self.journal, self._rewrites)
        self.catch_up = CatchUp(scripts, history)
        self.outbox = Outbox(scripts)
        self.archive_requests = ArchiveRequests(scripts, history)
        self.inbox = Inbox(scripts, values)
        earlier = EarlierMessages(history, values)
        self.runs = Runs(scripts, history, values, earlier)
        self.run_lookup = RunLookup(scripts)
        self.toolsets = Toolsets(scripts, history)
        self.turns = Turns(scripts, self.toolsets, values, earlier)
        self.calls = Calls(scripts, history, values)
        self.completions = Completions(history, values)
        self.attempts = Attempts(scripts, values, self.files)
        self.catalog = Catalog(scripts)
        self.sessions = Sessions(scripts)
        self.builds = Builds(scripts)
        self.stats = Stats(scripts)
        self.long_stats = LongStats(self.stats, history)
        self.attempt_stats = AttemptStats(scripts, history)
        self.webhooks = Webhooks(scripts, history)
        self.alerts = Alerts(scripts)
        self.causes = Causes(self.stats, self.attempt_stats, self.error_groups)

    async def __aenter__(self) -> Self:
        try:
            await wait_for_redis(self._scripts, self._start_seconds)
            await note_replicas(self._scripts)
        except BaseException:
            await self._scripts.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])
        if self.store:
            self.store.close()
        await self._rewrites.close()
        await self._scripts.close()
        if self._archive:
            self._archive.close()

    @property
    def archive(self) -> "Archive":
        return self.history.archive

    async def ping(self) -> None:
        """Raises `Unavailable` unless Redis would take a write now."""
        await check_redis(self._scripts)

    async def now(self) -> int:
        """Redis's time, in milliseconds."""
        return await read_time(self._scripts)

    async def memory(self) -> tuple[int, int] | None:
        return await read_memory(self._scripts)

    @property
    def address(self) -> str:
        """The primary's, for messages."""
        return self._scripts.primary.address

    async def require_durable(self) -> None:
        """For a process that serves: refuse a Redis that can forget, and watch for replicas."""
        await require_durable(self._scripts)
        self._following = asyncio.create_task(follow_replicas(self._scripts))

    async def durability(self) -> Durability:
        return await read_durability(self._scripts)


def _open_archive(url: str) -> "Archive":
    from ..history.archive import Archive  # Only now, since SQLAlchemy is slow to import.

    return Archive(url)
