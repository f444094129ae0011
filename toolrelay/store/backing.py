"""What the store and the archive share: blocking work, outages, and being the right one."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import ClassVar, TypeVar

import structlog
from anyio import CapacityLimiter, to_thread

from ..errors import Outdated, StorageUnavailable, Unavailable

log = structlog.get_logger()

_Result = TypeVar("_Result")

VARIABLES = {"store": "TOOLRELAY_STORE_URL", "database": "TOOLRELAY_DATABASE_URL"}
_IDENTIFY_SECONDS = 7


class Backing(ABC):
    """A place outside Redis. It has an id of its own, which the ledger records."""

    kind: ClassVar[str]
    outages: tuple[type[Exception], ...]
    """The errors that mean that it cannot be used just now. A timeout is an `OSError`."""

    def __init__(self, address: str, *, threads: int) -> None:
        self.address = address
        """For messages. It holds no password."""
        self.expected: str | None = None
        """The id that the ledger has recorded."""
        self.on_failed_write: Callable[[str], Awaitable[None]] | None = None
        """Called with `kind` after a write has failed."""
        self._found: str | None = None
        self._threads = CapacityLimiter(threads)
        self._reachable = True

    @abstractmethod
    def _read_identity(self, *, create: bool) -> str | None:
        """None if toolrelay has never used this place."""

    @abstractmethod
    def _inspect(self) -> str | None:
        """Like `_read_identity`, but it changes nothing, and raises if a write would be refused."""

    async def inspect(self, expected: str | None) -> None:
        """Raises unless it can be used, and has this id if one is given. It changes nothing."""
        found = await self._in_thread(self._inspect, _IDENTIFY_SECONDS)
        if expected not in (None, found):
            raise self._not_the_one()

    async def identify(self, *, create: bool) -> str | None:
        seconds = None if create else _IDENTIFY_SECONDS
        self._found = await self._in_thread(lambda: self._read_identity(create=create), seconds)
        return self._found

    async def claim(self, ledger: str, *, take_over: bool) -> str | None:
        """Make it ready for this ledger, and give its id. A store can serve several."""
        return await self.identify(create=True)

    @property
    def is_verified(self) -> bool:
        return self.expected is not None and self._found == self.expected

    async def verify(self) -> None:
        """Raises `Outdated` if this is not the one that the ledger belongs with."""
        was_verified = self.is_verified
        if await self.identify(create=False) != self.expected:
            # As when a volume is unmounted. Its contents may come back.
            if was_verified and self._found is None:
                self._found = self.expected
                raise StorageUnavailable(
                    f"The {self.kind} at {self.address} has lost its contents.", self.kind
                )
            raise self._not_the_one()

    def _not_the_one(self) -> Outdated:
        return Outdated(
            f"The {self.kind} at {self.address} is not the one that this Redis belongs with. "
            f"Set {VARIABLES[self.kind]} as on the other processes. If it has moved, copy all "
            "of its contents to the new place."
        )

    async def is_up(self) -> bool:
        try:
            await self.verify()
        except (Unavailable, Outdated):
            return False
        return True

    async def run(
        self,
        work: Callable[[], _Result],
        *,
        seconds: float | None,
        threads: CapacityLimiter | None = None,
    ) -> _Result:
        """Do blocking work on it. Raises `Unavailable` if it fails, or takes longer than this."""
        if not self.is_verified:
            await self.verify()
        return await self._in_thread(work, seconds, threads)

    async def run_write(
        self, work: Callable[[], _Result], *, seconds: float | None, threads: CapacityLimiter
    ) -> _Result:
        """Like `run`. Writes have threads of their own, so that none that hangs delays a read."""
        try:
            return await self.run(work, seconds=seconds, threads=threads)
        except StorageUnavailable:
            if self.on_failed_write:
                await self.on_failed_write(self.kind)
            raise

    async def _in_thread(
        self,
        work: Callable[[], _Result],
        seconds: float | None,
        threads: CapacityLimiter | None = None,
    ) -> _Result:
        try:
            async with asyncio.timeout(seconds):
                result = await to_thread.run_sync(
                    work, abandon_on_cancel=True, limiter=threads or self._threads
                )
        except self.outages as error:
            raise self._unavailable(self._describe(error) or f"no answer in {seconds} s") from None
        if not self._reachable:
            log.info(f"{self.kind}.available")
        self._reachable = True
        return result

    def _unavailable(self, cause: str) -> StorageUnavailable:
        message = f"Cannot use the {self.kind} at {self.address} ({cause})."
        if self._reachable:
            log.error(f"{self.kind}.unavailable", detail=message)
        self._reachable = False
        return StorageUnavailable(message, self.kind)

    def _describe(self, error: Exception) -> str:
        return str(error).partition("\n")[0][:300].rstrip(".")
