"""A store on S3, or on any server that speaks its protocol.

Many of those lack conditional puts or bulk deletes, so it needs neither.
"""

import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote

import obstore.store
from obstore.exceptions import BaseError

from ..errors import ToolrelayError
from ..jsontext import digest
from .base import MARK, Store

_PART_BYTES = 8 * 2**20


class S3Store(Store):
    """Uses only obstore's blocking calls, since its async ones hang after a fork."""

    outages = (BaseError, OSError)

    def __init__(self, url: SplitResult) -> None:
        if url.port is not None:
            raise ValueError("A bucket has no port.")
        super().__init__(f"s3://{url.hostname}{url.path}")
        options: dict[str, Any] = dict(parse_qsl(url.query))
        if unknown := options.keys() - {"endpoint", "region"}:
            raise ToolrelayError(
                f"TOOLRELAY_STORE_URL takes ?endpoint= and ?region=, and not {min(unknown)!r}."
            )
        if url.username:
            options["access_key_id"] = unquote(url.username)
            options["secret_access_key"] = unquote(url.password or "")
        self._bucket = obstore.store.S3Store(
            url.hostname,
            prefix=unquote(url.path).strip("/") or None,
            client_options={"allow_http": True, "timeout": timedelta(seconds=60)},
            # Whoever must not give up tries again by itself, and a caller should hear soon.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
            disable_bulk_delete=True,
            **options,
        )
        self._new_identity: bytes | None = None

    async def claim(self, ledger: str, *, take_over: bool) -> str | None:
        # Processes that start together write the same id, so it does not matter whose put is last.
        self._new_identity = digest(ledger, self.address).encode()
        return await super().claim(ledger, take_over=take_over)

    def _create_mark(self, identity: bytes) -> None:
        self._check_abilities()
        identity = self._new_identity or identity
        try:
            self._bucket.put(MARK, identity, mode="create")
        except self.outages:  # It exists, or the server has no conditional put.
            if self._read(MARK, None) is None:
                self._bucket.put(MARK, identity)

    def _check_abilities(self) -> None:
        """Before the first use, so that what is missing is not found by a result or an erasure."""
        folder = f"doctor/{secrets.token_hex(8)}"
        path = f"{folder}/probe"
        steps: dict[str, Callable[[], object]] = {
            "PutObject": lambda: self._bucket.put(path, b"abc"),
            "a multipart upload": lambda: self._bucket.put(path, b"abc", use_multipart=True),
            "GetObject with Range": lambda: self._read(path, range(1, 2)) == b"b",
            "ListObjectsV2": lambda: self._list(folder) == [path],
            "DeleteObject": lambda: self._delete(folder) and self._read(path, None) is None,
        }
        for name, step in steps.items():
            try:
                why = None if step() else "it had no effect"
            except self.outages as error:
                why = self._describe(error)
            if why:
                with suppress(*self.outages):
                    self._bucket.delete(path)
                raise OSError(f"toolrelay needs {name}, which the server or the key lacks: {why}")

    def _write(self, path: str, content: bytes | Path) -> None:
        self._bucket.put(path, content, chunk_size=_PART_BYTES, max_concurrency=2)

    def _read(self, path: str, span: range | None) -> bytes | None:
        with suppress(FileNotFoundError):
            if span is None:
                return bytes(self._bucket.get(path).bytes())
            return bytes(self._bucket.get_range(path, start=span.start, end=span.stop))
        return None

    def _delete(self, folder: str) -> list[str]:
        if paths := self._list(folder):
            self._bucket.delete(paths)
        return paths

    def _list(self, folder: str) -> list[str]:
        return [entry["path"] for listed in self._bucket.list(folder) for entry in listed]
