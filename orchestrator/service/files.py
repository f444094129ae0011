"""Uploading and reading files."""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

from toolrelay.ledger import Ledger
from toolrelay.records import FileInfo, Viewer
from toolrelay.records.files import safe_name
from toolrelay.store.media_types import START_BYTES, check_media_type, correct_media_type
from toolrelay.store.names import Owner

from .caller import READERS, Caller, requires
from .errors import InvalidRequest, NotFound, TooLarge, Unavailable

MAX_INHERITED_FILES = 1000


class Files:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @requires("run")
    async def upload(
        self,
        caller: Caller,
        content: AsyncIterable[bytes],
        *,
        name: str,
        media_type: str | None,
        customer: str | None,
        declared_size: int = 0,
    ) -> FileInfo:
        owner = Owner.of_upload(caller.tenant, caller.customer_for(customer))
        try:
            media_type = media_type and check_media_type(media_type)
        except ValueError as error:
            raise InvalidRequest("Content-Type", str(error)) from None
        _check_size(self._ledger, declared_size)
        return await keep_upload(self._ledger, owner, content, name, media_type)

    @requires(*READERS)
    async def find(self, caller: Caller, file_id: str) -> FileInfo:
        return await self._ledger.files.find(file_id, tenant=caller.viewer)

    @requires(*READERS)
    async def content(
        self, caller: Caller, file_id: str, span: range | None = None
    ) -> AsyncIterator[bytes]:
        """All of it, or these bytes, a few megabytes at a time."""
        async for chunk in self._ledger.files.chunks(await self.find(caller, file_id), span):
            yield chunk


async def keep_upload(
    ledger: Ledger, owner: Owner, content: AsyncIterable[bytes], name: str, media_type: str | None
) -> FileInfo:
    name = safe_name(name)
    # First to this machine's disk, so that a slow caller holds nothing of the store's.
    try:
        with NamedTemporaryFile(prefix="toolrelay-upload-") as spool:
            async for chunk in content:
                _check_size(ledger, spool.tell() + len(chunk))
                await asyncio.to_thread(spool.write, chunk)
            spool.flush()
            start = os.pread(spool.fileno(), START_BYTES, 0)
            file = FileInfo(
                id=owner.new_file_id(),
                name=name,
                media_type=correct_media_type(media_type, name, start),
                size=spool.tell(),
                customer=owner.customer,
            )
            await ledger.files.upload(owner, file, Path(spool.name))
    except OSError as error:
        why = f"The orchestrator cannot write to its temporary folder ({error.strerror})."
        raise Unavailable(why) from None
    return file


def _check_size(ledger: Ledger, size: int) -> None:
    files = ledger.files
    if size > files.max_bytes:
        limit = (
            "TOOLRELAY_MAX_FILE_BYTES"
            if files.has_store
            else "TOOLRELAY_MAX_RESULT_BYTES. For larger files, set TOOLRELAY_STORE_URL"
        )
        raise TooLarge(f"The file is over {files.max_bytes:,} bytes, which is {limit}.")


async def take_files(
    ledger: Ledger,
    tenant: Viewer,
    customer: str | None,
    given: Sequence[str],
    inherited: Sequence[FileInfo] = (),
) -> tuple[list[FileInfo], list[FileInfo]]:
    """The files that a run is given, and all that it has. They are kept until it is stored."""
    inherited = inherited[-MAX_INHERITED_FILES:]
    gone = await ledger.files.hold([*given, *(file.id for file in inherited)])
    found = []
    for index, file_id in enumerate(given):
        try:
            file = await ledger.files.find(file_id, tenant=tenant)
        except NotFound as error:
            raise InvalidRequest(f"files[{index}]", str(error)) from None
        if file_id in gone:
            raise InvalidRequest(f"files[{index}]", "This file has just expired: upload it again.")
        if file.customer not in (None, customer):
            raise InvalidRequest(f"files[{index}]", "This file is another customer's.")
        found.append(file)
    every = {file.id: file for file in (*inherited, *found) if file.id not in gone}
    return found, list(every.values())
