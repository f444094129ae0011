"""Which store and which database the ledger belongs with.

A process that used another, or none, would lose values or runs in silence. So Redis records their
ids, and every process compares.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import structlog

from ..records.ids import new_token
from ..redis.errors import Outdated, Unavailable
from ..redis.replies import Script
from ..redis.scripts import Scripts
from .backing import VARIABLES, Backing

log = structlog.get_logger()

_RETRY_SECONDS = 0.5


class _Recorded(NamedTuple):
    ids: dict[str, str]
    """By kind."""
    has_had_runs: bool


class _Identity(NamedTuple):
    id: str


_READ_STORAGE = Script("read_storage", _Recorded)
_NAME_LEDGER = Script("name_ledger", _Identity)
_ADOPT_STORAGE = Script("adopt_storage", _Identity)


class Storage:
    def __init__(self, scripts: Scripts, configured: Mapping[str, Backing | None]) -> None:
        """`configured` has each kind that this process needs, with None where none is set."""
        self._scripts = scripts
        self.configured = configured

    def is_in_use(self, kind: str) -> bool:
        """As of the last check."""
        backing = self.configured.get(kind)
        return backing is not None and backing.expected is not None

    async def is_in_use_now(self, kind: str) -> bool:
        """For a reader, since another process may have started to use it since the last check."""
        if self.configured.get(kind) and not self.is_in_use(kind):
            await self._compare(adopt=False)
        return self.is_in_use(kind)

    def adoption_warnings(self) -> list[str]:
        """A sentence for each that is set, but that the ledger does not use yet."""
        return [
            f"{VARIABLES[kind]} is set, but this Redis has earlier data and does not use that "
            f"{kind} yet. Once every process has the setting, run `toolrelay migrate`."
            for kind, backing in self.configured.items()
            if backing and not self.is_in_use(kind)
        ]

    async def attach(self) -> None:
        """At start. It waits for the store or the database only if it is about to adopt it."""
        give_up_at = time.monotonic() + self._scripts.settings.redis_start_seconds
        while True:
            try:
                await self.check()
                break
            except Unavailable:
                if time.monotonic() >= give_up_at:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
        for warning in self.adoption_warnings():
            log.warning("storage.not_taken_up", detail=warning)

    async def check(self, *, adopt: bool = False, take_over: bool = False) -> None:
        """Raises `Outdated` if this process must not go on. Call it now and then."""
        await self._compare(adopt=adopt, take_over=take_over)
        for backing in self.configured.values():
            if backing and backing.expected and not backing.is_verified:
                with suppress(*(() if adopt else (Unavailable,))):  # Its first use checks it too.
                    await backing.verify()

    async def check_unchanged(self, recorded: Mapping[str, str]) -> None:
        """Before an upgrade: raises unless each one is usable and the right one. Writes nothing."""
        for kind, backing in self.configured.items():
            if backing:
                await backing.inspect(recorded.get(kind))
            elif kind in recorded:
                raise _not_set(kind)

    async def upgrade(self, recorded: Mapping[str, str]) -> None:
        """Bring those that the ledger uses up to date, however long that takes."""
        await self.check_unchanged(recorded)
        for kind, backing in self.configured.items():
            if backing and kind in recorded:
                await backing.identify(create=True)

    async def _compare(self, *, adopt: bool, take_over: bool = False) -> None:
        recorded, has_had_runs = await self._scripts.run(_READ_STORAGE)
        for kind, backing in self.configured.items():
            if backing is None:
                if kind in recorded:
                    raise _not_set(kind)
                continue
            was_emptied = backing.expected is not None
            if kind in recorded:
                backing.expected = recorded[kind]
            # Only a store waits for `migrate`, since every worker must have it first.
            elif adopt or kind == "database" or not has_had_runs or was_emptied:
                ledger = await self._scripts.run(_NAME_LEDGER, name=new_token())
                identity = await backing.claim(ledger.id, take_over=take_over)
                adopted = await self._scripts.run(
                    _ADOPT_STORAGE, kind=kind, identity=identity, take_over=take_over
                )
                backing.expected = adopted.id


def _not_set(kind: str) -> Outdated:
    return Outdated(
        f"This Redis belongs with a {kind}, and {VARIABLES[kind]} is not set. "
        "Set it as on the other processes."
    )
