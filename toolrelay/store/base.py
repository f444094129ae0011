"""What the ledger needs of a store."""

import secrets
from abc import abstractmethod
from pathlib import Path
from urllib.parse import urlsplit

from anyio import CapacityLimiter

from ..errors import StorageUnavailable, ToolrelayError
from .backing import Backing
from .watch import Watch

MARK = "toolrelay-store"
"""The file that holds a store's id. Without it, an unmounted volume would pass for an empty one."""

MIN_VALUE_BYTES = 32 * 1024
"""Smaller values stay in the ledger."""

_THREADS = 8
_READ_SECONDS = 60
_ANSWER_SECONDS = 15
_MAX_PROBE_BYTES = 2**20


class Store(Backing):
    """What is written never changes. A write is whole and durable once it has returned."""

    kind = "store"

    def __init__(self, address: str) -> None:
        super().__init__(address, threads=_THREADS)
        self._writers, self._watcher = CapacityLimiter(_THREADS), CapacityLimiter(1)
        self._watch = Watch(self._read_mark, lambda: self._unavailable("it does not answer"))
        self._refused_bytes = 0

    def close(self) -> None:
        self._watch.close()

    async def is_up(self) -> bool:
        return not self._watch.is_down and await super().is_up()

    async def write(self, path: str, content: bytes | Path) -> None:
        try:
            await self.run_write(
                lambda: self._write(path, content), seconds=None, threads=self._writers
            )
        except StorageUnavailable:
            size = len(content) if isinstance(content, bytes) else _MAX_PROBE_BYTES
            self._refused_bytes = min(size, _MAX_PROBE_BYTES)
            raise

    async def read(self, path: str, span: range | None = None) -> bytes | None:
        """All of it or these bytes, which must be within it. None if there is no such path."""

        def read() -> bytes | None:
            if (content := self._read(path, span)) is None and self._read(MARK, None) is None:
                raise OSError(f"its file {MARK} is gone")
            return content

        async with self._watch.over_read():
            return await self.run(read, seconds=_READ_SECONDS)

    async def delete(self, folder: str) -> int:
        """Gives how many files it held, not counting large values."""
        names = await self.run(lambda: self._delete(folder), seconds=None, threads=self._writers)
        return sum(name.endswith(".json") for name in names)

    async def probe(self) -> None:
        """Write, read and delete, since a key may allow only some of these."""
        folder = f"doctor/{secrets.token_hex(8)}"
        try:
            # A disk that has no room for a value may still have room for a few bytes.
            await self.write(f"{folder}/probe", bytes(max(self._refused_bytes, MIN_VALUE_BYTES)))
            await self.read(f"{folder}/probe")
        finally:
            await self.delete(folder)
        self._refused_bytes = 0

    async def try_again(self) -> None:
        """After a write has failed: keep the failure known for as long as its cause lasts."""
        if self._refused_bytes:
            await self.probe()

    async def _read_mark(self) -> None:
        await self._in_thread(lambda: self._read(MARK, None), _ANSWER_SECONDS, self._watcher)

    def _read_identity(self, *, create: bool) -> str | None:
        if create and self._read(MARK, None) is None:
            self._create_mark(secrets.token_hex(16).encode())
        found = self._read(MARK, None)
        return None if found is None else found.decode(errors="replace").strip()

    def _inspect(self) -> str | None:
        return Store._read_identity(self, create=False)  # A folder's own also sets its mode.

    @abstractmethod
    def _create_mark(self, identity: bytes) -> None:
        """Unless another process has just done so."""

    @abstractmethod
    def _write(self, path: str, content: bytes | Path) -> None: ...

    @abstractmethod
    def _read(self, path: str, span: range | None) -> bytes | None: ...

    @abstractmethod
    def _delete(self, folder: str) -> list[str]:
        """Gives the names of what it deleted."""


def open_store(url: str) -> Store:
    """This connects to nothing yet."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "file" and parts.netloc in ("", "localhost") and parts.path[:1] == "/":
            from .folder import FolderStore

            return FolderStore(parts)
        if parts.scheme == "s3" and parts.hostname:
            from .s3 import S3Store

            return S3Store(parts)
    except ValueError:  # Its message may quote the secret key.
        pass
    raise ToolrelayError(
        "TOOLRELAY_STORE_URL must look like file:///absolute/folder, with three slashes, or like "
        "s3://bucket/prefix. In a key that is part of it, write / as %2F."
    )
