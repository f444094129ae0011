"""Uploading and downloading, described once for both clients. No file is ever held whole."""

import os
import secrets
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import httpx2

from ..errors import ToolrelayError
from ..records import FileInfo
from ..records.files import safe_name
from .link import Link, Operation, segment

_UPLOAD_CHUNK_BYTES = 2**20
_DOWNLOAD_CHUNK_BYTES = 8 * 2**20
_STORING_SECONDS = 600
"""How long the orchestrator may take to put a whole file in the store."""


class _FileBody(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Opens the file for each try, so that a request can be sent again."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            while chunk := file.read(_UPLOAD_CHUNK_BYTES):
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


def upload_file(
    link: Link,
    content: bytes | str | os.PathLike[str],
    *,
    name: str | None = None,
    media_type: str | None = None,
    customer: str | None = None,
) -> Operation[FileInfo]:
    """Upload bytes, or the file at a path, for a run to take in its `files` within a day."""
    body: httpx2.ByteStream | _FileBody
    if isinstance(content, bytes):
        body, size = httpx2.ByteStream(content), len(content)
    elif (path := Path(content)).is_file() and os.access(path, os.R_OK):
        body, size, name = _FileBody(path), path.stat().st_size, name or path.name
    else:
        raise ToolrelayError(f"There is no file that can be read at {str(path)[:200]!r}.")
    response = yield from link.send(
        "POST",
        "/v1/files",
        query={"name": name, "customer": customer},
        headers={
            "Content-Length": str(size),
            "Content-Type": media_type or "application/octet-stream",
        },
        upload=body,
        long_poll=_STORING_SECONDS,
    )
    return link.read(FileInfo, response.content)


def get_file(link: Link, file_id: str) -> Operation[FileInfo]:
    """A file's name, type, size and customer."""
    return link.get(FileInfo, f"/v1/files/{segment(file_id)}")


def download_file(link: Link, file_id: str, *, to: str | os.PathLike[str] = ".") -> Operation[Path]:
    """Save a file, and return its path.

    Args:
        to: A path to write, or a folder. In a folder, the file gets its own name, with a number
            added if that name is taken.
    """
    file = yield from get_file(link, file_id)
    target = _unused(Path(to, safe_name(file.name))) if Path(to).is_dir() else Path(to)
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as output:
            # In ranges, so that a broken connection costs only the range that it was in.
            for start in range(0, file.size, _DOWNLOAD_CHUNK_BYTES):
                wanted = {"Range": f"bytes={start}-{start + _DOWNLOAD_CHUNK_BYTES - 1}"}
                path = f"/v1/files/{segment(file_id)}/content"
                output.write((yield from link.send("GET", path, headers=wanted)).content)
        if draft.stat().st_size != file.size:
            raise ToolrelayError("The download has the wrong size. Does a proxy drop `Range`?")
        return draft.replace(target)
    except OSError as error:
        raise ToolrelayError(f"Cannot write {target} ({error.strerror}).") from None
    finally:
        draft.unlink(missing_ok=True)


def _unused(path: Path) -> Path:
    """A tool chose the name, and must not be able to replace a file that is already there."""
    found, number = path, 1
    while os.path.lexists(found):
        number += 1
        found = path.with_stem(f"{path.stem}-{number}")
    return found
