"""Large values, which go to the store while the ledger keeps a reference in their place."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import NamedTuple, TypeVar, overload

from cachetools import LRUCache

from ..errors import StorageUnavailable
from ..redis.replies import Script
from ..redis.scripts import Scripts, ms
from .base import MIN_VALUE_BYTES, Store
from .names import Owner
from .storage import Storage

MAX_INLINE_CHARS = MIN_VALUE_BYTES
GONE = "(This value is gone from the store.)"

# A reference is _PREFIX, a size and a path. A line break may follow, and then a note that goes in
# front of the value. Plain text that starts with _PREFIX is escaped by doubling it.
_PREFIX = "\0toolrelay:"
_ORPHAN_SECONDS = 3600
_CACHED_CHARS = 32 * 2**20


def escape(text: str) -> str:
    """For text that stays in the ledger, so that no tool or model can spell a reference."""
    return _PREFIX + text if text.startswith(_PREFIX) else text


def is_marked(text: str | None) -> bool:
    return text is not None and text.startswith(_PREFIX)


def size_of(text: str | None) -> int:
    """About how long it is once it is loaded."""
    reference = _read_reference(text) if text and text.startswith(_PREFIX) else None
    return reference[0] if reference else len(text or "")


def folder_in(text: str | None) -> str | None:
    """The folder of the store that it refers to, if it is a reference."""
    reference = _read_reference(text) if text and text.startswith(_PREFIX) else None
    return reference[1].rpartition("/")[0] if reference else None


def _read_reference(text: str) -> tuple[int, str, str] | None:
    size, _, rest = text.removeprefix(_PREFIX).partition(" ")
    path, _, note = rest.partition("\n")
    return (int(size), path, note) if size.isdecimal() else None


class Writes:
    """Decides where each of a script's values goes. `Values.write` must come before the script."""

    def __init__(self, owner: Owner | None) -> None:
        """With no owner, every value stays in the ledger."""
        self.owner = owner
        self.pending: dict[str, str] = {}

    @overload
    def keep(self, text: str) -> str: ...
    @overload
    def keep(self, text: None) -> None: ...
    def keep(self, text: str | None) -> str | None:
        if text is None or self.owner is None or len(text) <= MAX_INLINE_CHARS:
            return text and escape(text)
        path = f"{self.owner.folder}/v{secrets.token_hex(8)}"
        self.pending[path] = text
        return f"{_PREFIX}{len(text)} {path}"


_Row = TypeVar("_Row", bound=NamedTuple)


class Held(NamedTuple):
    condemned: list[str] | None = None
    """The folders for which it is too late. None if the hold was refused, for one of these:"""
    full: bool = False
    erased: bool = False


HOLD_FOLDERS = Script("hold_folders", Held)


class Values:
    def __init__(self, scripts: Scripts, storage: Storage, store: Store | None) -> None:
        self._scripts = scripts
        self._storage = storage
        self._store = store
        self._cache: LRUCache[str, str] = LRUCache(_CACHED_CHARS, len)
        """Stored values never change, and a run's transcript is read again at every turn."""

    def writes(self, owner: Owner | None) -> Writes:
        return Writes(owner if self._storage.is_in_use("store") else None)

    async def write(self, writes: Writes) -> None:
        """Safe to repeat after `Unavailable`."""
        if writes.owner and self._store and await self.announce(writes.owner):
            for path, text in list(writes.pending.items()):
                await self._store.write(path, text.encode(errors="replace"))
                del writes.pending[path]
            await self.announce(writes.owner)

    async def announce(self, owner: Owner) -> bool:
        """Call this before and after writing. False if the run has been erased.

        What is written is then deleted in time, even if nothing ever refers to it.
        """
        reply = await self._scripts.run(
            HOLD_FOLDERS, id=owner.id, folders=[owner.folder], milliseconds=ms(_ORPHAN_SECONDS)
        )
        return not reply.erased

    async def load(self, text: str, *, cache: bool = False) -> str:
        """The value that this text from the ledger stands for, or `GONE`."""
        if not text.startswith(_PREFIX):
            return text
        if (reference := _read_reference(text)) is None:
            return text.removeprefix(_PREFIX)
        _, path, note = reference
        if (value := self._cache.get(path)) is None:
            if not (self._store and await self._storage.is_in_use_now("store")):
                why = "This value is in a store, and TOOLRELAY_STORE_URL is not set."
                raise StorageUnavailable(why, "store")
            content = await self._store.read(path)
            value = GONE if content is None else content.decode(errors="replace")
            if cache and content is not None and len(value) <= _CACHED_CHARS:
                self._cache[path] = value
        return note + value if note else value

    async def load_rows(self, rows: list[_Row], fields: Sequence[str]) -> list[_Row]:
        """The rows, with the references in these fields replaced by their values."""
        marked = [
            (at, name, text)
            for at, row in enumerate(rows)
            for name in fields
            if is_marked(text := getattr(row, name))
        ]
        if not marked:
            return rows
        loaded, values = list(rows), await asyncio.gather(*(self.load(t) for *_, t in marked))
        for (at, name, _), value in zip(marked, values, strict=True):
            loaded[at] = loaded[at]._replace(**{name: value})
        return loaded
