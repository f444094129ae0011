"""Files, in the store or, where there is none, in Redis."""

import asyncio
import base64
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..records import FileInfo, Viewer
from ..redis.errors import Full, NotFound
from ..redis.replies import Script
from ..redis.scripts import ADMIT_BELOW_MEMORY_SHARE, FULL, Scripts, ms
from .base import Store
from .names import Owner, folder_of, path_of
from .storage import Storage
from .values import HOLD_FOLDERS

UPLOAD_SECONDS = 86400
_CHUNK_BYTES = 4 * 2**20
_HOLD_SECONDS = 300
"""Long enough for a run that is being admitted to be stored."""


class StoredFile(FileInfo):
    """What is kept beside a file's contents."""

    tenant: str


class _Stored(NamedTuple):
    base64: str | None


_READ_STORED = Script("read_stored", _Stored)


class Files:
    def __init__(self, scripts: Scripts, storage: Storage, store: Store | None) -> None:
        self._scripts = scripts
        self._storage = storage
        self._store = store

    @property
    def has_store(self) -> bool:
        return self._storage.is_in_use("store")

    @property
    def max_bytes(self) -> int:
        settings = self._scripts.settings
        in_redis = min(settings.max_file_bytes, settings.max_result_bytes)
        return settings.max_file_bytes if self.has_store else in_redis

    async def upload(self, owner: Owner, file: FileInfo, content: Path) -> None:
        reply = await self._scripts.run(
            HOLD_FOLDERS,
            folders=[owner.folder],
            milliseconds=ms(UPLOAD_SECONDS),
            memory_share=None if self.has_store else ADMIT_BELOW_MEMORY_SHARE,
        )
        if reply.full:
            raise Full(FULL)
        await self.write(owner, file, content)

    async def write(self, owner: Owner, file: FileInfo, content: Path) -> None:
        """The owner's folder must be held, or in use. The file exists once its record does."""
        record = StoredFile(**dict(file) | {"customer": owner.customer, "tenant": owner.tenant})
        await self._write(_path(file.id), content)
        await self._write(f"{_path(file.id)}.json", record.model_dump_json().encode())

    async def find(self, file_id: str, *, tenant: Viewer) -> FileInfo:
        if text := await self._read(f"{_path(file_id)}.json", None):
            record = StoredFile.model_validate_json(text)
            if tenant in (None, record.tenant, (record.tenant, record.customer)):
                return FileInfo(**dict(record))
        raise _not_found()

    async def hold(self, file_ids: Sequence[str]) -> list[str]:
        """Keep these for a new run. Gives those for which it is too late."""
        folders = sorted({folder_of(file_id) for file_id in file_ids} - {""})
        reply = await self._scripts.run(
            HOLD_FOLDERS, folders=folders, milliseconds=ms(_HOLD_SECONDS)
        )
        return [file_id for file_id in file_ids if folder_of(file_id) in (reply.condemned or ())]

    async def chunks(self, file: FileInfo, span: range | None = None) -> AsyncIterator[bytes]:
        """Its contents, or these bytes of them. Raises `NotFound` if it has been deleted."""
        span = range(file.size) if span is None else span
        for start in span[::_CHUNK_BYTES]:
            part = range(start, min(start + _CHUNK_BYTES, span.stop))
            chunk = await self._read(_path(file.id), part)
            if chunk is None or len(chunk) != len(part):
                raise _not_found()
            yield chunk

    async def download(self, file: FileInfo, target: Path) -> None:
        with target.open("wb") as output:
            async for chunk in self.chunks(file):
                await asyncio.to_thread(output.write, chunk)

    async def _write(self, path: str, content: bytes | Path) -> None:
        if self._store and self.has_store:
            return await self._store.write(path, content)
        folder, _, name = path.rpartition("/")
        whole = content.read_bytes() if isinstance(content, Path) else content
        encoded = base64.b64encode(whole).decode()
        await self._scripts.run("write_stored", folder=folder, name=name, content=encoded)
        return None

    async def _read(self, path: str, span: range | None) -> bytes | None:
        """Files from before the store was taken up are still in Redis."""
        store = self._store if await self._storage.is_in_use_now("store") else None
        if store and (content := await store.read(path, span)) is not None:
            return content
        folder, _, name = path.rpartition("/")
        stored = await self._scripts.run(_READ_STORED, folder=folder, name=name)
        if stored.base64 is None:
            return None
        whole = base64.b64decode(stored.base64)
        return whole if span is None else whole[span.start : span.stop]


def _path(file_id: str) -> str:
    if (path := path_of(file_id)) is None:
        raise _not_found()
    return path


def _not_found() -> NotFound:
    return NotFound("There is no such file. An upload expires after a day unless a run takes it.")
